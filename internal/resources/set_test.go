package resources_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// definesGizmos stands for projects that have each defined gizmos.example.com.
type definesGizmos struct{}

func (d definesGizmos) DefinedIn(context.Context, scope.Scope) resources.Defined { return d }
func (definesGizmos) ServesDefinitions(scope.Scope) bool                         { return true }
func (definesGizmos) Owns(group string) bool                                     { return group == "example.com" }
func (definesGizmos) Extend(role *rbacv1.ClusterRole) *rbacv1.ClusterRole        { return role }

func (definesGizmos) Resources() []resources.Resource {
	return []resources.Resource{{Listing: resources.Listing{GroupVersionResource: named("gizmos.v1.example.com")}, Origin: resources.Project, IsListed: true, Exists: true}}
}

func named(name string) schema.GroupVersionResource {
	resource, _ := schema.ParseResourceArg(name)
	return *resource
}

func newSets(t *testing.T) (bare, defining resources.Set) {
	resolver := tenantstest.Resolver(t, tenantstest.CRD("Widget", "v1", "v2"), tenantstest.Backend("apart.io", "Project"), tenantstest.Backend("mixed.io", "*"))
	resolver.Projects = definesGizmos{}
	return resolver.Bare(scope.ForProject("web")), resolver.In(t.Context(), scope.ForProject("web"))
}

func TestResolve(t *testing.T) {
	bare, defining := newSets(t)
	for _, test := range []struct {
		set                        resources.Set
		name                       string
		origin                     resources.Origin
		isListed, exists, isShared bool
	}{
		{set: bare, name: "secrets.v1.", origin: resources.BuiltIn, isListed: true, exists: true},
		{set: bare, name: "widgets.v2.example.com", origin: resources.CRD, isListed: true, exists: true},
		{set: bare, name: "widgets.v3.example.com", origin: resources.CRD, exists: true},
		{set: bare, name: "gizmos.v1.example.com", origin: resources.Unknown},
		{set: bare, name: "things.v1.apart.io", origin: resources.Backend, isListed: true, exists: true},
		{set: bare, name: "unlisted.v1.apart.io", origin: resources.Backend, exists: true},
		{set: bare, name: "things.v1.mixed.io", origin: resources.Backend, isListed: true, exists: true, isShared: true},
		{set: bare, name: "things.*.mixed.io", origin: resources.Backend, isListed: true, exists: true, isShared: true},
		{set: defining, name: "gizmos.v1.example.com", origin: resources.Project, isListed: true, exists: true},
		{set: defining, name: "widgets.v1.example.com", origin: resources.Project},
	} {
		r := test.set.Resolve(named(test.name))
		assert.Equal(t, test.origin, r.Origin, test.name)
		assert.Equal(t, [3]bool{test.isListed, test.exists, test.isShared}, [3]bool{r.IsListed, r.Exists, r.IsShared}, test.name)
	}
}

func TestStoredTakesTheVersionThatNeedsNoConversion(t *testing.T) {
	bare, defining := newSets(t)
	widgets := named("widgets.v2.example.com").GroupResource()
	stored, found := bare.Stored(widgets)
	assert.True(t, found)
	assert.Equal(t, "v1", stored.Version)

	_, found = defining.Stored(widgets)
	assert.False(t, found, "the project has taken the group")
	_, found = bare.Stored(named("things.v1.apart.io").GroupResource())
	assert.False(t, found, "a backend stores it")
}

func TestAProjectHasNoDataInABackendThatMixesTenants(t *testing.T) {
	bare, _ := newSets(t)
	found, unknown := bare.InBackends("list", "delete")
	assert.Empty(t, unknown)
	if assert.Len(t, found, 1) {
		assert.Equal(t, "apart.io", found[0].Group)
	}
}

func TestAt(t *testing.T) {
	_, defining := newSets(t)
	for name, key := range map[string]string{
		"secrets.v1.":             "/r/secrets/web/ns/x",
		"events.v1.events.k8s.io": "/r/events/web/ns/x",
		"gizmos.v1.example.com":   "/r/_own/web/example.com/gizmos/ns/x",
	} {
		assert.Equal(t, key, keys.NewRoot("r").Key(defining.At(defining.Resolve(named(name)), "ns", "x")))
	}
}
