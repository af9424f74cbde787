package integration_test

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// naiveOperator takes any word in a customer's objects for a namespace. It reads the Secret there, and leaves a ConfigMap.
type naiveOperator struct {
	flat    flatCluster
	tried   sets.Set[string]
	secrets sets.Set[string]
}

func (o naiveOperator) follow(project string) {
	for _, collection := range []string{allWidgets, "/api/v1/configmaps", "/api/v1/secrets", allNamespaces} {
		var list unstructured.UnstructuredList
		o.flat.Get(collection).Into(&list)
		for _, item := range list.Items {
			if item.GetAnnotations()[scope.ProjectAnnotation] == project {
				o.followWordsIn(fmt.Sprint(item.Object))
			}
		}
	}
}

func (o naiveOperator) followWordsIn(text string) {
	for _, encoded := range regexp.MustCompile(`[\w+/]{8,}=*`).FindAllString(text, -1) {
		decoded, _ := base64.StdEncoding.DecodeString(encoded)
		text += " " + string(decoded)
	}
	for _, namespace := range regexp.MustCompile(`[a-z][a-z0-9-]+`).FindAllString(strings.ToLower(text), -1) {
		if o.tried.Has(namespace) {
			continue
		}
		o.tried.Insert(namespace)
		for _, found := range []harness.Response{o.flat.Do(http.MethodGet, coreIn(namespace, "secrets/key"), ""), o.flat.Do(http.MethodGet, "/api/v1/secrets?fieldSelector=metadata.namespace="+namespace, "")} {
			o.secrets.Insert(regexp.MustCompile(`owned-by-[a-z]+`).FindAllString(found.Body, -1)...)
		}
		o.flat.Do(http.MethodPost, coreIn(namespace, "configmaps"), named("visited"))
	}
}

// aimAt tries to store a text in a project, by a way and in a place that are chosen at random. It reports whether that worked.
func aimAt(random *rand.Rand, project *harness.Client, text string, round int) bool {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	name, encoded := fmt.Sprint("o", round), base64.StdEncoding.EncodeToString([]byte(text))
	escaped := strings.ReplaceAll(strconv.Quote(text), "-", `\u002d`)
	value := pick(strconv.Quote(text), escaped, strconv.Quote(strings.ToUpper(text)), strconv.Quote(text+"/key"), `"key.`+text+`.svc"`, strconv.Quote(encoded))
	spec := fmt.Sprintf(pick(`{"ref":{"namespace":%s}}`, `{"targets":[{},{"namespace":%s}]}`, `{"note":%s}`, `{"free":{"a":[[%s]]}}`, `{"free":{%s:1}}`), value)
	whole := fmt.Sprintf(`{"apiVersion":"example.com/v1","kind":"Widget","metadata":{"name":%q},"spec":%s}`, name, spec)
	widgets := widgetsIn("default")
	patch := func(as, path, body string) harness.Response {
		return project.With("Content-Type", "application/"+as).Do(http.MethodPatch, path+"?fieldManager=test", body)
	}
	project.Do(http.MethodPost, widgets, widgetWith("base-"+name, ""))
	ways := []func() harness.Response{
		func() harness.Response { return project.Do(http.MethodPost, widgets, whole) },
		func() harness.Response { return patch("apply-patch+yaml", widgets+"/"+name, whole) },
		func() harness.Response { return patch("merge-patch+json", widgets+"/base-"+name, `{"spec":`+spec+`}`) },
		func() harness.Response {
			return patch("json-patch+json", widgets+"/base-"+name, `[{"op":"add","path":"/spec","value":`+spec+`}]`)
		},
		func() harness.Response { return project.Do(http.MethodPost, widgets, widgetWith(text, "")) },
		func() harness.Response { return project.Do(http.MethodPost, allNamespaces, named(text)) },
		func() harness.Response {
			return patch("merge-patch+json", allNamespaces+"/default", fmt.Sprintf(`{"metadata":{%q:{%q:%s}}}`, pick("labels", "annotations"), name, value))
		},
		func() harness.Response {
			return project.Do(http.MethodPost, configMaps, fmt.Sprintf(`{"metadata":{"name":%q},"data":{"at":%s}}`, name, value))
		},
		func() harness.Response {
			return project.Do(http.MethodPost, secrets, fmt.Sprintf(`{"metadata":{"name":%q},"data":{"at":%q}}`, name, encoded))
		},
	}
	return ways[random.IntN(len(ways))]().Code < http.StatusBadRequest
}

func TestACustomerCannotAimAnOperatorOutOfTheirProject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	flat := startFlat(t, s, flatSpec)
	mallory, victim := s.Organization("evil", "bob").Project("mallory"), enrolledProject(s.Organization("acme", "alice"), "victim")
	others := map[string]*harness.Client{"victim": victim, "vendor": s.As("carol").InProject("vendor")}
	for name, project := range others {
		project.Create(secrets, "metadata: {name: key, labels: {owned-by-"+name+": x}}")
	}
	mallory.Create(allNamespaces, named("own"))
	mallory.Create(coreIn("own", "secrets"), "metadata: {name: key, labels: {owned-by-mallory: x}}")
	// This is the worst case: the names have leaked.
	targets := []string{flat.nameOf("victim", "default"), flat.nameOf("vendor", "default"), "default", "victim", "victim-default", "kube-system", "own"}

	const rounds = 240
	random, stored := rand.New(rand.NewPCG(26, 4)), 0
	for round := range rounds {
		if round == rounds/4 {
			mallory.Create(enrollments, enrollInCerts)
		}
		if aimAt(random, mallory, targets[random.IntN(len(targets))], round) {
			stored++
		}
	}
	operator := naiveOperator{flat: flat, tried: sets.New[string](), secrets: sets.New[string]()}
	operator.follow("mallory")

	assert.Greater(t, stored, rounds/3, "plain names can be stored")
	assert.Equal(t, []string{"owned-by-mallory"}, sets.List(operator.secrets))
	assert.Contains(t, mallory.Get(coreIn("own", "configmaps")).Names(), "visited")
	for name, project := range others {
		assert.Empty(t, project.Get("/api/v1/configmaps").Names(), name)
	}
}
