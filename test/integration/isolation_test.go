package integration_test

import (
	"maps"
	"net/http"
	"path"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func (r servedResource) collection(namespace string) string {
	resource, _, _ := strings.Cut(r.Resource, "/")
	root := path.Join("/apis", r.Group, r.Version)
	if r.Group == "" {
		root = "/api/v1"
	}
	if r.namespaced && namespace != "" {
		return path.Join(root, "namespaces", namespace, resource)
	}
	return path.Join(root, resource)
}

type attempt struct{ method, path, body string }

// attempts tries every verb on the object named "theirs", which most kinds have.
func (r servedResource) attempts(namespace string) []attempt {
	_, subresource, _ := strings.Cut(r.Resource, "/")
	collection := r.collection(namespace)
	object := path.Join(collection, "theirs", subresource)
	all := []attempt{{"GET", object, ""}, {"PUT", object, named("theirs")}, {"PATCH", object, "metadata: {labels: {hit: hit}}"}, {"DELETE", object, ""}}
	if subresource != "" {
		return append(all, attempt{method: "POST", path: object, body: "{}"})
	}
	return append(all,
		attempt{method: "GET", path: collection}, attempt{method: "GET", path: r.collection("")},
		attempt{method: "GET", path: collection + "?watch=true&timeoutSeconds=1"},
		attempt{method: "POST", path: collection, body: named("planted")}, attempt{method: "DELETE", path: collection})
}

func TestNothingReachesAnotherTenant(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--feature-gates=ProjectAPIs=true")
	widgets, gadgets := defineWidgets(s), s.CRD("example.com", "Gadget", "Cluster", "")
	acme, other := s.Organization("acme", "alice"), s.Organization("theirs", "bob")
	a, theirs := acme.Project("a"), other.Project("theirs")
	acme.Create(acmeBindings, binding("cluster-admin", "User", "alice"))
	a.Create(clusterRoleBindings, binding("cluster-admin", "User", "carol"))
	robot := s.As(accountToken(a, "robot", "cluster-admin"))
	robot.InProject("a").AwaitCode(http.StatusOK, secrets)

	for _, victim := range []*harness.Client{theirs, s.Admin} {
		for _, collection := range []string{namespaces, configMaps, secrets, serviceAccounts, leases, clusterRoles, rbac + "/namespaces/default/roles"} {
			victim.Create(collection, named("theirs"))
		}
		victim.Create("/api/v1/namespaces/default/events", "{metadata: {name: theirs}, involvedObject: {namespace: default}}")
		victim.Create(widgets, widget("name: theirs"))
		victim.Create(gadgets, "{apiVersion: example.com/v1, kind: Gadget, metadata: {name: theirs}}")
	}
	// Both projects define one kind alike, so that they share its handler.
	optedIn(s, a, theirs)
	defineGizmos(a, "")
	defineGizmos(theirs, "")
	theirs.Create(gizmos, gizmo("name: theirs", ""))
	forbid(theirs, "theirs", "nothing", "true")
	labelAll(theirs, "theirs", "nothing", "{}")
	theirs.AwaitBody(validatingPolicies+"/theirs", "typeChecking")
	other.Create(rbac+"/namespaces/organization-theirs/roles", named("theirs"))
	s.Admin.Create(harness.Policies, policyManifest("theirs", "{rules: []}"))
	s.Admin.Create(plans, planManifest("theirs", "projects: 5"))
	s.Admin.Create(suspensions, suspension("theirs", "theirs", "Billing"))
	s.Admin.AwaitBody(harness.Projects+"/theirs", "Billing")
	s.Admin.AwaitBody(harness.Policies+"/theirs", "RulesMatched")
	s.Admin.AwaitBody(clusterRoles+"/admin", "gadgets")

	resources := append(discover(t, s.Admin), slices.DeleteFunc(discover(t, theirs), func(r servedResource) bool { return r.Group != "tenant.example" })...)
	require.Greater(t, len(resources), 40)
	// Everything of the platform's and the other tenant's, by UID. The attackers' own objects are left out.
	snapshot := func() map[string]string {
		state := map[string]string{}
		for _, r := range resources {
			for _, victim := range []*harness.Client{theirs, s.Admin} {
				if list := victim.Do(http.MethodGet, r.collection(""), ""); list.Code == http.StatusOK && !strings.Contains(r.Resource, "/") &&
					kinds.ClassOf(r.GroupResource()) != kinds.Unstored {
					for _, item := range list.List().Items {
						if item.Namespace != "organization-acme" && item.Name != "a" && item.Name != "planted" || r.Resource != "projects" && item.Name == "planted" {
							state[r.Resource+" "+item.Namespace+"/"+item.Name+" "+string(item.UID)] = item.ResourceVersion
						}
					}
				}
			}
		}
		// The server's own controllers are still settling these.
		maps.DeleteFunc(state, func(key, _ string) bool {
			return strings.HasPrefix(key, "clusterroles /") && !strings.Contains(key, "theirs")
		})
		return state
	}
	before := snapshot()
	theirUIDs := []string{string(theirs.Get(gizmoCRD).Object().UID)}
	for key := range before {
		if fields := strings.Fields(key); strings.HasSuffix(fields[1], "/theirs") {
			theirUIDs = append(theirUIDs, fields[2])
		}
	}
	require.GreaterOrEqual(t, len(theirUIDs), 26, "the snapshot lacks some of the objects that the victims made")

	foreign := []scope.Scope{scope.ForOrganization("theirs"), scope.ForProject("theirs"), scope.ForUser("bob-uid"), scope.ForPlatform(), scope.ForAllProjects()}
	for _, attacker := range []*harness.Client{s.As("carol"), robot, s.As("alice")} {
		for _, in := range foreign {
			namespace := "default"
			if in.Type == scope.Organization {
				namespace = "organization-theirs"
			}
			for _, r := range resources {
				for _, try := range r.attempts(namespace) {
					response := attacker.In(in).Do(try.method, try.path, try.body)
					// These are open to everyone, and only about the caller.
					if kinds.IsOwnAffair(r.GroupResource()) && try.method == http.MethodGet && in.Type == scope.Platform {
						require.NotRegexp(t, `(project|organization|tenant)[-":]+theirs`, response.Body)
						continue
					}
					isLeaving := r.GroupResource() == kinds.Memberships && try.method == http.MethodDelete
					if (isLeaving || strings.HasPrefix(r.Resource, kinds.DeletedOrganizations.Resource+"/")) && in.Type == scope.Platform {
						require.GreaterOrEqual(t, response.Code, http.StatusBadRequest, "%s: %s", try, response.Body)
						continue
					}
					if kinds.IsSelfReview(r.GroupResource()) && try.method == http.MethodPost {
						continue
					}
					if r.Group == "tenant.example" && in.Name != "theirs" {
						require.Contains(t, []int{401, 404}, response.Code, "%s in %s: %s", try, in, response.Body)
						continue
					}
					require.Contains(t, []int{401, 403}, response.Code, "%s in %s: %s", try, in, response.Body)
				}
			}
		}
	}

	// Activity repeats the names that the attackers themselves have chosen.
	ownTargets := regexp.MustCompile(`"target":\{[^}]*\},"actor":\{"name":"(alice|carol|system:[^"]*)"`)

	// From their own contexts, where they are cluster-admin, nothing of anyone else's may show or change.
	for _, home := range []*harness.Client{s.As("carol").InProject("a"), acme} {
		for _, r := range resources {
			for _, namespace := range []string{"default", "organization-theirs"} {
				for _, try := range r.attempts(namespace) {
					if try.method == http.MethodDelete && !strings.Contains(try.path, "theirs") && (r.Group == kinds.RBACGroup || r.Resource == "projects" || r.Group == kinds.CRDs.Group) {
						continue // It would delete the attacker's own grants or kinds, and prove nothing after.
					}
					response := home.Do(try.method, strings.Replace(try.path, "watch=true", "limit=500", 1), try.body)
					require.NotZero(t, response.Code, "%s got no answer: %s", try, response.Body)
					if r.Group == kinds.Members.Group && response.Code == http.StatusOK {
						require.NotRegexp(t, "theirs|bob", ownTargets.ReplaceAllString(response.Body, ""), "%s at %s", try, home.Config.Host)
					}
					for _, uid := range theirUIDs {
						require.NotContains(t, response.Body, uid, "%s at %s", try, home.Config.Host)
					}
				}
			}
		}
		for _, path := range []string{"/", "/metrics", "/debug/pprof/", "/flagz", "/statusz", "/discovery-policy", "/openid/v1/jwks", "/logs"} {
			assert.Contains(t, []int{403, 404}, home.Do(http.MethodGet, path, "").Code, path)
		}
	}
	assert.Equal(t, before, snapshot())
}
