package integration_test

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// modelRule allows some verbs on one core resource. With a label's value, it is only for the objects that have it.
type modelRule struct {
	resource string
	verbs    []string
	only     string
}

type modelRules []modelRule

var (
	modelVerbs     = []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}
	modelResources = []string{"configmaps", "secrets"}
	// modelLabels are also the names of the objects that have them.
	modelLabels = []string{"blue", "plain", "red"}
)

func drawRules(random *rand.Rand) (rules modelRules) {
	for range 2 + random.IntN(4) {
		verbs := slices.DeleteFunc(slices.Clone(modelVerbs), func(string) bool { return random.IntN(4) == 0 })
		rules = append(rules, modelRule{resource: modelResources[random.IntN(2)], verbs: append(verbs, "use"), only: []string{"", "red", "red", "blue"}[random.IntN(4)]})
	}
	return rules
}

func (rules modelRules) String() string {
	var written []string
	for _, rule := range rules {
		selector := ""
		if rule.only != "" {
			selector = ", selector: {matchLabels: {colour: " + rule.only + "}}"
		}
		written = append(written, fmt.Sprintf(`{apiGroups: [""], resources: [%s], verbs: [%s]%s}`, rule.resource, strings.Join(rule.verbs, ","), selector))
	}
	return "[" + strings.Join(written, ",") + "]"
}

// allow takes no label to ask about any object.
func (rules modelRules) allow(verb, resource, label string) bool {
	return slices.ContainsFunc(rules, func(r modelRule) bool {
		return r.resource == resource && slices.Contains(r.verbs, verb) && (label == "" || r.only == "" || r.only == label)
	})
}

// providerModel is what the server should do. A project that has not enrolled has accepted nothing.
type providerModel struct {
	t        *testing.T
	certs    *harness.Client
	owner    *harness.Client
	wanted   modelRules
	accepted map[string]modelRules
}

func (m *providerModel) allows(project, verb, resource, label string) bool {
	return m.wanted.allow(verb, resource, label) && m.accepted[project].allow(verb, resource, label)
}

func coloured(name, colour string) string {
	return fmt.Sprintf("metadata: {name: %s, labels: {colour: %s}}", name, colour)
}

func (m *providerModel) fill(project, resource string) {
	for _, label := range modelLabels {
		m.owner.InProject(project).Do(http.MethodPost, "/api/v1/namespaces/default/"+resource, coloured(label, label))
	}
}

// visible returns the objects that a verb reaches, in the order of their names.
func (m *providerModel) visible(project, verb, resource string) []string {
	return slices.DeleteFunc(slices.Clone(modelLabels), func(label string) bool { return !m.allows(project, verb, resource, label) })
}

func initialEvents(c *harness.Client, path string) (names []string) {
	watch := c.Watch(path + "?sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true")
	defer watch.Stop()
	for event := watch.Next(); event.Type == "ADDED"; event = watch.Next() {
		names = append(names, event.Object.Name)
	}
	return names
}

func (m *providerModel) describe(project, verb, resource string) string {
	return fmt.Sprintf("%s %s in %s\nwanted: %s\naccepted: %s", verb, resource, project, m.wanted, m.accepted[project])
}

// checkOnOne tries a verb on the object that has a label.
func (m *providerModel) checkOnOne(project, verb, resource, label string) {
	c, path, about := m.certs.InProject(project), "/api/v1/namespaces/default/"+resource, label+": "+m.describe(project, verb, resource)
	object, isReached := path+"/"+label, m.allows(project, verb, resource, label)
	wantCode := func(reached, hidden int, got harness.Response) {
		want := map[bool]int{true: reached, false: hidden}[isReached]
		if !m.allows(project, verb, resource, "") {
			want = http.StatusForbidden
		}
		require.Equal(m.t, want, got.Code, "%s\n%s", about, got.Body)
	}
	if verb != "create" {
		review := fmt.Sprintf("spec: {resourceAttributes: {verb: %s, resource: %s, namespace: default, name: %s}}", verb, resource, label)
		require.Equal(m.t, strconv.FormatBool(isReached), c.Create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review).Field("status", "allowed"), about)
	}
	switch verb {
	case "get":
		wantCode(http.StatusOK, http.StatusNotFound, c.Do(http.MethodGet, object, ""))
	case "create":
		wantCode(http.StatusCreated, http.StatusForbidden, c.Do(http.MethodPost, path+"?dryRun=All", coloured("new", label)))
		wantCode(http.StatusCreated, http.StatusForbidden, c.Do(http.MethodPost, path, coloured("new", label)))
		m.owner.InProject(project).Do(http.MethodDelete, path+"/new", "")
	case "update":
		wantCode(http.StatusOK, http.StatusNotFound, c.Do(http.MethodPut, object, coloured(label, label)))
	case "patch":
		wantCode(http.StatusOK, http.StatusNotFound, c.Do(http.MethodPatch, object, "metadata: {annotations: {a: b}}"))
		if isReached && !m.allows(project, verb, resource, "green") {
			c.Want(http.StatusForbidden, http.MethodPatch, object, "metadata: {labels: {colour: green}}")
		}
	case "delete":
		wantCode(http.StatusOK, http.StatusNotFound, c.Do(http.MethodDelete, object, ""))
	}
}

