package admission

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

func TestOnlyThePlatformOrphansItsObjects(t *testing.T) {
	const refused = "may orphan dependents"
	plain := tenantstest.Project("a", "acme", tenants.Active)
	marked := plain.DeepCopy()
	marked.Finalizers = append(marked.Finalizers, metav1.FinalizerOrphanDependents)
	policy := func(p metav1.DeletionPropagation) *metav1.DeleteOptions {
		return &metav1.DeleteOptions{PropagationPolicy: &p}
	}
	orphan := policy(metav1.DeletePropagationOrphan)
	for name, test := range map[string]struct {
		write
		refusal string
	}{
		"a plain delete":                  {write: write{by: alice, old: plain}},
		"by policy":                       {write: write{by: alice, old: plain, options: orphan}, refusal: refused},
		"by adding the finalizer":         {write: write{by: alice, old: plain, object: marked}, refusal: refused},
		"by a finalizer that is there":    {write: write{by: alice, old: marked}, refusal: refused},
		"which a policy overrules":        {write: write{by: alice, old: marked, options: policy(metav1.DeletePropagationBackground)}},
		"and which does not stop an edit": {write: write{by: alice, old: marked, object: marked}},
		"an operator may":                 {write: write{by: operator, old: plain, options: orphan}},
	} {
		t.Run(name, func(t *testing.T) {
			test.in, test.resource = acme, kinds.Projects
			newFixture(t).admit(t, test.write).requireRefusal(t, test.refusal)
		})
	}
}
