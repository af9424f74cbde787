package admission

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

func TestOnlyTheServerRecordsInitializationAndNobodyUndoesIt(t *testing.T) {
	record := func(value string) edit { return annotate(tenants.InitializedAnnotation, value) }
	fresh, recorded := tenantstest.Project("a", "acme", tenants.Initializing), tenantstest.Project("a", "acme", tenants.Active)
	for name, test := range map[string]struct {
		by          user.Info
		old, object *resourcemanager.Project
		want        string
	}{
		"the server records it":              {by: server, old: fresh, object: edited(fresh, record("a-uid")), want: "a-uid"},
		"but only as the tenant's own UID":   {by: server, old: fresh, object: edited(fresh, record("other-uid"))},
		"an operator cannot record it":       {by: operator, old: fresh, object: edited(fresh, record("a-uid"))},
		"a copied manifest loses the record": {by: alice, object: edited(fresh, record("a-uid"))},
		"even one that the server creates":   {by: server, object: edited(fresh, record("a-uid"))},
		"a manifest that lacks it keeps it":  {by: alice, old: recorded, object: edited(recorded, record("")), want: "a-uid"},
		"an operator cannot change it":       {by: operator, old: recorded, object: edited(recorded, record("other-uid")), want: "a-uid"},
		"the server cannot remove it":        {by: server, old: recorded, object: edited(recorded, record("")), want: "a-uid"},
	} {
		t.Run(name, func(t *testing.T) {
			w := write{in: acme, by: test.by, resource: kinds.Projects, object: test.object}
			if test.old != nil {
				w.old = test.old
			}
			result := newFixture(t).admit(t, w)
			require.NoError(t, result.err)
			assert.Equal(t, test.want, recordOf(result.object))
		})
	}
}

func TestAWebhookCannotTouchTheRecord(t *testing.T) {
	for name, test := range map[string]struct {
		by    user.Info
		phase tenants.Phase
		value string
	}{
		"it cannot remove it":          {by: operator, phase: tenants.Active},
		"even from the server's write": {by: server, phase: tenants.Active},
		"it cannot add it":             {by: operator, phase: tenants.Initializing, value: "acme-uid"},
	} {
		t.Run(name, func(t *testing.T) {
			organization := tenantstest.Organization("acme", test.phase)
			newFixture(t).admit(t, write{
				in: platform, by: test.by, resource: kinds.Organizations, old: organization, object: organization,
				webhook: func(object metav1.Object) {
					object.SetAnnotations(with(object.GetAnnotations(), tenants.InitializedAnnotation, test.value))
				},
			}).requireRefusal(t, "nobody may change it")
		})
	}
}

func TestReadyTurnsFalseOnlyOnceThereIsARecord(t *testing.T) {
	notReady := func(p *resourcemanager.Project) { p.Status.Conditions[0].Status = metav1.ConditionFalse }
	for name, test := range map[string]struct{ record, refusal string }{
		"a recorded project":            {record: "a-uid"},
		"one that release 1 has set up": {refusal: "it must stay Ready"},
	} {
		t.Run(name, func(t *testing.T) {
			old := edited(tenantstest.Project("a", "acme", tenants.Active), annotate(tenants.InitializedAnnotation, test.record))
			newFixture(t).admit(t, write{
				in: platform, by: server, resource: kinds.Projects, subresource: "status", old: old, object: edited(old, notReady),
			}).requireRefusal(t, test.refusal)
		})
	}
}
