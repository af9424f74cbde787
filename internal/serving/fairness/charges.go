package fairness

import (
	"context"
	"net/http"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Charge is the step that makes an authorized request its tenant's, counts it if it is a watch, and reads its body.
func (c *Controller) Charge(w http.ResponseWriter, req *http.Request, next request.Next) (err error) {
	ctx := req.Context()
	state, info := request.From(ctx), request.Info(ctx)
	state.Authorized.Store(&ctx)
	if info.Verb == "delete" {
		state.Budget.MarkDeletion()
	}
	switch {
	case !info.IsResourceRequest:
	case c.charge(state, request.Caller(ctx)) && state.IsLongRunning():
		err = state.Budget.OpenWatch(c.Authorizer.HasPlatformGrant(ctx, request.Caller(ctx), info.Verb, resourceOf(info), info.Name))
	case isWrite(info) && !state.IsLongRunning() && !request.IsForBackend(req):
		req, err = c.Bodies.withCheckedBody(req, info)
	}
	if err != nil {
		return err
	}
	return next(w, req)
}

// charge reports whether the request is held to every budget.
func (c *Controller) charge(state *request.State, caller user.Info) bool {
	s, r := state.Scope, state.Budget
	switch {
	case kinds.IsSelfReview(state.Resource.GroupResource()), state.IsCustomers:
		// These are open to everyone, or to any customer, so they prove nothing.
		return true
	case state.Pass != nil:
		r.Charge(c.guestPayer(state.Pass.Account()))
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

// Authorize makes the authorization of an exec, a log or a proxy take a turn, since upstream does not call Handle for those.
func (c *Controller) Authorize(next authorizer.Authorizer) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		state := request.From(ctx)
		if s := request.Scope(ctx); !state.Budget.IsCharged() && !auth.IsImpersonation(attrs.GetVerb()) {
			if payer, pays := c.likelyPayer(ctx, s, attrs.GetUser()); pays {
				state.Budget.Charge(payer)
				defer request.Work(ctx)()
			}
		}
		return next.Authorize(ctx, attrs)
	})
}

// PauseForBackend is the step that gives a request's turn back while a backend answers it, even with its discovery.
func (c *Controller) PauseForBackend(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if c.Resolver.Backend(apipath.Parse(req.URL.Path).GroupVersion()) != nil {
		defer request.Budget(req.Context()).Delegate(req.Context())()
	}
	return next(w, req)
}
