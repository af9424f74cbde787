package projectapis

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
)

const (
	// One CRD may take these parts of its project's limits. Upstream compiles it in one step, which cannot yield.
	bytesShare, rulesShare = 8, 4

	maxDefaultsOnce, maxDefaultsPerItem = 256 << 10, 1 << 10
	// maxValidationSteps is a few seconds, for the worst object under the worst schema.
	maxValidationSteps = 1_000_000_000
)

// MaxRulesIn returns a number of rules above which CheckCRD refuses a CRD.
func MaxRulesIn(tenant *tenants.Tenant, apis *APIs, resource schema.GroupResource) int64 {
	limit := tenant.Limit(limits.CRDRules).Value / rulesShare
	if kind := apis.Kind(resource); kind != nil {
		return max(limit, kind.Cost.Rules)
	}
	return limit
}

// CheckCRD refuses a CRD that would take its project past a limit. One that grows in no way always passes.
func CheckCRD(tenant *tenants.Tenant, apis *APIs, resource schema.GroupResource, cost Cost) error {
	var before, others Cost
	for _, kind := range apis.Kinds {
		if kind.Resource == resource {
			before = kind.Cost
		} else {
			others.Bytes, others.Rules = others.Bytes+kind.Cost.Bytes, others.Rules+kind.Cost.Rules
		}
	}
	count, size, rules := tenant.Limit(limits.CRDs), tenant.Limit(limits.CRDBytes), tenant.Limit(limits.CRDRules)
	const rulesAre = "rules (CEL expressions, fields, patterns and versions)"
	switch isLarger, isCostlier := cost.Bytes > before.Bytes, cost.Rules > before.Rules; {
	case apis.Kind(resource) == nil && int64(len(apis.Kinds)) >= count.Value:
		return fmt.Errorf("the project has %d CRDs, and its limit is %d (%s)", len(apis.Kinds), count.Value, count.Source())
	case isLarger && cost.Bytes > size.Value/bytesShare:
		return fmt.Errorf("it has %d bytes, and the limit for one CRD is %d, an eighth of the project's (%s)", cost.Bytes, size.Value/bytesShare, size.Source())
	case isLarger && others.Bytes+cost.Bytes > size.Value:
		return fmt.Errorf("it has %d bytes, the project's other CRDs have %d, and the limit is %d (%s)", cost.Bytes, others.Bytes, size.Value, size.Source())
	case isCostlier && cost.Rules > rules.Value/rulesShare:
		return fmt.Errorf("it has %d %s, and the limit for one CRD is %d, a quarter of the project's (%s)", cost.Rules, rulesAre, rules.Value/rulesShare, rules.Source())
	case isCostlier && others.Rules+cost.Rules > rules.Value:
		return fmt.Errorf("it has %d %s, the project's other CRDs have %d, and the limit is %d (%s)", cost.Rules, rulesAre, others.Rules, rules.Value, rules.Source())
	case cost.Defaults.PerItem > maxDefaultsPerItem:
		return fmt.Errorf("its defaults could add %d bytes to each item of a list or a map, and the limit is %d", cost.Defaults.PerItem, maxDefaultsPerItem)
	case cost.Defaults.Once > maxDefaultsOnce:
		return fmt.Errorf("its defaults could add %d bytes to each object, and the limit is %d", cost.Defaults.Once, maxDefaultsOnce)
	case max(cost.Defaults.Once, cost.Defaults.PerItem) > cost.MaxObjectBytes():
		return fmt.Errorf("its defaults are larger than the %d bytes that its patterns, enums and alternatives allow an object", cost.MaxObjectBytes())
	default:
		return nil
	}
}

// CheckPolicyCount refuses a new policy or binding, given how many of its kind the project holds.
func CheckPolicyCount(tenant *tenants.Tenant, resource schema.GroupResource, held int64) error {
	limit := tenant.Limit(limits.AdmissionPolicies)
	if resource == kinds.ValidatingBindings || resource == kinds.MutatingBindings {
		limit.Value *= 2
	}
	if held >= limit.Value {
		return fmt.Errorf("the project has %d %s, and its limit is %d (%s)", held, resource.Resource, limit.Value, limit.Source())
	}
	return nil
}

// MaxObjectBytes is the largest object that the kind's schema can validate in a bounded time.
func (c Cost) MaxObjectBytes() int64 { return maxValidationSteps / max(1, c.StepsPerByte) }
