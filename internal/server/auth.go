package server

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/server/egressselector"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	kubeauthorizer "k8s.io/kubernetes/pkg/kubeapiserver/authorizer"

	"github.com/tenantplane/tenantplane/featuregates"
	"github.com/tenantplane/tenantplane/internal/admission/protection"
	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/customers/signup"
	"github.com/tenantplane/tenantplane/internal/providers/flat"
	"github.com/tenantplane/tenantplane/internal/serving/guard"
	"github.com/tenantplane/tenantplane/internal/serving/strangers"
	"github.com/tenantplane/tenantplane/internal/serving/streams"
)

func (a *assembly) configureAuth() error {
	a.generic.Authentication.Authenticator = auth.WithProjectTokens(a.generic.Authentication.Authenticator, a.directory)
	a.completed.ServiceAccountIssuer = auth.TokenIssuer{TokenGenerator: a.completed.ServiceAccountIssuer}

	a.rbac = auth.NewRBAC(a.rbacStores, a.directory, a.resolver)
	chain, err := auth.NewChain(wait.ContextForChannel(a.generic.DrainedNotify()), a.loadAuthorizers, a.rbac, a.generic.APIServerID)
	if err != nil {
		return err
	}
	a.authorizer = auth.NewAuthorizer(chain, a.directory, a.resolver)
	a.authorizer.Guests, a.authorizer.WasOwner = a.flat, a.heldNames.WasOwner
	a.authorizer.NamesAccount, a.authorizer.SignUpIsOpen = a.bindings.NamesAccount, a.options.signUp.Plan != ""
	a.signUps = &signup.SignUps{
		Options: a.options.signUp, Leases: a.platform.Kube.CoordinationV1().Leases(metav1.NamespaceSystem),
		Find: a.directory.Lookup, IsOperator: a.authorizer.ManagesOrganizations, CheckInGoodStanding: a.checkInGoodStanding,
	}
	a.strangers = &strangers.Strangers{
		Authorizer: a.authorizer, RBAC: a.rbac, Bindings: a.bindings, Directory: a.directory, Policy: a.policy, Namespaces: a.namespaces.Stored,
	}
	a.protection = &protection.Guard{Tenancy: a.tenancy, Suspensions: a.suspensions, Authorizer: a.authorizer, Client: a.metadata}
	a.guard = &guard.Guard{
		Authorizer: a.authorizer, IsEnforced: utilfeature.DefaultFeatureGate.Enabled(featuregates.DiscoveryContextEnforcement),
		IsStranger: a.strangers.IsStranger, HasGrant: a.strangers.HasGrant, CheckWrite: a.suspensions.CheckWrite, CheckDelete: a.protection.CheckSuspended,
		IsKeptFrom: a.providers.IsKeptFrom,
	}
	if a.policy.Set().Filtering {
		a.guard.ViewOf = a.policy.ViewOf
	}
	a.streams = &streams.Streams{Directory: a.directory, Guard: a.guard, LongRunning: a.generic.LongRunningFunc}
	reviews := flat.Reviews{Cluster: a.flat, Open: a.sources().Open, Authorizer: a.guard.ForReviews, Rules: a.authorizer}
	a.generic.Authorization.Authorizer, a.generic.RuleResolver = authorizer.AuthorizerFunc(reviews.Authorize), reviews
	return nil
}

func (a *assembly) loadAuthorizers() (*kubeauthorizer.Config, error) {
	// Only upstream's RBAC and Node authorizers would need informers.
	config, err := a.completed.Authorization.ToAuthorizationConfig(nil)
	if err == nil && a.generic.EgressSelector != nil {
		config.CustomDial, err = a.generic.EgressSelector.Lookup(egressselector.ControlPlane.AsNetworkContext())
	}
	return config, err
}

func (a *assembly) checkInGoodStanding(ctx context.Context, organization string) error {
	return a.suspensions.CheckInGoodStanding(ctx, a.directory, organization)
}
