package server

import (
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/egressselector"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	kubeauthorizer "k8s.io/kubernetes/pkg/kubeapiserver/authorizer"

	"github.com/tenantplane/tenantplane/featuregates"
	"github.com/tenantplane/tenantplane/internal/admission/protection"
	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/serving/guard"
	"github.com/tenantplane/tenantplane/internal/serving/strangers"
)

func (a *assembly) configureAuth() error {
	a.generic.Authentication.Authenticator = auth.WithProjectTokens(a.generic.Authentication.Authenticator, a.directory)
	a.completed.ServiceAccountIssuer = auth.TokenIssuer{TokenGenerator: a.completed.ServiceAccountIssuer}

	a.rbac = auth.NewRBAC(a.rbacStores, a.directory, a.backends)
	a.rbac.OwnAPIs = a.ownAPIs
	chain, err := auth.NewChain(wait.ContextForChannel(a.generic.DrainedNotify()), a.loadAuthorizers, a.rbac, a.generic.APIServerID)
	if err != nil {
		return err
	}
	a.authorizer = auth.NewAuthorizer(chain)
	a.authorizer.OrganizationIn = a.directory.OrganizationIn
	a.authorizer.GuardsStatus = func(resource schema.GroupVersionResource) bool {
		crd, err := a.crdOf(resource.GroupResource())
		return err == nil && kinds.GuardsStatus(crd) || a.backends.GuardsStatus(resource.GroupVersion())
	}
	a.strangers = &strangers.Strangers{
		Authorizer: a.authorizer, RBAC: a.rbac, Bindings: a.bindings, Directory: a.directory, Catalog: a.catalog, Policy: a.policy, Namespaces: a.namespaces.Stored,
	}
	a.protection = &protection.Guard{
		Source: a.source, Contents: a.contents(), Directory: a.directory, Suspensions: a.suspensions, Authorizer: a.authorizer,
		Catalog: a.catalog, Backends: a.backends, Client: a.metadata,
	}
	a.truth = guard.Truth{
		Authorizer: a.authorizer, Catalog: a.catalog, IsBackend: a.backends.Serves, Suspensions: a.suspensions,
		HasGrant: a.hasGrantInProject, IsStranger: a.strangers.IsStranger, CheckDelete: a.protection.CheckSuspended,
	}
	if utilfeature.DefaultFeatureGate.Enabled(featuregates.DiscoveryContextEnforcement) {
		a.truth.Enforced = a.policy.ViewOf
	}
	a.streams = guard.NewStreams(a.directory, a.truth.Enforced, a.authorizer)
	a.generic.Authorization.Authorizer, a.generic.RuleResolver = a.truth.ForReviews(), a.authorizer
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
