package policies

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	policygeneric "k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"

	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// What a compiled policy keeps in memory, about.
const (
	heapPerPolicy     = 128 << 10
	heapPerExpression = 16 << 10
	heapPerByte       = 60
)

// policyKind is the validating or the mutating policies, with their bindings and their compiled form.
type policyKind[P, B runtime.Object, E any] struct {
	policies func(context.Context, *run) ([]P, error)
	bindings func(context.Context, *run) ([]B, error)
	policy   func(P) policygeneric.PolicyAccessor
	binding  func(B) policygeneric.BindingAccessor
	compile  func(P) E
	// expressions counts those that compile would compile.
	expressions func(P) int
}

var validatingKind = policyKind[*validating.Policy, *validating.PolicyBinding, validating.Validator]{
	policies: lister[validating.Policy](kinds.ValidatingPolicies), policy: validating.NewValidatingAdmissionPolicyAccessor,
	bindings: lister[validating.PolicyBinding](kinds.ValidatingBindings), binding: validating.NewValidatingAdmissionPolicyBindingAccessor,
	compile: func(policy *validating.Policy) validating.Validator {
		return boundedValidator{Validator: compileValidating(policy)}
	},
	expressions: func(policy *validating.Policy) int {
		spec := &policy.Spec
		// A validation may also have an expression for its message.
		return len(spec.MatchConditions) + len(spec.Variables) + 2*len(spec.Validations) + len(spec.AuditAnnotations)
	},
}

var mutatingKind = policyKind[*mutating.Policy, *mutating.PolicyBinding, mutating.PolicyEvaluator]{
	policies: lister[mutating.Policy](kinds.MutatingPolicies), policy: mutating.NewMutatingAdmissionPolicyAccessor,
	bindings: lister[mutating.PolicyBinding](kinds.MutatingBindings), binding: mutating.NewMutatingAdmissionPolicyBindingAccessor,
	compile: func(policy *mutating.Policy) mutating.PolicyEvaluator { return bounded(compileMutating(policy)) },
	expressions: func(policy *mutating.Policy) int {
		return len(policy.Spec.MatchConditions) + len(policy.Spec.Variables) + len(policy.Spec.Mutations)
	},
}

func lister[T any, P interface {
	*T
	runtime.Object
	metav1.Object
}](resource schema.GroupResource) func(context.Context, *run) ([]P, error) {
	return func(ctx context.Context, r *run) ([]P, error) {
		return objects.ListShared[T, P](ctx, r.Source, keys.Location{IsOwn: true, Resource: resource, Segment: r.project.Name})
	}
}

// compiledPolicy is a key of the cache. A generation changes whenever a spec does.
type compiledPolicy struct {
	uid        types.UID
	generation int64
}

// hooksFor compiles only the policies that are bound, and that match the request.
// It fails if any policy cannot be read, since leaving that one out would let in what it refuses.
func (k policyKind[P, B, E]) hooksFor(ctx context.Context, r *run) (hooks []policygeneric.PolicyHook[P, B, E], _ error) {
	policies, policiesErr := k.policies(ctx, r)
	bindings, bindingsErr := k.bindings(ctx, r)
	if err := cmp.Or(policiesErr, bindingsErr); err != nil {
		return nil, err
	}
	for _, policy := range policies {
		accessor, hook := k.policy(policy), policygeneric.PolicyHook[P, B, E]{Policy: policy}
		for _, binding := range bindings {
			if k.binding(binding).GetPolicyName().Name == accessor.GetName() {
				hook.Bindings = append(hook.Bindings, binding)
			}
		}
		if len(hook.Bindings) == 0 {
			continue
		}
		request.Yield(ctx)
		// The dispatcher meets an error again, and treats it as the policy's failurePolicy says.
		if matches, _, _, err := policygeneric.NewPolicyMatcher(r.matcher).DefinitionMatches(r.attributes, r.interfaces, accessor); !matches && err == nil {
			continue
		}
		stored := any(policy).(storedPolicy)
		size := projectapis.Size{Kept: int64(heapPerPolicy + heapPerExpression*k.expressions(policy) + heapPerByte*stored.Size())}
		var err error
		hook.Evaluator, err = projectapis.Get(ctx, r.Cache, compiledPolicy{uid: stored.GetUID(), generation: stored.GetGeneration()},
			size, func() (E, error) { return k.compile(policy), nil })
		if err != nil {
			return nil, err
		}
		if kind := accessor.GetParamKind(); kind != nil {
			hook.ParamInformer, hook.ParamScope, hook.ConfigurationError = r.Parameters.informerFor(ctx, *kind)
		}
		hooks = append(hooks, hook)
	}
	return hooks, nil
}

type storedPolicy interface {
	metav1.Object
	Size() int
}
