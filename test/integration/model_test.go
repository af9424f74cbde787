package integration_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// modelProject is what one project should hold, and what its watch should have said.
type modelProject struct {
	client   *harness.Client
	values   map[string]string
	watch    *harness.Watch
	expected []string
}

func (p *modelProject) check(t *testing.T) {
	listed := map[string]string{}
	for _, item := range p.client.Get(configMaps).List().Items {
		listed[item.Name] = item.Labels["value"]
	}
	require.Equal(t, p.values, listed)
	for ; len(p.expected) > 0; p.expected = p.expected[1:] {
		event := p.watch.Next()
		require.Equal(t, p.expected[0], event.String()+"="+event.Object.Labels["value"])
	}
}

func (p *modelProject) write(random *rand.Rand, value string) {
	name := fmt.Sprint("o", random.IntN(4))
	body := fmt.Sprintf("metadata: {name: %s, labels: {value: %q}}", name, value)
	old, exists := p.values[name]
	switch operation := random.IntN(3); {
	case operation == 0 && exists:
		p.client.Want(http.StatusConflict, http.MethodPost, configMaps, body)
	case operation == 0:
		p.client.Create(configMaps, body)
		p.values[name], p.expected = value, append(p.expected, "ADDED "+name+"="+value)
	case !exists:
		p.client.Want(http.StatusNotFound, []string{http.MethodPut, http.MethodDelete}[operation-1], configMaps+"/"+name, []string{body, ""}[operation-1])
	case operation == 1:
		p.client.Want(http.StatusOK, http.MethodPut, configMaps+"/"+name, body)
		p.values[name], p.expected = value, append(p.expected, "MODIFIED "+name+"="+value)
	default:
		p.client.Delete(configMaps + "/" + name)
		delete(p.values, name)
		p.expected = append(p.expected, "DELETED "+name+"="+old)
	}
}

func TestAgainstAModel(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme, random := s.Organization("acme", "alice"), rand.New(rand.NewPCG(2026, 4))
	model, recreated := map[string]*modelProject{}, 0

	for step := range 600 {
		name := []string{"a", "a-1", "ab"}[random.IntN(3)]
		switch p, roll := model[name], random.IntN(100); {
		case p == nil:
			acme.InProject(name).Want(http.StatusNotFound, http.MethodGet, configMaps, "")
			p = &modelProject{client: acme.Project(name), values: map[string]string{}}
			p.watch, model[name] = p.client.Watch(configMaps), p
			p.check(t)
		case roll < 2:
			p.check(t)
			acme.Delete(harness.Projects + "/" + name)
			var deleted []string
			for object := range maps.Keys(p.values) {
				deleted = append(deleted, "DELETED "+object)
			}
			require.ElementsMatch(t, deleted, p.watch.Rest())
			acme.AwaitCode(http.StatusNotFound, harness.Projects+"/"+name)
			delete(model, name)
			recreated++
		case roll < 20:
			p.check(t)
		default:
			p.write(random, strconv.Itoa(step))
		}
	}
	for _, p := range model {
		p.check(t)
	}
	require.Greater(t, recreated, 3)
}
