package server

import (
	"net/http"

	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	genericapiserver "k8s.io/apiserver/pkg/server"

	"github.com/tenantplane/tenantplane/internal/admission"
	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/controllers/garbage"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/history/restore"
	"github.com/tenantplane/tenantplane/internal/kube/stack"
	"github.com/tenantplane/tenantplane/internal/providers/flat"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/serving/fairness"
	"github.com/tenantplane/tenantplane/internal/serving/gate"
	"github.com/tenantplane/tenantplane/internal/serving/lifetime"
	"github.com/tenantplane/tenantplane/internal/serving/paging"
	"github.com/tenantplane/tenantplane/internal/serving/tables"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/pkg/server/filters"
)

type buildChain = func(http.Handler, *genericapiserver.Config) http.Handler

// steps lists what a request meets, in order. TestTheOrderOfSteps says why each comes where it does.
func (a *assembly) steps(upstream func(http.Handler) http.Handler) []request.Step {
	backendWrites := admission.BackendWrites{Namespaces: a.namespaces, CheckSuspended: a.suspensions.CheckWrite, Client: a.metadata}
	return []request.Step{
		{Name: "hand over", Wrap: request.HandOverWatches},
		{Name: "stack", Serve: growStack},
		{Name: "connections", Serve: a.connections.Serve},
		{Name: "flat route", Serve: a.flat.Route},
		{Name: "scope", Wrap: filters.WithScope},
		{Name: "state", Serve: a.sources().Serve},
		{Name: "gate", Serve: a.gate.Serve},
		{Name: "answer", Serve: a.fairness.Answer},
		{Name: "no audit", When: a.hasNoAuditLog, Serve: skipAuditNotes},
		{Name: "flat answer", When: flat.IsVisit, Serve: flat.TranslateAnswer},
		{Name: "upstream", Wrap: upstream},
		{Name: "flat discovery", When: flat.IsVisit, Serve: a.flat.ServeDiscovery},
		{Name: "empty kind's charge", When: flat.IsForEmptyKind, Serve: a.fairness.Charge},
		{Name: "empty kind", When: flat.IsForEmptyKind, Serve: a.flat.ServeEmpty},
		{Name: "strangers", Serve: a.strangers.Serve},
		{Name: "meter", Serve: a.history.Meter},
		{Name: "activity", Serve: a.history.Serve},
		{Name: "guard", Serve: a.guard.Serve},
		{Name: "same tenant", Serve: lifetime.Steps{Source: a.source}.Check},
		{Name: "charge", Serve: a.fairness.Charge},
		{Name: "use", Serve: a.tenancy.NoteUse},
		{Name: "flat write", When: flat.IsVisit, Serve: a.flat.TranslateWrite},
		{Name: "keep watch", When: request.MayBeWatch, Serve: a.keepOrCountWatch},
		{Name: "streams", Serve: a.streams.Serve},
		{Name: "paging", Serve: paging.Serve},
		{Name: "project APIs", Serve: a.router.Serve},
		{Name: "discovery filter", Wrap: a.filterDiscovery},
		{Name: "issuer", When: a.namesOwnKeys, Serve: auth.PointAtProjectsKeys},
		{Name: "typed plans", Serve: customers.CheckTypedPlans},
		{Name: "shipped CRDs", Serve: admission.ForceShippedCRDs},
		{Name: "project column", When: func(req *http.Request) bool { return !flat.IsVisit(req) }, Serve: tables.AddProjectColumn},
		{Name: "plan column", Serve: tables.Plans{Directory: a.directory}.AddColumn},
		{Name: "backend's tenant", When: request.IsForBackend, Serve: lifetime.Steps{Source: a.source}.Confirm},
		{Name: "backend protection", When: request.IsForBackend, Serve: a.protection.Serve},
		{Name: "backend writes", When: request.IsForBackend, Serve: backendWrites.Serve},
		{Name: "backend read cache", When: a.mayBeCached, Serve: a.readCache.Serve},
		{Name: "backend sweeps", When: request.IsForBackend, Serve: garbage.Sweeps{Source: a.source}.Serve},
		{Name: "backend failures", Serve: a.backends.ExplainFailures},
		{Name: "backend pause", Serve: a.fairness.PauseForBackend},
	}
}

func (a *assembly) sources() request.Sources {
	return request.Sources{FindTenant: a.directory.ForRequest, Resolver: a.resolver}
}

