package discovery_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	someGroups    = []string{"a.example.com", "b.example.com", "c.example.com"}
	someResources = []string{"apples", "berries", "cherries"}
	someContexts  = []scope.Type{scope.Platform, scope.Organization, scope.Project, scope.User}
)

func pick[T any](random *rand.Rand, from ...T) T { return from[random.IntN(len(from))] }

func randomPolicies(random *rand.Rand) (policies []discovery.Policy) {
	for i := range random.IntN(7) {
		policies = append(policies, policy(fmt.Sprint("p", i), pick(random, nil, nil, beta, map[string]string{"tier": "free"}),
			pick(random, append(someGroups, "*")...), pick(random, append(someResources, "*")...),
			pick(random, someContexts...), pick(random, someContexts...)))
		policies[i].Spec.Rules[0].Versions = pick(random, nil, nil, []string{"v1"}, []string{"v2"}, []string{"v1", "v2"}, []string{"*"})
	}
	return policies
}

func randomDiscovery(random *rand.Rand) apidiscoveryv2.APIGroupDiscoveryList {
	list := apidiscoveryv2.APIGroupDiscoveryList{TypeMeta: metav1.TypeMeta{APIVersion: "apidiscovery.k8s.io/v2", Kind: "APIGroupDiscoveryList"}}
	for _, name := range someGroups {
		group := apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: name}}
		for _, name := range []string{"v1", "v2"}[:1+random.IntN(2)] {
			version := apidiscoveryv2.APIVersionDiscovery{Version: name}
			for _, resource := range someResources[random.IntN(len(someResources)):] {
				version.Resources = append(version.Resources, apidiscoveryv2.APIResourceDiscovery{Resource: resource})
			}
			group.Versions = append(group.Versions, version)
		}
		list.Items = append(list.Items, group)
	}
	return list
}

func resourcesIn(t *testing.T, body []byte) sets.Set[schema.GroupVersionResource] {
	var list apidiscoveryv2.APIGroupDiscoveryList
	require.NoError(t, json.Unmarshal(body, &list))
	found := sets.New[schema.GroupVersionResource]()
	for _, group := range list.Items {
		require.NotEmpty(t, group.Versions)
		for _, version := range group.Versions {
			require.NotEmpty(t, version.Resources)
			for _, r := range version.Resources {
				found.Insert(schema.GroupVersionResource{Group: group.Name, Version: version.Version, Resource: r.Resource})
			}
		}
	}
	return found
}

func TestFilteringProperties(t *testing.T) {
	hiddenSomething := 0
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 1))
		policies, source := randomPolicies(random), randomDiscovery(random)
		tenant, labels := pick(random, scope.ForProject("p"), scope.ForOrganization("o"), scope.ForUser("u")), pick(random, nil, beta)
		filter := func(body []byte) []byte {
			view := discovery.NewResolver(policies, nil).View(tenant, labels)
			filtered, err := view.Filter(discovery.Document{Path: "/apis", Body: body}, discovery.Served{Groups: source.Items})
			require.NoError(t, err)
			return filtered
		}
		body, err := json.Marshal(source)
		require.NoError(t, err)
		filtered := filter(body)
		before, after := resourcesIn(t, body), resourcesIn(t, filtered)

		require.True(t, before.IsSuperset(after), "seed %d: filtering added something", seed)
		view := discovery.NewResolver(policies, nil).View(tenant, labels)
		for resource := range before {
			require.Equal(t, view.Shows(resource), after.Has(resource), "seed %d: %v", seed, resource)
		}
		require.Equal(t, filtered, filter(filtered), "seed %d: filtering twice differs", seed)
		random.Shuffle(len(policies), func(i, j int) { policies[i], policies[j] = policies[j], policies[i] })
		require.Equal(t, filtered, filter(body), "seed %d: the order of policies matters", seed)

		if len(after) < len(before) {
			hiddenSomething++
		}
	}
	require.Greater(t, hiddenSomething, 100, "the generator should exercise the filter")
}

// legacyFormOf returns /apis as a client that does not ask for the aggregated form gets it, unfiltered.
func legacyFormOf(t *testing.T, source apidiscoveryv2.APIGroupDiscoveryList) []byte {
	list := metav1.APIGroupList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "APIGroupList"}}
	for _, group := range source.Items {
		legacy := metav1.APIGroup{Name: group.Name}
		for _, version := range slices.Backward(group.Versions) {
			legacy.Versions = append(legacy.Versions, metav1.GroupVersionForDiscovery{GroupVersion: group.Name + "/" + version.Version, Version: version.Version})
		}
		legacy.PreferredVersion = legacy.Versions[0]
		list.Groups = append(list.Groups, legacy)
	}
	body, err := json.Marshal(list)
	require.NoError(t, err)
	return body
}

func TestEverySurfaceShowsTheSameVersions(t *testing.T) {
	fellBack := 0
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 2))
		policies, source := randomPolicies(random), randomDiscovery(random)
		view, served := discovery.NewResolver(policies, nil).View(scope.ForProject("p"), pick(random, nil, beta)), discovery.Served{Groups: source.Items}

		shown, best := sets.New[string](), map[string]string{}
		for _, group := range source.Items {
			for _, version := range group.Versions {
				gv, hasAny := schema.GroupVersion{Group: group.Name, Version: version.Version}, false
				for _, r := range version.Resources {
					isShown := view.Shows(gv.WithResource(r.Resource))
					hasAny = hasAny || isShown
					require.Equal(t, isShown, view.ShowsPath("/apis/"+gv.String()+"/namespaces/{namespace}/"+r.Resource, served), "seed %d", seed)
					require.Equal(t, isShown, view.Explain(gv.WithResource(r.Resource)).Visible, "seed %d", seed)
				}
				require.Equal(t, hasAny, view.ShowsPath("/apis/"+gv.String(), served), "seed %d: %s", seed, gv)
				require.Equal(t, hasAny, view.ShowsPath("/openapi/v3/apis/"+gv.String(), served), "seed %d: %s", seed, gv)
				if hasAny {
					shown.Insert(gv.String())
					best[group.Name] = version.Version
					require.True(t, view.ShowsPath("/apis/"+group.Name, discovery.Served{}), "seed %d: a group whose backend is away must stay", seed)
				}
			}
			if len(group.Versions) == 2 && best[group.Name] == "v1" {
				fellBack++
			}
		}

		filtered, err := view.Filter(discovery.Document{Path: "/apis", Body: legacyFormOf(t, source)}, served)
		require.NoError(t, err)
		var legacy metav1.APIGroupList
		require.NoError(t, json.Unmarshal(filtered, &legacy))
		require.ElementsMatch(t, sets.List(shown), metav1.ExtractGroupVersions(&legacy), "seed %d", seed)
		for _, group := range legacy.Groups {
			require.Equal(t, best[group.Name], group.PreferredVersion.Version, "seed %d", seed)
		}
	}
	require.Greater(t, fellBack, 20, "the generator should hide some preferred versions")
}
