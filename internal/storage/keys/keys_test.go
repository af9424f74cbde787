package keys

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestNewRoot(t *testing.T) {
	for prefix, want := range map[string]Root{"/registry": "/registry/", "registry/": "/registry/", "/a//b": "/a/b/", "": "/", "/": "/"} {
		assert.Equal(t, want, NewRoot(prefix), prefix)
	}
}

func TestAKeyNamesItsObject(t *testing.T) {
	const root = Root("/registry/")
	widgets, a, platform := schema.GroupResource{Group: "example.com", Resource: "widgets"}, scope.ForProject("a"), scope.ForPlatform()
	for key, want := range map[string]struct {
		resource        schema.GroupResource
		scope           scope.Scope
		namespace, name string
	}{
		"/registry/secrets/a/default/x":                              {resource: kinds.Secrets, scope: a, namespace: "default", name: "x"},
		"/registry/secrets/_platform/a/x":                            {resource: kinds.Secrets, scope: platform, namespace: "a", name: "x"},
		"/registry/events/a/default/x.1":                             {resource: kinds.Events, scope: a, namespace: "default", name: "x.1"},
		"/registry/clusterroles/a/system:x":                          {resource: kinds.ClusterRoles, scope: a, name: "system:x"},
		"/registry/example.com/widgets/a/default/x":                  {resource: widgets, scope: a, namespace: "default", name: "x"},
		"/registry/example.com/widgets/a/x":                          {resource: widgets, scope: a, name: "x"},
		"/registry/resourcemanager.miloapis.com/projects/a":          {resource: kinds.Projects, scope: platform, name: "a"},
		"/registry/apiextensions.k8s.io/customresourcedefinitions/a": {resource: kinds.CRDs, scope: platform, name: "a"},
		"/registry/flowschemas/a":                                    {resource: schema.GroupResource{Group: "flowcontrol.apiserver.k8s.io", Resource: "flowschemas"}, scope: platform, name: "a"},
	} {
		t.Run(key, func(t *testing.T) {
			at := root.Parse(key)
			assert.Equal(t, want.resource, at.Resource)
			assert.Equal(t, want.scope, at.Scope())
			assert.Equal(t, want.namespace, at.Namespace)
			assert.Equal(t, want.name, at.Name)
			assert.Equal(t, root.Collection(want.resource), at.Collection)
			assert.Equal(t, key, root.Prefix(want.resource, want.scope, want.namespace)+want.name)
		})
	}
}

func TestAKeyOfNoKnownKindIsNobodys(t *testing.T) {
	for _, key := range []string{"/registry/tenantplane/replicas", "/registry/pods/a/default/x", "/registry/", "/registry/x"} {
		at := Root("/registry/").Parse(key)
		assert.Empty(t, at.Resource, key)
		assert.Empty(t, at.Segment, key)
	}
}

func TestBothEventAPIsShareTheirKeys(t *testing.T) {
	assert.Equal(t, "/events/", Root("/").Collection(kinds.EventsV1))
}