// handlerChain puts upstream's chain among the steps, and never copies it. That authenticates, queues and authorizes with parts of ours.
func (a *assembly) handlerChain(stock buildChain) buildChain {
	return func(handler http.Handler, original *genericapiserver.Config) http.Handler {
		config := *original
		a.fairness = a.newFairness(&config)
		// Only by now does the authenticator know the server's own token.
		a.streams.Authenticator, a.gate.Identify = restore.Authenticator(config.Authentication.Authenticator), config.Authentication.Authenticator
		a.gate.ServersToken = config.LoopbackClientConfig.BearerToken
		signIn := gate.Authenticator(a.authorizer.TiedToURL(a.streams))
		config.Authentication.Authenticator = withGrownStack(fairness.Authenticator(a.connections.Authenticator(signIn, a.holderOf)), config.LongRunningFunc)
		config.FlowControl = a.fairness
		config.Authorization.Authorizer = a.fairness.Authorize(a.history.NoteRefusals(authorizer.AuthorizerFunc(a.guard.ForRequests)))
		return request.Chain(handler, a.steps(func(next http.Handler) http.Handler { return stock(next, &config) })...)
	}
}

// filterDiscovery has work even with its gate off, once a provider offers a group.
func (a *assembly) filterDiscovery(next http.Handler) http.Handler {
	everything := func() discovery.View { return a.policy.Resolver().View(scope.ForPlatform(), nil) }
	return filters.DiscoveryContextFilter(next, flat.OpenAPI{DiscoverySource: a.strangers, Cluster: a.flat, Everything: everything})
}

// namesOwnKeys is false if the operator has published the keys elsewhere.
func (a *assembly) namesOwnKeys(req *http.Request) bool {
	return auth.IsForIssuerInProject(req) && a.completed.Authentication.ServiceAccounts.JWKSURI == ""
}

func (a *assembly) mayBeCached(req *http.Request) bool {
	return a.readCache != nil && request.IsForBackend(req)
}

func (a *assembly) hasNoAuditLog(*http.Request) bool { return a.generic.AuditBackend == nil }

// skipAuditNotes stops upstream gathering annotations for a policy that will never be asked. Each open watch would keep them.
func skipAuditNotes(w http.ResponseWriter, req *http.Request, next request.Next) error {
	// It fails only for a request within another, which has done the same.
	_ = audit.AuditContextFrom(req.Context()).Init(audit.RequestAuditConfig{Level: auditinternal.LevelNone}, nil)
	return next(w, req)
}

// holderOf counts a service account's connections as its organization's, which can make any number of accounts.
func (a *assembly) holderOf(caller user.Info) string {
	if project, ok := auth.HomeProject(caller); ok {
		return scope.ForOrganization(a.directory.OrganizationIn(project)).String()
	}
	return scope.ForUser(caller.GetName()).String()
}

func (a *assembly) newFairness(config *genericapiserver.Config) *fairness.Controller {
	seats := config.FlowControl
	if seats == nil {
		seats = fairness.PlainSeats(config.MaxRequestsInFlight, config.MaxMutatingRequestsInFlight)
	}
	options := fairness.Options{
		OrganizationFactor: a.options.organizationFactor, StallTimeout: a.options.stallTimeout,
		Bodies: fairness.BodyLimits{RequestBytes: config.MaxRequestBodyBytes, StoredBytes: maxOutsideValue},
	}
	if a.embedded != nil {
		options.Bodies.StoredBytes = maxEmbeddedValue
	}
	if !a.options.given.Changed(limits.WriteRate.Flag) {
		options.WriteRate = a.room.WriteRate
	}
	return fairness.New(seats, options, fairness.Dependencies{
		Book: a.budgets, Directory: a.directory, Resolver: a.resolver, Usage: a.usage, Watchers: a.streams.Count,
		Authorizer: a.authorizer, Stopping: a.stopping,
	})
}

// growStack is for the goroutine that the HTTP server starts, in which upstream then starts another.
func growStack(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if !request.MayBeWatch(req) {
		stack.Grow()
	}
	return next(w, req)
}

// withGrownStack uses authentication as the first of our steps in a request's own goroutine.
// A watch is left alone, since it would keep the larger stack.
func withGrownStack(next authenticator.Request, longRunning apirequest.LongRunningRequestCheck) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		if !longRunning(req, request.Info(req.Context())) {
			stack.Grow()
		}
		return next.AuthenticateRequest(req)
	})
}
