package discovery_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	widgets = schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
	leases  = schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}
	roles   = schema.GroupVersionResource{Group: "rbac.authorization.k8s.io", Version: "v1", Resource: "roles"}
	beta    = map[string]string{"tier": "beta"}
)

func policy(name string, selector map[string]string, group, resource string, contexts ...scope.Type) discovery.Policy {
	p := &v1alpha1.DiscoveryContextPolicy{ObjectMeta: metav1.ObjectMeta{Name: name}}
	p.Spec.Rules = []v1alpha1.Rule{{Group: group, Resources: []string{resource}, Contexts: contexts}}
	if selector != nil {
		p.Spec.ProjectSelector = &metav1.LabelSelector{MatchLabels: selector}
	}
	return discovery.Policy{DiscoveryContextPolicy: p}
}

func TestPrecedence(t *testing.T) {
	show := func(name string, selector map[string]string, group, resource string) discovery.Policy {
		return policy(name, selector, group, resource, scope.Project)
	}
	hide := func(name string, selector map[string]string, group, resource string) discovery.Policy {
		return policy(name, selector, group, resource, scope.Platform)
	}
	onCRD := func(value string) discovery.Extension {
		return discovery.Extension{Group: widgets.Group, Resource: widgets.Resource, ParentContexts: value}
	}
	onAPIService := func(version, value string) discovery.Extension {
		return discovery.Extension{Group: widgets.Group, Version: version, ParentContexts: value}
	}
	type policies = []discovery.Policy
	type extensions = []discovery.Extension
	for name, test := range map[string]struct {
		policies   policies
		extensions extensions
		visible    bool
	}{
		"nothing speaks":                       {nil, nil, true},
		"an annotation hides":                  {nil, extensions{onCRD("Platform; Organization")}, false},
		"an annotation shows":                  {nil, extensions{onCRD(" User , Project ")}, true},
		"a star shows":                         {nil, extensions{onCRD("*")}, true},
		"a CRD beats its APIService":           {nil, extensions{onAPIService("v1", "Project"), onCRD("User")}, false},
		"an APIService speaks of one version":  {nil, extensions{onAPIService("v2", "Platform")}, true},
		"a wildcard policy beats annotations":  {policies{show("a", nil, "*", "*")}, extensions{onCRD("Platform")}, true},
		"a selector beats an exact rule":       {policies{hide("a", nil, "example.com", "widgets"), show("b", beta, "*", "*")}, nil, true},
		"a selector that does not match":       {policies{hide("a", map[string]string{"tier": "free"}, "*", "*")}, nil, true},
		"an exact rule beats an earlier name":  {policies{hide("a", nil, "example.com", "*"), show("b", nil, "example.com", "widgets")}, nil, true},
		"one wildcard beats two":               {policies{hide("a", nil, "*", "*"), show("b", nil, "example.com", "*")}, nil, true},
		"the first name wins among the equals": {policies{show("b", nil, "example.com", "*"), hide("a", nil, "example.com", "*")}, nil, false},
	} {
		resolver := discovery.NewResolver(test.policies, test.extensions)
		assert.Equal(t, test.visible, resolver.View(scope.ForProject("p"), beta).Shows(widgets), name)
		assert.True(t, resolver.View(scope.ForPlatform(), nil).Shows(widgets), name)
	}
}

func TestShippedPolicy(t *testing.T) {
	resolver := discovery.NewResolver(nil, nil)
	project := resolver.View(scope.ForProject("p"), nil)
	assert.True(t, project.Shows(leases))
	assert.False(t, project.Shows(roles))
	assert.True(t, resolver.View(scope.ForProject("p"), map[string]string{"tenantplane.io/self-service-rbac": "true"}).Shows(roles))
	assert.Equal(t, project, resolver.View(scope.ForProject("q"), beta), "projects that are shown the same things share a view")
}

func TestPolicyCannotShowWhatIsNotServed(t *testing.T) {
	view := discovery.NewResolver([]discovery.Policy{policy("all", nil, "*", "*", scope.Project)}, nil).View(scope.ForProject("p"), nil)
	verdict := view.Explain(schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"})
	assert.False(t, verdict.Visible)
	assert.False(t, verdict.Served)
}

func TestARuleThatNamesVersionsIsTheMoreSpecific(t *testing.T) {
	inVersions := func(p discovery.Policy, versions ...string) discovery.Policy {
		p.Spec.Rules[0].Versions = versions
		return p
	}
	showAll := policy("a", nil, widgets.Group, widgets.Resource, scope.Project)
	for name, test := range map[string]struct {
		other      discovery.Policy
		wantsOther bool
	}{
		"the same resource":       {other: inVersions(policy("b", nil, widgets.Group, widgets.Resource, scope.Platform), "v2"), wantsOther: true},
		"the whole group":         {other: inVersions(policy("b", nil, widgets.Group, "*", scope.Platform), "v2"), wantsOther: true},
		"every group":             {other: inVersions(policy("b", nil, "*", "*", scope.Platform), "v2")},
		"a star names no version": {other: inVersions(policy("b", nil, widgets.Group, widgets.Resource, scope.Platform), "*")},
	} {
		view := discovery.NewResolver([]discovery.Policy{showAll, test.other}, nil).View(scope.ForProject("p"), nil)
		assert.True(t, view.Shows(widgets.GroupResource().WithVersion("v1")), name)
		assert.Equal(t, test.wantsOther, !view.Shows(widgets.GroupResource().WithVersion("v2")), name)
	}
}
