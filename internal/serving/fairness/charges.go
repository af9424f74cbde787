package fairness

import (
	"context"
	"net/http"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// WithCharges makes an authorized request its tenant's, counts it if it is a watch, and reads its body.
// It must sit inside the guard.
func (c *Controller) WithCharges(next http.Handler, longRunning apirequest.LongRunningRequestCheck, bodies BodyLimits) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		info := request.Info(ctx)
		state := request.From(ctx)
		state.Authorized.Store(&ctx)

		if info.Verb == "delete" {
			state.Budget.MarkDeletion()
		}
		var err error
		switch isLong := longRunning(req, info); {
		case !info.IsResourceRequest:
		case c.charge(req, info, state.Budget) && isLong:
			caller := request.Caller(ctx)
			err = state.Budget.OpenWatch(c.Authorizer.HasPlatformGrant(ctx, caller, info.Verb, resourceOf(info), info.Name))
		case isWrite(info) && !isLong && !c.goesToBackend(ctx, info):
			req, err = bodies.withCheckedBody(req, info)
		}
		if err != nil {
			apistatus.Write(w, err)
			return
		}
		next.ServeHTTP(w, req)
	})
}

func (c *Controller) goesToBackend(ctx context.Context, info *apirequest.RequestInfo) bool {
	return c.IsBackend(schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}) && !projectapis.Pinned(ctx).Owns(info.APIGroup)
}

// charge reports whether the request is held to every budget.
func (c *Controller) charge(req *http.Request, info *apirequest.RequestInfo, r *budget.Request) bool {
	s := request.Scope(req.Context())
	caller := request.Caller(req.Context())
	switch {
	case kinds.IsSelfReview(resourceOf(info)):
		// These are open to everyone, as discovery is, so they prove nothing.
		return true
	case s.Type == scope.Platform, s.IsAllProjects():
		r.Trust()
		return false
	case tenants.HasObject(s):
		c.noteMember(s, caller)
	}
	payer, pays := c.payerOf(s, caller, true)
	if pays {
		r.Charge(payer)
	}
	return pays
}

// Authorize is for the handler chain only. It ends a request that Handle has refused and passed on. It also makes the
// authorization of an exec, a log or a proxy take a turn, since upstream does not call Handle for those.
func (c *Controller) Authorize(next authorizer.Authorizer) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		state := request.From(ctx)
		if state.Refusal != nil {
			return authorizer.DecisionDeny, state.Refusal.Error(), nil
		}
		if s := request.Scope(ctx); !state.Budget.IsCharged() && !auth.IsImpersonation(attrs.GetVerb()) {
			if payer, pays := c.payerOf(s, attrs.GetUser(), c.isMember(s, attrs.GetUser())); pays {
				state.Budget.Charge(payer)
				defer request.Work(ctx)()
			}
		}
		return next.Authorize(ctx, attrs)
	})
}

// PauseForBackends gives a request's turn back while a backend answers it. It must sit just outside the proxy.
func PauseForBackends(next http.Handler, isBackend func(schema.GroupVersion) bool) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if isBackend(apipath.Parse(req.URL.Path).GroupVersion()) {
			defer request.Budget(req.Context()).Delegate(req.Context())()
		}
		next.ServeHTTP(w, req)
	})
}
