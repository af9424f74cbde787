// Package policies runs the CEL admission policies that a project has written for itself.
//
// Upstream's plugins follow their policies with informers, which an idle project must not cost. Their dispatchers
// take the policies as an argument, so each request makes one, and gives it its project's policies from the mirror.
package policies

import (
	"context"
	"errors"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/admission"
	policygeneric "k8s.io/apiserver/pkg/admission/plugin/policy/generic"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/admission/lanes"
	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// BypassVerb, in a platform grant, exempts its holder's writes of a resource from every project's policies.
	BypassVerb = "bypass"
	// timeLimit is for all of a project's mutating policies, and again for its validating ones.
	timeLimit = 5 * time.Second
)

// Plugin needs all of its fields.
type Plugin struct {
	Index      *projectapis.Index
	Cache      *projectapis.Cache
	Source     objects.Source
	Authorizer *auth.Authorizer
	Namespace  lanes.GetNamespace
	Converters *Converters
	Parameters Parameters
	// BeforeRun is called whenever upstream may label a metric with the name of a project's policy.
	BeforeRun func()
}

// Handles takes every operation.
func (*Plugin) Handles(admission.Operation) bool { return true }

// Admit runs the project's MutatingAdmissionPolicies.
func (p *Plugin) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	if a.GetOperation() != admission.Create && a.GetOperation() != admission.Update {
		return nil
	}
	return p.run(ctx, a, o, func(ctx context.Context, r *run) error {
		hooks, err := mutatingKind.hooksFor(ctx, r)
		if err != nil || len(hooks) == 0 {
			return err
		}
		dispatcher := mutating.NewDispatcher(r.authorizer, r.matcher, r.Converters.forRequest(ctx))
		if err := dispatcher.Dispatch(ctx, r.attributes, o, hooks); err != nil || !r.attributes.reinvocation.ShouldReinvoke() {
			return err
		}
		r.attributes.reinvocation.SetIsReinvoke()
		return dispatcher.Dispatch(ctx, r.attributes, o, hooks)
	})
}

// Validate runs its ValidatingAdmissionPolicies.
func (p *Plugin) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return p.run(ctx, a, o, func(ctx context.Context, r *run) error {
		hooks, err := validatingKind.hooksFor(ctx, r)
		if err != nil || len(hooks) == 0 {
			return err
		}
		return validating.NewDispatcher(r.authorizer, policygeneric.NewPolicyMatcher(r.matcher)).Dispatch(ctx, r.attributes, o, hooks)
	})
}

// run is one phase of one request.
type run struct {
	*Plugin
	project    scope.Scope
	attributes apart
	interfaces admission.ObjectInterfaces
	matcher    *matching.Matcher
	authorizer authorizer.Authorizer
}

func (p *Plugin) run(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces, dispatch func(context.Context, *run) error) error {
	project := request.Scope(ctx)
	if !p.Index.HasPolicies(project) || p.isExempt(ctx, a) {
		return nil
	}
	p.BeforeRun()
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	return dispatch(ctx, &run{
		Plugin: p, project: project, attributes: keptApart(a), interfaces: o,
		matcher: lanes.NewMatcher(ctx, p.Namespace), authorizer: p.authorizerIn(ctx, project),
	})
}

// isExempt keeps a project's policies from blocking their own removal or the server's clean-up, and from writing what only the platform may.
func (p *Plugin) isExempt(ctx context.Context, a admission.Attributes) bool {
	resource, caller := a.GetResource().GroupResource(), a.GetUserInfo()
	if tenants.IsServer(caller) || kinds.IsAdmissionPolicy(resource) || kinds.ClassOf(resource) == kinds.Unstored {
		return true
	}
	return request.From(ctx).Resource.GuardsStatus && p.Authorizer.IsPlatformGranted(ctx, request.Attributes(ctx)) ||
		p.Authorizer.HasPlatformGrant(ctx, caller, BypassVerb, resource, a.GetName())
}

// authorizerIn answers CEL's questions, which carry no context, about the project alone. A reason could name the platform's bindings.
func (p *Plugin) authorizerIn(ctx context.Context, project scope.Scope) authorizer.Authorizer {
	inProject := authorizer.AuthorizerFunc(func(_ context.Context, asked authorizer.Attributes) (authorizer.Decision, string, error) {
		decision, _, err := p.Authorizer.Authorize(ctx, asked)
		if err != nil {
			return decision, "", errors.New("the authorizer failed")
		}
		return decision, "", nil
	})
	return lanes.WithProjectsAccounts(inProject, func() (scope.Scope, bool) { return project, true })
}

// apart has state and audit annotations of its own. Upstream keys both by the names of policies, which a project could take from the platform's.
type apart struct {
	admission.Attributes
	reinvocation admission.ReinvocationContext
}

func keptApart(a admission.Attributes) apart {
	// Only a new record has a new reinvocation context.
	blank := admission.NewAttributesRecord(nil, nil, a.GetKind(), "", "", a.GetResource(), "", a.GetOperation(), nil, false, nil)
	return apart{Attributes: a, reinvocation: blank.GetReinvocationContext()}
}

func (a apart) GetReinvocationContext() admission.ReinvocationContext { return a.reinvocation }

func (a apart) AddAnnotation(key, value string) error {
	return a.AddAnnotationWithLevel(key, value, auditinternal.LevelMetadata)
}

// AddAnnotationWithLevel drops a key that has become too long. Upstream would log that for each request.
func (a apart) AddAnnotationWithLevel(key, value string, level auditinternal.Level) error {
	policy, name, _ := strings.Cut(key, "/")
	_ = a.Attributes.AddAnnotationWithLevel(policy+".project.tenantplane.io/"+name, value, level)
	return nil
}
