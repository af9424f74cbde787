package policies

import (
	"sync"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	plugincel "k8s.io/apiserver/pkg/admission/plugin/cel"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating/patch"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	"k8s.io/apiserver/pkg/admission/plugin/webhook/matchconditions"
	"k8s.io/apiserver/pkg/cel/environment"
)

// Upstream keeps its two compilers of whole policies private. These put together the same public parts.

var baseEnvironment = sync.OnceValue(func() *environment.EnvSet {
	return environment.MustBaseEnvSet(environment.DefaultCompatibilityVersion())
})

// compiler compiles one policy's expressions, which all see its variables.
type compiler struct {
	*plugincel.CompositedCompiler
	declared plugincel.OptionalVariableDeclarations
}

func newCompiler(base *environment.EnvSet, parameters *admissionv1.ParamKind, variables []admissionv1.Variable) (compiler, error) {
	composited, err := plugincel.NewCompositedCompiler(base)
	if err != nil {
		return compiler{}, err
	}
	c := compiler{CompositedCompiler: composited, declared: plugincel.OptionalVariableDeclarations{HasParams: parameters != nil, HasAuthorizer: true}}
	for _, variable := range variables {
		c.CompileAndStoreVariable(&validating.Variable{Name: variable.Name, Expression: variable.Expression}, c.declared, environment.StoredExpressions)
	}
	return c, nil
}

func (c compiler) conditions(expressions []plugincel.ExpressionAccessor) plugincel.ConditionEvaluator {
	return c.CompileCondition(expressions, c.declared, environment.StoredExpressions)
}

// matcher returns nil for a policy with no conditions.
func (c compiler) matcher(conditions []admissionv1.MatchCondition, onFailure *admissionv1.FailurePolicyType, name string) matchconditions.Matcher {
	if len(conditions) == 0 {
		return nil
	}
	var expressions []plugincel.ExpressionAccessor
	for _, condition := range conditions {
		expressions = append(expressions, new(matchconditions.MatchCondition(condition)))
	}
	return matchconditions.NewMatcher(c.conditions(expressions), onFailure, "policy", "validate", name)
}

// anyProjectsPolicy stands for the name of a project's policy in metrics, which take no tenant's text.
const anyProjectsPolicy = "project.tenantplane.io"

func compileValidating(policy *validating.Policy) validating.Validator {
	spec := policy.Spec
	c, err := newCompiler(projectsEnvironment(), spec.ParamKind, spec.Variables)
	if err != nil {
		return validating.NewValidator(nil, nil, nil, nil, spec.FailurePolicy, err)
	}
	var checks, annotations []plugincel.ExpressionAccessor
	// Each message has the place of its check.
	messages := make([]plugincel.ExpressionAccessor, len(spec.Validations))
	for i, v := range spec.Validations {
		checks = append(checks, &validating.ValidationCondition{Expression: v.Expression, Message: v.Message, Reason: v.Reason})
		if v.MessageExpression != "" {
			messages[i] = &validating.MessageExpressionCondition{MessageExpression: v.MessageExpression}
		}
	}
	for _, annotation := range spec.AuditAnnotations {
		annotations = append(annotations, &validating.AuditAnnotationCondition{Key: annotation.Key, ValueExpression: annotation.ValueExpression})
	}
	forMessages := c
	forMessages.declared.HasAuthorizer = false
	return validating.NewValidator(c.conditions(checks), c.matcher(spec.MatchConditions, spec.FailurePolicy, anyProjectsPolicy),
		c.conditions(annotations), forMessages.conditions(messages), spec.FailurePolicy, nil)
}

func compileMutating(policy *mutating.Policy) mutating.PolicyEvaluator {
	return compileMutatingAs(projectsEnvironment(), policy, anyProjectsPolicy)
}

func compilePlatformsMutating(policy *mutating.Policy) mutating.PolicyEvaluator {
	return compileMutatingAs(baseEnvironment(), policy, policy.Name)
}

func compileMutatingAs(base *environment.EnvSet, policy *mutating.Policy, nameInMetrics string) mutating.PolicyEvaluator {
	spec := policy.Spec
	c, err := newCompiler(base, spec.ParamKind, spec.Variables)
	if err != nil {
		return mutating.PolicyEvaluator{Error: err}
	}
	compiled := mutating.PolicyEvaluator{CompositedCompiler: c.CompositedCompiler, Matcher: c.matcher(spec.MatchConditions, spec.FailurePolicy, nameInMetrics)}
	c.declared.HasPatchTypes = true
	for _, mutation := range spec.Mutations {
		switch {
		case mutation.PatchType == admissionv1.PatchTypeJSONPatch && mutation.JSONPatch != nil:
			expression := &patch.JSONPatchCondition{Expression: mutation.JSONPatch.Expression}
			compiled.Mutators = append(compiled.Mutators, patch.NewJSONPatcher(c.CompileMutatingEvaluator(expression, c.declared, environment.StoredExpressions)))
		case mutation.PatchType == admissionv1.PatchTypeApplyConfiguration && mutation.ApplyConfiguration != nil:
			expression := &patch.ApplyConfigurationCondition{Expression: mutation.ApplyConfiguration.Expression}
			compiled.Mutators = append(compiled.Mutators, patch.NewApplyConfigurationPatcher(c.CompileMutatingEvaluator(expression, c.declared, environment.StoredExpressions)))
		}
	}
	return compiled
}
