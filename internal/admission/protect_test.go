package admission

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kubernetes/pkg/apis/rbac"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestTheServersOwnDefinitionsCannotBeDeleted(t *testing.T) {
	const needed = "the server needs this kind"
	for name, refusal := range map[string]string{
		kinds.Projects.String(): needed, kinds.Organizations.String(): needed, kinds.Policies.String(): needed, "projects.example.com": "",
	} {
		t.Run(name, func(t *testing.T) {
			f, crd := newFixture(t), &metav1.PartialObjectMetadata{ObjectMeta: named(name)}
			f.admit(t, write{in: platform, by: operator, resource: kinds.CRDs, old: crd}).requireRefusal(t, refusal)
			f.admit(t, write{in: platform, by: operator, resource: kinds.CRDs, old: crd, object: crd}).requireRefusal(t, "")
		})
	}
}

func TestHidingAPlatformRoleTakesTheVerbEscalate(t *testing.T) {
	const escalate = `takes the verb "escalate"`
	admin, own := &rbac.ClusterRole{ObjectMeta: named("admin")}, &rbac.ClusterRole{ObjectMeta: named("own")}
	for name, test := range map[string]struct {
		write   write
		refusal string
	}{
		"creating one of that name":     {write: write{in: projectA, by: alice, object: admin}, refusal: escalate},
		"deleting it":                   {write: write{in: projectA, by: alice, old: admin}, refusal: escalate},
		"changing it hides nothing new": {write: write{in: projectA, by: alice, old: admin, object: admin}},
		"a name of the project's own":   {write: write{in: projectA, by: alice, object: own}},
		"a caller who may escalate":     {write: write{in: projectA, by: operator, object: admin}},
		"the platform's role itself":    {write: write{in: platform, by: alice, old: admin}},
	} {
		t.Run(name, func(t *testing.T) {
			test.write.resource = kinds.ClusterRoles
			newFixture(t).admit(t, test.write).requireRefusal(t, test.refusal)
		})
	}
}

func TestATenantsRolesStayCheap(t *testing.T) {
	const tooMany = "the limit is 20000"
	some := func(n int) []string { return make([]string, n) }
	atLimit := rbac.PolicyRule{Verbs: some(10), APIGroups: some(10), Resources: some(20), ResourceNames: some(10)}
	overLimit := []rbac.PolicyRule{atLimit, {Verbs: some(1), APIGroups: some(1), Resources: some(1)}}
	huge := some(1 << 16) // Four of these multiply out to zero in 64 bits.
	aggregating := &rbac.ClusterRole{AggregationRule: &rbac.AggregationRule{}}
	for name, test := range map[string]struct {
		in      scope.Scope
		role    runtime.Object
		refusal string
	}{
		"at the limit":               {in: projectA, role: &rbac.ClusterRole{Rules: []rbac.PolicyRule{atLimit}}},
		"one permission more":        {in: projectA, role: &rbac.ClusterRole{Rules: overLimit}, refusal: tooMany},
		"in an organization's Role":  {in: acme, role: &rbac.Role{Rules: overLimit}, refusal: tooMany},
		"URLs count too":             {in: projectA, role: &rbac.ClusterRole{Rules: []rbac.PolicyRule{{Verbs: some(200), NonResourceURLs: some(101)}}}, refusal: tooMany},
		"more than an integer holds": {in: projectA, role: &rbac.Role{Rules: []rbac.PolicyRule{{Verbs: huge, APIGroups: huge, Resources: huge, ResourceNames: huge}}}, refusal: tooMany},
		"the platform has no limit":  {in: platform, role: &rbac.ClusterRole{Rules: overLimit}},
		"a project can aggregate":    {in: projectA, role: aggregating},
		"the platform can":           {in: platform, role: aggregating},
	} {
		t.Run(name, func(t *testing.T) {
			resource := kinds.ClusterRoles
			if _, ok := test.role.(*rbac.Role); ok {
				resource = kinds.Roles
			}
			newFixture(t).admit(t, write{in: test.in, by: alice, resource: resource, object: test.role}).requireRefusal(t, test.refusal)
		})
	}
}
