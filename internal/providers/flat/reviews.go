package flat

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Reviews answers an access review in the project of the namespace that it asks about, which only its body names.
type Reviews struct {
	Cluster *Cluster
	// Open gives a context the state of a request to its scope.
	Open       func(context.Context) context.Context
	Authorizer authorizer.AuthorizerFunc
	Rules      authorizer.RuleResolver
}

// Authorize leaves alone the questions that upstream asks in the course of other requests.
func (r Reviews) Authorize(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
	v := visitOf(ctx)
	asked, isRecord := attrs.(authorizer.AttributesRecord)
	if v == nil || !isRecord || !asked.ResourceRequest || v.resource != kinds.SelfSubjectAccessReviews && v.resource != kinds.SubjectAccessReviews {
		return r.Authorizer(ctx, attrs)
	}
	there, to, err := r.moveTo(ctx, v, question{
		GroupVersionResource: schema.GroupVersionResource{Group: asked.APIGroup, Version: asked.APIVersion, Resource: asked.Resource},
		verb:                 asked.Verb, namespace: asked.Namespace, name: asked.Name,
	})
	if err != nil {
		return authorizer.DecisionNoOpinion, "", err
	}
	if v.resource == kinds.SubjectAccessReviews && !r.mayAskAboutOthers(there, v, to) {
		return authorizer.DecisionNoOpinion, "the provider may not ask about others there", nil
	}
	asked.Namespace = to.namespace
	if to.resource == kinds.Namespaces && to.flat != "" {
		asked.Name = to.namespace
	}
	if to.empty != nil && visitBy(there, asked.User) != nil {
		// The rest of the server would say that there is no such kind.
		if pass, reason := r.Cluster.Admit(there, to.in, asked, true); pass != nil {
			return authorizer.DecisionAllow, reason, nil
		}
	}
	return r.Authorizer(there, asked)
}

func (r Reviews) mayAskAboutOthers(there context.Context, v *visit, to target) bool {
	return to.in.IsProject() && r.Cluster.AdmitWithHome(there, v.provider.Provider, to.in, request.Attributes(there), true) != nil
}

// RulesFor answers `kubectl auth can-i --list`.
func (r Reviews) RulesFor(
	ctx context.Context, u user.Info, namespace string,
) ([]authorizer.ResourceRuleInfo, []authorizer.NonResourceRuleInfo, bool, error) {
	v := visitOf(ctx)
	if v == nil {
		return r.Rules.RulesFor(ctx, u, namespace)
	}
	there, to, err := r.moveTo(ctx, v, question{GroupVersionResource: kinds.Namespaces.WithVersion("v1"), verb: "get", name: namespace})
	if err != nil {
		return nil, nil, true, err
	}
	return r.Rules.RulesFor(there, u, to.namespace)
}

// moveTo returns the context that the request in question would have.
func (r Reviews) moveTo(ctx context.Context, v *visit, asked question) (context.Context, target, error) {
	resume := request.Pause(ctx)
	to, err := r.Cluster.targetOf(ctx, v.provider, asked)
	resume()
	if err != nil {
		return ctx, to, err
	}
	return r.Open(withVisit(scope.WithScope(ctx, to.in), &visit{provider: v.provider, target: to})), to, nil
}
