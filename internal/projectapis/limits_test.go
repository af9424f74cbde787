package projectapis

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
)

func TestCheckCRD(t *testing.T) {
	first, added := schema.GroupResource{Resource: "first"}, schema.GroupResource{Resource: "added"}
	for name, test := range map[string]struct {
		maxCRDs    string
		held, cost Cost
		resource   schema.GroupResource
		refusal    string
	}{
		"at every limit":                      {held: Cost{Bytes: 700, Rules: 300}, resource: added, cost: Cost{Bytes: 100, Rules: 100}},
		"one too many":                        {maxCRDs: "1", resource: added, refusal: "has 1 CRDs"},
		"a change to the last allowed":        {maxCRDs: "1", resource: first, cost: Cost{Bytes: 1}},
		"too large alone":                     {resource: added, cost: Cost{Bytes: 101}, refusal: "an eighth"},
		"too large together":                  {held: Cost{Bytes: 701}, resource: added, cost: Cost{Bytes: 100}, refusal: "other CRDs have 701"},
		"too costly alone":                    {resource: added, cost: Cost{Rules: 101}, refusal: "a quarter"},
		"too costly together":                 {held: Cost{Rules: 301}, resource: added, cost: Cost{Rules: 100}, refusal: "other CRDs have 301"},
		"over a lowered limit, and no larger": {held: Cost{Bytes: 900, Rules: 900}, resource: first, cost: Cost{Bytes: 900, Rules: 899}},
		"a default under a costly pattern":    {resource: added, cost: Cost{Defaults: Defaults{Once: 10_001}, StepsPerByte: 100_000}, refusal: "the 10000 bytes"},
		"defaults in a list":                  {resource: added, cost: Cost{Defaults: Defaults{PerItem: 1025}}, refusal: "each item"},
	} {
		t.Run(name, func(t *testing.T) {
			tenant := &tenants.Tenant{Defaults: limits.NewDefaults(), ObjectMeta: &metav1.ObjectMeta{Annotations: map[string]string{
				limits.CRDs.Annotation(): cmp.Or(test.maxCRDs, "10"), limits.CRDBytes.Annotation(): "800", limits.CRDRules.Annotation(): "400",
			}}}
			err := CheckCRD(tenant, &APIs{Kinds: []*Kind{{Resource: first, Cost: test.held}}}, test.resource, test.cost)
			if test.refusal == "" {
				assert.NoError(t, err)
			} else {
				assert.ErrorContains(t, err, test.refusal)
			}
		})
	}
}
