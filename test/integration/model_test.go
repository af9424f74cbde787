package integration_test

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// modelProject is what one project should hold, and what its watch should have said.
type modelProject struct {
	client *harness.Client
	// collection is of ConfigMaps, or of a kind of the project's own, which needs typeMeta in each body.
	collection, typeMeta string
	// update is the method that changes an object with no resourceVersion.
	update   string
	values   map[string]string
	expected []string

	// watch is nil while the client is away. It comes back at seen, the last resourceVersion that it heard of.
	watch *harness.Watch
	seen  string
	stats *modelStats
}

type modelStats struct{ resumed, expired, recreated int }

// check requires the right list, and each event once and in order unless the watch gets 410.
func (p *modelProject) check(t *testing.T) {
	list, listed := p.client.Get(p.collection).List(), map[string]string{}
	for _, item := range list.Items {
		listed[item.Name] = item.Labels["value"]
	}
	require.Equal(t, p.values, listed)
	for len(p.expected) > 0 {
		resuming := p.watch == nil
		if resuming {
			p.watch = p.client.Watch(resumeFrom(p.collection, p.seen))
		}
		switch event, open := p.watch.TryNext(); {
		case !open:
			p.leave()
		case event.Code == http.StatusGone:
			p.leave()
			p.expected, p.seen = nil, list.ResourceVersion
			p.stats.expired++
		default:
			require.Equal(t, p.expected[0], event.String()+"="+event.Object.Labels["value"])
			p.expected, p.seen = p.expected[1:], event.Object.ResourceVersion
			if resuming {
				p.stats.resumed++
			}
		}
	}
}

func (p *modelProject) leave() {
	if p.watch != nil {
		p.watch.Stop()
		p.watch = nil
	}
}

// delete requires a DELETED event for each object, and then the end of the watch.
func (p *modelProject) delete(t *testing.T, organization *harness.Client, name string) {
	p.check(t)
	p.leave()
	watch := p.client.Watch(resumeFrom(p.collection, p.client.Get(p.collection).List().ResourceVersion))
	organization.Delete(harness.Projects + "/" + name)
	var deleted []string
	for object := range p.values {
		deleted = append(deleted, "DELETED "+object)
	}
	require.ElementsMatch(t, deleted, watch.Rest())
	organization.AwaitCode(http.StatusNotFound, harness.Projects+"/"+name)
	p.stats.recreated++
}

func (p *modelProject) write(random *rand.Rand, value string) {
	name := fmt.Sprint("o", random.IntN(4))
	body := fmt.Sprintf("{%smetadata: {name: %s, labels: {value: %q}}}", p.typeMeta, name, value)
	old, exists := p.values[name]
	switch operation := random.IntN(3); {
	case operation == 0 && exists:
		p.client.Want(http.StatusConflict, http.MethodPost, p.collection, body)
	case operation == 0:
		p.client.Create(p.collection, body)
		p.values[name], p.expected = value, append(p.expected, "ADDED "+name+"="+value)
	case !exists:
		p.client.Want(http.StatusNotFound, []string{p.update, http.MethodDelete}[operation-1], p.collection+"/"+name, []string{body, ""}[operation-1])
	case operation == 1:
		p.client.Want(http.StatusOK, p.update, p.collection+"/"+name, body)
		p.values[name], p.expected = value, append(p.expected, "MODIFIED "+name+"="+value)
	default:
		p.client.Delete(p.collection + "/" + name)
		delete(p.values, name)
		p.expected = append(p.expected, "DELETED "+name+"="+old)
	}
}

// runModel makes seeded random writes in four projects, two of which define the kind that they write. It calls disturb now and then, with a number that counts up.
func runModel(t *testing.T, s *harness.Server, disturb func(int)) modelStats {
	acme, random := s.Organization("acme", "alice"), rand.New(rand.NewPCG(2026, 4))
	model, stats := map[string]*modelProject{}, &modelStats{}

	for step := range 800 {
		if step%67 == 66 {
			disturb(step / 67)
		}
		name := []string{"a", "a-1", "ab", "b"}[random.IntN(4)]
		switch p, roll := model[name], random.IntN(100); {
		case p == nil:
			acme.InProject(name).Want(http.StatusForbidden, http.MethodGet, configMaps, "")
			p = &modelProject{client: acme.Project(name), collection: configMaps, update: http.MethodPut, values: map[string]string{}, stats: stats}
			if strings.HasSuffix(name, "b") {
				optedIn(s, p.client)
				defineGizmos(p.client, "")
				p.collection, p.typeMeta, p.update = gizmos, "apiVersion: tenant.example/v1, kind: Gizmo, ", http.MethodPatch
			}
			p.seen, model[name] = p.client.Get(p.collection).List().ResourceVersion, p
		case roll < 2:
			p.delete(t, acme, name)
			delete(model, name)
		case roll < 20:
			p.check(t)
		case roll < 30:
			p.leave()
		default:
			p.write(random, strconv.Itoa(step))
		}
	}
	for _, p := range model {
		p.check(t)
	}
	require.Greater(t, stats.recreated, 3)
	require.Greater(t, stats.resumed, 3)
	return *stats
}

func TestAgainstAModel(t *testing.T) {
	t.Parallel()
	assert.Zero(t, runModel(t, harness.Start(t, ownAPIsOn), func(int) {}).expired, "the default history holds all of it")
}

func TestAgainstAModelWhileEtcdCompactsAndRestarts(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--watch-history-bytes=4Ki", "--watch-cache=false"} {
		t.Run(flag, func(t *testing.T) {
			t.Parallel()
			etcd := harness.StartEtcd(t, 1)
			s := harness.Start(t, etcd.Flag(), flag, ownAPIsOn)
			stats := runModel(t, s, func(turn int) {
				if turn%4 != 1 {
					etcd.Compact()
					return
				}
				// The server sleeps through a write and a compaction, so its watch cannot go on from where it was.
				s.Signal(syscall.SIGSTOP)
				etcd.Restart()
				if turn > 1 {
					etcd.Compact()
					etcd.Compact()
				}
				s.Signal(syscall.SIGCONT)
				s.Admin.AwaitCode(http.StatusOK, namespaces+"/default")
				// A watch from now opens only once the mirror has caught up.
				s.Admin.AwaitCode(http.StatusOK, configMaps+"?watch=true&timeoutSeconds=1")
			})
			assert.Positive(t, stats.expired)
		})
	}
}
