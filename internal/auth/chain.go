package auth

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/authorization/union"
	"k8s.io/apiserver/pkg/util/filesystem"
	"k8s.io/klog/v2"
	kubeauthorizer "k8s.io/kubernetes/pkg/kubeapiserver/authorizer"
	"k8s.io/kubernetes/pkg/kubeapiserver/authorizer/modes"

	"github.com/tenantplane/tenantplane/internal/request"
)

// Chain is the configured authorizers, with our RBAC in the place of upstream's.
//
// Upstream's cannot be swapped inside its union. So the authorizers before RBAC and those
// after it are each built as a union of their own.
type Chain struct {
	authorizer.AuthorizerFunc
	rbac     *RBAC
	serverID string
	fixed    sets.Set[string]
	current  atomic.Pointer[builtChain]
}

type builtChain struct {
	config     *kubeauthorizer.Config
	authorizer authorizer.Authorizer
	rules      authorizer.RuleResolver
}

// NewChain builds what load returns. Until ctx ends, it does so again whenever --authorization-config changes.
func NewChain(ctx context.Context, load func() (*kubeauthorizer.Config, error), rbac *RBAC, serverID string) (*Chain, error) {
	config, err := load()
	if err != nil {
		return nil, err
	}
	c := &Chain{rbac: rbac, serverID: serverID, fixed: typesOf(config).Delete(modes.ModeWebhook)}
	if c.fixed.Has(modes.ModeNode) {
		return nil, errors.New("the Node authorizer is not supported: there are no nodes")
	}
	c.AuthorizerFunc = func(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		return c.current.Load().authorizer.Authorize(ctx, attrs)
	}
	if err := c.use(ctx, config); err != nil {
		return nil, err
	}
	if config.ReloadFile != "" {
		go filesystem.WatchUntil(ctx, time.Minute, config.ReloadFile, func() { c.reload(ctx, load) }, func(error) {})
	}
	return c, nil
}

// reload keeps the last good chain, and reports no error. Upstream's own, unused, follows
// the same file by the same rules, and logs and counts each failure.
func (c *Chain) reload(ctx context.Context, load func() (*kubeauthorizer.Config, error)) {
	config, err := load()
	if err != nil || config.InitialAuthorizationConfigurationData == c.current.Load().config.InitialAuthorizationConfigurationData {
		return
	}
	// Only webhooks may go, and only authorizers that need no set-up may come.
	types := typesOf(config)
	if !types.IsSuperset(c.fixed) || types.Difference(c.fixed).HasAny(modes.ModeNode, modes.ModeABAC, modes.ModeRBAC) {
		klog.V(2).InfoS("Keeping the last good authorizers", "refusedTypes", sets.List(types))
		return
	}
	_ = c.use(ctx, config)
}

func typesOf(config *kubeauthorizer.Config) sets.Set[string] {
	types := sets.New[string]()
	for _, configured := range config.AuthorizationConfiguration.Authorizers {
		types.Insert(string(configured.Type))
	}
	return types
}

func (c *Chain) use(ctx context.Context, config *kubeauthorizer.Config) error {
	chain := []union.NamedAuthorizer{{AuthorizerName: "privileged", Authorizer: authorizerfactory.NewPrivilegedGroups(user.SystemPrivilegedGroup)}}
	var resolvers []authorizer.RuleResolver
	add := func(name string, a authorizer.Authorizer, rules authorizer.RuleResolver) {
		chain, resolvers = append(chain, union.NamedAuthorizer{AuthorizerName: name, Authorizer: a}), append(resolvers, rules)
	}
	addUpstream := func(name string, authorizers []apiserver.AuthorizerConfiguration) error {
		if len(authorizers) == 0 {
			return nil
		}
		part := *config
		part.ReloadFile, part.AuthorizationConfiguration = "", &apiserver.AuthorizationConfiguration{Authorizers: authorizers}
		built, rules, err := part.New(ctx, c.serverID)
		add(name, pausing(built), rules)
		return err
	}

	// A refusal quotes these names.
	name, rest := "authorizers", config.AuthorizationConfiguration.Authorizers
	if at := slices.IndexFunc(rest, func(a apiserver.AuthorizerConfiguration) bool { return string(a.Type) == modes.ModeRBAC }); at >= 0 {
		if err := addUpstream("before RBAC", rest[:at]); err != nil {
			return err
		}
		add(modes.ModeRBAC, c.rbac, c.rbac)
		name, rest = "after RBAC", rest[at+1:]
	}
	if err := addUpstream(name, rest); err != nil {
		return err
	}
	all, err := union.New(chain...)
	if err == nil {
		c.current.Store(&builtChain{config: config, authorizer: all, rules: union.NewRuleResolvers(resolvers...)})
	}
	return err
}

// pausing gives the request's turn back, since these authorizers may call a webhook.
func pausing(next authorizer.Authorizer) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		defer request.Pause(ctx)()
		return next.Authorize(ctx, attrs)
	})
}

// RulesFor lists the rules of every authorizer that can say what they are.
func (c *Chain) RulesFor(
	ctx context.Context, u user.Info, namespace string,
) ([]authorizer.ResourceRuleInfo, []authorizer.NonResourceRuleInfo, bool, error) {
	return c.current.Load().rules.RulesFor(ctx, u, namespace)
}