func (m *providerModel) checkInProject(project, verb, resource string) {
	c, path, about := m.certs.InProject(project), "/api/v1/namespaces/default/"+resource, m.describe(project, verb, resource)
	visible := m.visible(project, verb, resource)
	switch isRead := verb == "list" || verb == "watch"; {
	case isRead && !m.allows(project, verb, resource, ""):
		c.Want(http.StatusForbidden, http.MethodGet, path+"?timeoutSeconds=1&watch="+strconv.FormatBool(verb == "watch"), "")
	case verb == "list":
		require.ElementsMatch(m.t, visible, c.Get(path).Names(), about)
	case verb == "watch":
		require.ElementsMatch(m.t, visible, initialEvents(c, path), about)
	case verb == "deletecollection":
		c.Do(http.MethodDelete, path, "")
	default:
		for _, label := range modelLabels {
			m.checkOnOne(project, verb, resource, label)
		}
	}
	if strings.HasPrefix(verb, "delete") {
		require.ElementsMatch(m.t, modelLabels, append(visible, m.owner.InProject(project).Get(path).Names()...), about)
		m.fill(project, resource)
	}
}

func (m *providerModel) checkAcrossProjects(resource string) {
	all, path := m.certs.In(scope.ForAllProjects()), "/api/v1/"+resource
	for _, verb := range []string{"list", "watch"} {
		var want, got []string
		for _, project := range slices.Sorted(maps.Keys(m.accepted)) {
			want = append(want, m.visible(project, verb, resource)...)
		}
		switch {
		case !m.wanted.allow(verb, resource, ""):
			all.Want(http.StatusForbidden, http.MethodGet, path+"?timeoutSeconds=1&watch="+strconv.FormatBool(verb == "watch"), "")
		case verb == "watch":
			got = initialEvents(all, path)
		default:
			for next, isFirst := "", true; next != "" || isFirst; isFirst = false {
				page := all.Get(path + "?limit=2&continue=" + next)
				got, next = append(got, page.Names()...), page.List().Continue
			}
			require.ElementsMatch(m.t, want, all.Get(path).Names())
		}
		require.Equal(m.t, strings.Join(want, " "), strings.Join(got, " "), m.describe("b", verb, resource))
	}
	all.Want(http.StatusForbidden, http.MethodPost, "/api/v1/namespaces/default/"+resource, named("x"))
	for _, path := range []string{path, providers, harness.Organizations, namespaces} {
		m.certs.Want(http.StatusForbidden, http.MethodGet, path, "")
	}
}

func TestAProvidersRequestsAgainstAModel(t *testing.T) {
	t.Parallel()
	s, random := harness.Start(t), rand.New(rand.NewPCG(25, 1))
	m := &providerModel{t: t, certs: startCerts(s, "rules: []"), owner: s.Organization("acme", "alice"), accepted: map[string]modelRules{}}
	projects := []string{"a", "b", "departed", "recreated", "unenrolled"}
	create := func(project string) {
		m.owner.Project(project)
		for _, resource := range modelResources {
			m.fill(project, resource)
		}
	}
	for _, project := range projects {
		create(project)
	}
	for range 4 {
		m.wanted = drawRules(random)
		s.Admin.Patch(providers+"/certs", "spec: {rules: "+m.wanted.String()+"}")
		m.accepted = map[string]modelRules{"a": m.wanted, "b": drawRules(random), "departed": m.wanted, "recreated": m.wanted}
		for project, rules := range m.accepted {
			m.owner.InProject(project).Do(http.MethodPost, enrollments, enrollInCerts)
			m.owner.InProject(project).Patch(enrollment, "spec: {rules: "+rules.String()+"}")
		}
		m.owner.InProject("departed").Delete(enrollment)
		deleteProject(s, "recreated")
		create("recreated")
		delete(m.accepted, "departed")
		delete(m.accepted, "recreated")

		require.Equal(t, []string{"a", "b"}, m.certs.Get(harness.Projects).Names())
		require.Equal(t, []string{"a", "b"}, initialEvents(m.certs, harness.Projects))
		for _, project := range append(projects, "absent") {
			m.certs.Want(map[bool]int{true: http.StatusOK, false: http.StatusForbidden}[m.accepted[project] != nil], http.MethodGet, harness.Projects+"/"+project, "")
			m.certs.Want(http.StatusForbidden, http.MethodPatch, harness.Projects+"/"+project, "metadata: {labels: {a: b}}")
		}
		for _, resource := range modelResources {
			m.checkAcrossProjects(resource)
			for _, project := range projects {
				for _, verb := range modelVerbs {
					m.checkInProject(project, verb, resource)
				}
			}
		}
	}
}
