package tenants

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

func TestPhaseOf(t *testing.T) {
	for name, test := range map[string]struct {
		ready            metav1.ConditionStatus
		record           string
		deleted          bool
		want             Phase
		served, deleting bool
	}{
		"new":                                 {want: Initializing},
		"set-up failed":                       {ready: metav1.ConditionFalse, want: Initializing},
		"made from another tenant's manifest": {record: "other-uid", want: Initializing},
		"set up":                              {ready: metav1.ConditionTrue, record: "uid", want: Active, served: true},
		"set up by release 1":                 {ready: metav1.ConditionTrue, want: Active, served: true},
		"recorded, and not yet Ready":         {record: "uid", want: NotReady},
		"Ready turned false":                  {ready: metav1.ConditionFalse, record: "uid", want: NotReady},
		"Ready turned unknown":                {ready: metav1.ConditionUnknown, record: "uid", want: NotReady},
		"deleted":                             {ready: metav1.ConditionTrue, record: "uid", deleted: true, want: Terminating, served: true, deleting: true},
		"deleted while not Ready":             {record: "uid", deleted: true, want: Terminating, served: true, deleting: true},
		"deleted before set-up":               {deleted: true, want: Abandoned, deleting: true},
	} {
		t.Run(name, func(t *testing.T) {
			tenant := &metav1.ObjectMeta{UID: "uid", Annotations: map[string]string{InitializedAnnotation: test.record}}
			if test.deleted {
				tenant.DeletionTimestamp = new(metav1.Now())
			}
			var conditions []metav1.Condition
			if test.ready != "" {
				conditions = append(conditions, metav1.Condition{Type: resourcemanager.ConditionReady, Status: test.ready})
			}
			phase := PhaseOf(tenant, conditions)
			assert.Equal(t, test.want, phase)
			assert.Equal(t, test.served, phase.IsServed())
			assert.Equal(t, test.deleting, phase.IsDeleting())
		})
	}
}
