package projectapis

import (
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

func TestCheckCRD(t *testing.T) {
	tenant := &tenants.Tenant{ObjectMeta: &metav1.ObjectMeta{}}
	first, added := schema.GroupResource{Resource: "first"}, schema.GroupResource{Resource: "added"}
	roomy := Limits{CRDs: 10, Bytes: 800, Rules: 400}
	for name, test := range map[string]struct {
		limits     Limits
		held, cost Cost
		resource   schema.GroupResource
		refusal    string
	}{
		"at every limit":                      {limits: roomy, held: Cost{Bytes: 700, Rules: 300}, resource: added, cost: Cost{Bytes: 100, Rules: 100}},
		"one too many":                        {limits: Limits{CRDs: 1, Bytes: 800, Rules: 400}, resource: added, refusal: "has 1 CRDs"},
		"a change to the last allowed":        {limits: Limits{CRDs: 1, Bytes: 800, Rules: 400}, resource: first, cost: Cost{Bytes: 1}},
		"too large alone":                     {limits: roomy, resource: added, cost: Cost{Bytes: 101}, refusal: "an eighth"},
		"too large together":                  {limits: roomy, held: Cost{Bytes: 701}, resource: added, cost: Cost{Bytes: 100}, refusal: "other CRDs have 701"},
		"too costly alone":                    {limits: roomy, resource: added, cost: Cost{Rules: 101}, refusal: "a quarter"},
		"too costly together":                 {limits: roomy, held: Cost{Rules: 301}, resource: added, cost: Cost{Rules: 100}, refusal: "other CRDs have 301"},
		"over a lowered limit, and no larger": {limits: roomy, held: Cost{Bytes: 900, Rules: 900}, resource: first, cost: Cost{Bytes: 900, Rules: 899}},
		"a default under a costly pattern":    {limits: roomy, resource: added, cost: Cost{Defaults: objects.Defaults{Once: 10_001}, StepsPerByte: 100_000}, refusal: "the 10000 bytes"},
		"defaults in a list":                  {limits: roomy, resource: added, cost: Cost{Defaults: objects.Defaults{PerItem: 1025}}, refusal: "each item"},
	} {
		t.Run(name, func(t *testing.T) {
			err := test.limits.CheckCRD(tenant, &APIs{Kinds: []*Kind{{Resource: first, Cost: test.held}}}, test.resource, test.cost)
			if test.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, test.refusal)
			}
		})
	}
}
