package server

import (
	"net/http"
	"strings"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	genericapiserver "k8s.io/apiserver/pkg/server"

	"github.com/tenantplane/tenantplane/featuregates"
	"github.com/tenantplane/tenantplane/internal/admission"
	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/controllers/garbage"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/kube/stack"
	"github.com/tenantplane/tenantplane/internal/limits"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/serving/fairness"
	"github.com/tenantplane/tenantplane/internal/serving/gate"
	"github.com/tenantplane/tenantplane/internal/serving/guard"
	"github.com/tenantplane/tenantplane/internal/serving/lifetime"
	"github.com/tenantplane/tenantplane/internal/serving/paging"
	"github.com/tenantplane/tenantplane/internal/serving/tables"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/pkg/server/filters"
)

type buildChain = func(http.Handler, *genericapiserver.Config) http.Handler

// handlerChain wraps upstream's chain, and never copies it. It reads from the inside out.
func (a *assembly) handlerChain(stock buildChain) buildChain {
	return func(handler http.Handler, original *genericapiserver.Config) http.Handler {
		config := *original

		fair := a.newFairness(&config)
		config.FlowControl = fair

		handler = admission.WithShippedCRDsForced(handler)
		handler = tables.WithProjectColumn(handler)
		handler = fairness.PauseForBackends(handler, a.backends.Serves)
		handler = garbage.WithSweeps(handler, a.source, a.backends)
		handler = backends.WithStatusErrors(handler, a.backends)
		if a.readCache != nil {
			handler = a.readCache.Wrap(handler)
		}
		handler = admission.BackendWrites{
			Namespaces: a.namespaces, Catalog: a.catalog, IsBackend: a.backends.Serves, CheckSuspended: a.suspensions.CheckWrite, Client: a.metadata,
		}.Wrap(handler)
		handler = a.protection.WrapBackends(handler)
		handler = customers.WithPlanChecks(handler)
		if config.FeatureGate.Enabled(featuregates.DiscoveryContextFilter) {
			var enforceWith *auth.Authorizer
			if a.truth.Enforced != nil {
				enforceWith = a.authorizer
			}
			handler = filters.DiscoveryContextFilter(handler, a.strangers)
			handler = guard.WithHiddenResources(handler, a.policy.ViewOf, a.catalog, enforceWith)
		}
		handler = a.router.Wrap(handler)
		handler = paging.Wrap(handler)
		access := guard.Access{Authenticator: config.Authentication.Authenticator, Authorizer: a.authorizer, LongRunning: config.LongRunningFunc}
		handler = access.Follow(handler)
		handler = a.streams.Track(handler, config.LongRunningFunc)
		handler = fair.WithCharges(handler, config.LongRunningFunc, a.bodyLimits(&config))
		handler = lifetime.WithSameTenant(handler, a.source, a.backends.Serves)
		handler = guard.WithGuard(handler, a.backends.Serves)
		handler = a.strangers.Wrap(handler)

		signIn := gate.Authenticator(auth.TiedToURL(access, a.directory))
		config.Authentication.Authenticator = withGrownStack(a.connections.Authenticator(signIn, a.holderOf), config.LongRunningFunc)
		config.Authorization.Authorizer = fair.Authorize(a.truth.ForRequests())
		handler = stock(handler, &config)

		handler = fair.WithAnswers(handler)
		handler = request.Chain(handler, request.Step{Name: "state", Serve: request.Sources{FindTenant: a.directory.ForRequest, Resolver: a.resolver}.Serve})
		handler = a.gate.Wrap(handler, config.LoopbackClientConfig.BearerToken, access.Authenticator)
		return withGrownOuterStack(a.connections.Wrap(filters.WithScope(handler)))
	}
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
	options := fairness.Options{OrganizationFactor: a.options.organizationFactor, StallTimeout: a.options.stallTimeout}
	if !a.options.given.Changed(limits.WriteRate.Flag) {
		options.WriteRate = a.room.WriteRate
	}
	return fairness.New(seats, options, fairness.Dependencies{
		Book: a.budgets, Directory: a.directory, Catalog: a.catalog, Usage: a.usage, Watchers: a.streams.Count,
		IsBackend: a.backends.Serves, Authorizer: a.authorizer, Stopping: a.stopping,
	})
}

func (a *assembly) bodyLimits(config *genericapiserver.Config) fairness.BodyLimits {
	limits := fairness.BodyLimits{RequestBytes: config.MaxRequestBodyBytes, StoredBytes: maxOutsideValue}
	if a.embedded != nil {
		limits.StoredBytes = maxEmbeddedValue
	}
	return limits
}

// withGrownOuterStack is for the goroutine that the HTTP server starts, in which upstream then starts another.
func withGrownOuterStack(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if !strings.Contains(req.URL.RawQuery, "watch") {
			stack.Grow()
		}
		next.ServeHTTP(w, req)
	})
}

// withGrownStack uses authentication as the first of our steps in a request's own goroutine.
// A watch is left alone, since it would keep the larger stack.
func withGrownStack(next authenticator.Request, longRunning apirequest.LongRunningRequestCheck) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		if info, ok := apirequest.RequestInfoFrom(req.Context()); ok && !longRunning(req, info) {
			stack.Grow()
		}
		return next.AuthenticateRequest(req)
	})
}
