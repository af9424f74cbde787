package policies

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/kubernetes/pkg/apis/admissionregistration"
	"k8s.io/utils/ptr"

	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
)

const (
	// maxRules bounds what one policy takes to compile, which is one step that cannot yield.
	maxRules = 500
	// resourcesPerRule is how many of the resources that a policy spells out count as one rule. Type checking looks each of them up.
	resourcesPerRule = 20
	// budgetShare is the part of upstream's CEL budget, about a second, that each evaluation gets.
	budgetShare = 10
	// maxPatchedBytes is the most that a request may send. Without it, each mutation could add as much again.
	maxPatchedBytes = 3 << 20
)

// CheckCost refuses a policy that would be costly to compile. It takes a policy or a binding as admission has it.
func CheckCost(object runtime.Object) error {
	rules := projectapis.Rules{Limit: maxRules}
	var failure error
	add := func(expressions ...string) {
		for _, expression := range expressions {
			// A computed pattern is bounded when it runs.
			if _, err := rules.AddExpression(expression); !errors.Is(err, projectapis.ErrComputedPattern) {
				failure = cmp.Or(failure, err)
			}
		}
	}
	addShared := func(matched *admissionregistration.MatchResources, conditions []admissionregistration.MatchCondition, variables []admissionregistration.Variable) {
		rules.Count += resourcesIn(matched) / resourcesPerRule
		for _, condition := range conditions {
			add(condition.Expression)
		}
		for _, variable := range variables {
			add(variable.Expression)
		}
	}
	switch policy := object.(type) {
	case *admissionregistration.ValidatingAdmissionPolicy:
		addShared(policy.Spec.MatchConstraints, policy.Spec.MatchConditions, policy.Spec.Variables)
		for _, validation := range policy.Spec.Validations {
			add(validation.Expression, validation.MessageExpression)
		}
		for _, annotation := range policy.Spec.AuditAnnotations {
			add(annotation.ValueExpression)
		}
	case *admissionregistration.MutatingAdmissionPolicy:
		addShared(policy.Spec.MatchConstraints, policy.Spec.MatchConditions, policy.Spec.Variables)
		for _, mutation := range policy.Spec.Mutations {
			add(ptr.Deref(mutation.JSONPatch, admissionregistration.JSONPatch{}).Expression,
				ptr.Deref(mutation.ApplyConfiguration, admissionregistration.ApplyConfiguration{}).Expression)
		}
	}
	if rules.Count > maxRules {
		return fmt.Errorf("it has %d rules (one for each 100 bytes of an expression, 100 instructions of a pattern, and %d resources that it names), "+
			"and the limit for one policy is %d", rules.Count, resourcesPerRule, maxRules)
	}
	return failure
}

func resourcesIn(matched *admissionregistration.MatchResources) (count int64) {
	if matched == nil {
		return 0
	}
	for _, named := range matched.ResourceRules {
		rule := named.RuleWithOperations.Rule
		count += int64(len(rule.APIGroups)) * int64(len(rule.APIVersions)) * int64(len(rule.Resources))
	}
	return count
}

// takeTurn comes before each evaluation. CEL itself notices the time limit only inside a loop.
func takeTurn(ctx context.Context) error {
	request.Yield(ctx)
	if ctx.Err() != nil {
		return fmt.Errorf("the project's policies have taken more than their %s", timeLimit)
	}
	return nil
}

type boundedValidator struct{ validating.Validator }

func (b boundedValidator) Validate(
	ctx context.Context, matched schema.GroupVersionResource, attributes *admission.VersionedAttributes, parameter runtime.Object,
	namespace *corev1.Namespace, costBudget int64, asked authorizer.UnconditionalAuthorizer,
) validating.ValidateResult {
	if err := takeTurn(ctx); err != nil {
		return validating.ValidateResult{Decisions: []validating.PolicyDecision{{Action: validating.ActionDeny, Evaluation: validating.EvalError, Message: err.Error()}}}
	}
	return b.Validator.Validate(ctx, matched, attributes, parameter, namespace, costBudget/budgetShare, asked)
}

func bounded(policy mutating.PolicyEvaluator) mutating.PolicyEvaluator {
	if policy.Matcher != nil {
		policy.Matcher = boundedMatcher{Matcher: policy.Matcher}
	}
	for i, patcher := range policy.Mutators {
		policy.Mutators[i] = boundedPatcher{Patcher: patcher}
	}
	return policy
}

type boundedMatcher struct{ matchconditions.Matcher }

func (b boundedMatcher) Match(
	ctx context.Context, attributes *admission.VersionedAttributes, parameter runtime.Object, asked authorizer.UnconditionalAuthorizer,
) matchconditions.MatchResult {
	if err := takeTurn(ctx); err != nil {
		return matchconditions.MatchResult{Error: err}
	}
	return b.Matcher.Match(ctx, attributes, parameter, asked)
}

type boundedPatcher struct{ patch.Patcher }

func (b boundedPatcher) Patch(ctx context.Context, request patch.Request, costBudget int64) (runtime.Object, error) {
	if err := takeTurn(ctx); err != nil {
		return nil, err
	}
	patched, err := b.Patcher.Patch(ctx, request, costBudget/budgetShare)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(patched)
	if err != nil {
		return nil, err
	}
	if len(encoded) > maxPatchedBytes {
		return nil, fmt.Errorf("the mutated object has %d bytes, and the limit is %d", len(encoded), maxPatchedBytes)
	}
	// Upstream adds the schema's defaults next.
	if kind := projectapis.OfRequest(ctx).Kind(request.MatchedResource.GroupResource()); kind != nil {
		return patched, kind.Cost.Defaults.Check(encoded)
	}
	return patched, nil
}
