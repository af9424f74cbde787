package catalog_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/discovery/aggregated"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/catalog/catalogtest"
)

var widget = schema.GroupKind{Group: "example.com", Kind: "Widget"}

func version(name string, resources ...apidiscoveryv2.APIResourceDiscovery) apidiscoveryv2.APIVersionDiscovery {
	return apidiscoveryv2.APIVersionDiscovery{Version: name, Resources: resources}
}

// newMapper also returns the discovery of /apis, for a test to change.
func newMapper() (catalog.RESTMapper, aggregated.ResourceManager) {
	served, core, groups := catalog.New(), aggregated.NewResourceManager("api"), aggregated.NewResourceManager("apis")
	served.Follow(core, groups)
	widgets := catalogtest.Resource("Widget", apidiscoveryv2.ScopeNamespace)
	mice := catalogtest.Resource("Mouse", apidiscoveryv2.ScopeCluster)
	mice.Resource = "mice"
	core.AddGroupVersion("", version("v1", catalogtest.Resource("Secret", apidiscoveryv2.ScopeNamespace)))
	groups.AddGroupVersion("example.com", version("v1", widgets, mice))
	groups.AddGroupVersion("example.com", version("v2", widgets))
	groups.AddGroupVersion("other.com", version("v1", catalogtest.Resource("Widget", apidiscoveryv2.ScopeCluster)))
	return catalog.RESTMapper{Catalog: served}, groups
}

func TestAKindMapsToItsResource(t *testing.T) {
	mapper, _ := newMapper()
	for name, test := range map[string]struct {
		kind       string
		versions   []string
		want       string
		namespaced bool
	}{
		"a core kind":                       {kind: "Secret", want: "/v1, Resource=secrets", namespaced: true},
		"the preferred version by default":  {kind: "Widget.example.com", want: "example.com/v2, Resource=widgets", namespaced: true},
		"the version that is asked for":     {kind: "Widget.example.com", versions: []string{"v1"}, want: "example.com/v1, Resource=widgets", namespaced: true},
		"the same name in another group":    {kind: "Widget.other.com", want: "other.com/v1, Resource=widgets"},
		"an odd plural in an older version": {kind: "Mouse.example.com", want: "example.com/v1, Resource=mice"},
	} {
		t.Run(name, func(t *testing.T) {
			mapping, err := mapper.RESTMapping(schema.ParseGroupKind(test.kind), test.versions...)
			require.NoError(t, err)
			assert.Equal(t, test.want, mapping.Resource.String())
			assert.Equal(t, test.namespaced, mapping.Scope.Name() == meta.RESTScopeNameNamespace)
			kind, err := mapper.KindFor(mapping.Resource)
			require.NoError(t, err)
			assert.Equal(t, mapping.GroupVersionKind, kind)
		})
	}
}

func TestTheMapperFollowsDiscovery(t *testing.T) {
	dead := apidiscoveryv2.APIVersionDiscovery{Version: "v2", Freshness: apidiscoveryv2.DiscoveryFreshnessStale}
	for name, test := range map[string]struct {
		change      func(aggregated.ResourceManager)
		wantVersion string // Empty if the kind is unknown.
	}{
		"a new version is preferred at once": {wantVersion: "v3", change: func(groups aggregated.ResourceManager) {
			groups.AddGroupVersion(widget.Group, version("v3", catalogtest.Resource("Widget", apidiscoveryv2.ScopeNamespace)))
		}},
		"a dead backend keeps its kinds": {wantVersion: "v2", change: func(groups aggregated.ResourceManager) {
			groups.AddGroupVersion(widget.Group, dead)
		}},
		"removed versions lose them": {change: func(groups aggregated.ResourceManager) {
			groups.RemoveGroupVersion(metav1.GroupVersion{Group: widget.Group, Version: "v1"})
			groups.RemoveGroupVersion(metav1.GroupVersion{Group: widget.Group, Version: "v2"})
		}},
	} {
		t.Run(name, func(t *testing.T) {
			mapper, groups := newMapper()
			_, err := mapper.RESTMapping(widget)
			require.NoError(t, err)

			test.change(groups)
			mapping, err := mapper.RESTMapping(widget)
			if test.wantVersion == "" {
				assert.True(t, meta.IsNoMatchError(err), "got %v", err)
				return
			}
			require.NoError(t, err)
			assert.Equal(t, test.wantVersion, mapping.Resource.Version)
		})
	}
}
