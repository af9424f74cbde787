package server

import (
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/server/egressselector"
	kubeauthorizer "k8s.io/kubernetes/pkg/kubeapiserver/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
)

func (a *assembly) configureAuth() error {
	a.generic.Authentication.Authenticator = auth.WithProjectTokens(a.generic.Authentication.Authenticator, a.directory)
	a.completed.ServiceAccountIssuer = auth.TokenIssuer{TokenGenerator: a.completed.ServiceAccountIssuer}

	a.rbac = auth.NewRBAC(a.rbacStores, a.directory, a.backends, orUnlimited(a.options.budgets.rules))
	chain, err := auth.NewChain(wait.ContextForChannel(a.generic.DrainedNotify()), a.loadAuthorizers, a.rbac, a.generic.APIServerID)
	if err != nil {
		return err
	}
	a.authorizer = auth.NewAuthorizer(chain)
	a.generic.Authorization.Authorizer, a.generic.RuleResolver = a.authorizer, a.authorizer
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
