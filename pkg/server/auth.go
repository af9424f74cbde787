package server

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/authorization/union"
	"k8s.io/apiserver/pkg/server/egressselector"
	"k8s.io/client-go/informers"
	"k8s.io/kubernetes/pkg/kubeapiserver/authorizer/modes"

	"github.com/tenantplane/tenantplane/internal/auth"
)

func (a *assembly) configureAuth() error {
	a.generic.Authentication.Authenticator = auth.WithProjectTokens(a.generic.Authentication.Authenticator, a.directory)
	a.completed.ServiceAccountIssuer = auth.TokenIssuer{TokenGenerator: a.completed.ServiceAccountIssuer}

	a.rbac = auth.NewRBAC(a.rbacStores, a.directory, a.backends)
	configured, rules, err := a.withOurRBAC()
	if err != nil {
		return err
	}
	a.authorizer = auth.NewAuthorizer(configured, rules)
	a.generic.Authorization.Authorizer, a.generic.RuleResolver = a.authorizer, a.authorizer
	return nil
}

// withOurRBAC returns the configured authorizers with ours in the place of upstream's RBAC.
//
// Upstream's cannot be swapped inside its union. So the union is built again on informers
// that never start, where its RBAC has no rules, and ours goes before or after it.
func (a *assembly) withOurRBAC() (authorizer.Authorizer, authorizer.RuleResolver, error) {
	config, err := a.completed.Authorization.ToAuthorizationConfig(informers.NewSharedInformerFactory(a.platform, 0))
	if err != nil {
		return nil, nil, err
	}
	all := config.AuthorizationConfiguration.Authorizers
	at := slices.IndexFunc(all, func(c apiserver.AuthorizerConfiguration) bool { return string(c.Type) == modes.ModeRBAC })
	if at < 0 {
		return a.generic.Authorization.Authorizer, a.generic.RuleResolver, nil
	}
	if a.generic.EgressSelector != nil {
		if config.CustomDial, err = a.generic.EgressSelector.Lookup(egressselector.ControlPlane.AsNetworkContext()); err != nil {
			return nil, nil, err
		}
	}
	before, after := all[:at], all[at+1:]
	switch {
	case len(before) == 0:
		after = all
	case len(after) == 0:
		before = all
	default:
		// A reload would put the whole file on both sides of RBAC.
		config.ReloadFile = ""
	}

	chain := []union.NamedAuthorizer{{AuthorizerName: "privileged", Authorizer: authorizerfactory.NewPrivilegedGroups(user.SystemPrivilegedGroup)}}
	resolvers := []authorizer.RuleResolver{a.rbac}
	add := func(name string, authorizers []apiserver.AuthorizerConfiguration) error {
		if len(authorizers) == 0 || len(all) == 1 {
			return nil
		}
		part := *config
		part.AuthorizationConfiguration = &apiserver.AuthorizationConfiguration{Authorizers: authorizers}
		built, rules, err := part.New(wait.ContextForChannel(a.generic.DrainedNotify()), a.generic.APIServerID)
		chain, resolvers = append(chain, union.NamedAuthorizer{AuthorizerName: name, Authorizer: built}), append(resolvers, rules)
		return err
	}
	if err := add("before RBAC", before); err != nil {
		return nil, nil, err
	}
	chain = append(chain, union.NamedAuthorizer{AuthorizerName: modes.ModeRBAC, Authorizer: a.rbac})
	if err := add("after RBAC", after); err != nil {
		return nil, nil, err
	}
	configured, err := union.New(chain...)
	return configured, union.NewRuleResolvers(resolvers...), err
}
