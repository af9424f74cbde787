package flat

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/providers"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var _ auth.Guests = &Cluster{}

// visitBy returns nil unless a question is about the caller of a request to a flat cluster.
func visitBy(ctx context.Context, u user.Info) *visit {
	if v, caller := visitOf(ctx), request.Caller(ctx); v != nil && caller != nil && caller.GetName() == u.GetName() {
		return v
	}
	return nil
}

// IsOnlyGuest is part of auth.Guests. A platform grant would otherwise list projects that have not enrolled, with their real names.
func (c *Cluster) IsOnlyGuest(ctx context.Context, u user.Info) bool { return visitBy(ctx, u) != nil }

// IsGuestOf is part of auth.Guests.
func (c *Cluster) IsGuestOf(ctx context.Context, in scope.Scope, u user.Info) bool {
	if v := visitBy(ctx, u); v != nil {
		return c.actedAs(ctx, v, u) != nil
	}
	return c.Providers.IsGuestOf(ctx, in, u)
}

// actedAs returns the visit's Provider as it is now, or nil if a user is not among its subjects.
func (c *Cluster) actedAs(ctx context.Context, v *visit, u user.Info) *tenantplane.Provider {
	if v.provider == nil {
		return nil
	}
	if now := c.Named(ctx, v.provider.Name); now != nil && now.UID == v.provider.UID && c.IsSubject(now, u) {
		return now
	}
	return nil
}

// RulesFor is part of auth.Guests.
func (c *Cluster) RulesFor(ctx context.Context, in scope.Scope, u user.Info) (rules []rbacv1.PolicyRule, isIncomplete bool) {
	v := visitBy(ctx, u)
	if v == nil {
		return c.Providers.RulesFor(ctx, in, u)
	}
	if now := c.actedAs(ctx, v, u); now != nil {
		return c.RulesWithHome(ctx, now, in)
	}
	return nil, false
}

// Admit is part of auth.Guests.
func (c *Cluster) Admit(ctx context.Context, in scope.Scope, asked authorizer.Attributes, isReview bool) (request.Pass, string) {
	v := visitBy(ctx, asked.GetUser())
	if v == nil {
		return c.Providers.Admit(ctx, in, asked, isReview)
	}
	now := c.actedAs(ctx, v, asked.GetUser())
	if now == nil && tenants.IsMaster(asked.GetUser()) {
		return nil, "a flat cluster is only for its provider's subjects"
	} else if now == nil {
		return nil, "" // The answer is the same whether or not there is such a provider.
	}
	home, hasHome := c.ProjectOf(ctx, now, now.Spec.Home)
	if !hasHome {
		return nil, "a flat cluster needs its provider's home project"
	}
	allowed, resource := "allowed by Provider "+now.Name, schema.GroupResource{Group: asked.GetAPIGroup(), Resource: asked.GetResource()}
	if auth.IsOpenToAll(asked) || v.empty != nil && resource == v.resource && (asked.IsReadOnly() || !isReview) {
		return passToNoObjects{account: c.AccountOfProvider(now)}, allowed
	}
	if refusal := v.refusalOf(ctx, resource, asked); refusal != "" {
		return nil, refusal
	}
	switch pass := c.AdmitWithHome(ctx, now, in, asked, isReview); {
	case pass == nil:
		return nil, ""
	case asked.IsReadOnly():
		// The pass ends a watch when this version's fields change, so the lens must have that version too.
		return lens{Pass: pass, cluster: c, visit: &visit{provider: c.compiledOf(now), target: v.target}, home: home}, allowed
	default:
		return pass, allowed
	}
}

// refusalOf says what no rule can allow. It is empty for anything else.
func (v *visit) refusalOf(ctx context.Context, resource schema.GroupResource, asked authorizer.Attributes) string {
	tenant := request.Tenant(ctx)
	switch {
	case !v.isServed, request.Resources(ctx).Resolve(resource.WithVersion(asked.GetAPIVersion())).IsPrivate():
		return "a flat cluster does not have this kind"
	case v.in.IsProject() && (tenant == nil || tenant.UID != v.project.UID):
		return "the namespace's project has gone"
	case resource == kinds.Namespaces && !slices.Contains(verbsOfNamespaces, asked.GetVerb()):
		return onlyProjectsMakeNamespaces
	case resource == kinds.CRDs && !asked.IsReadOnly():
		return "in a flat cluster, CRDs can only be read"
	default:
		return ""
	}
}

const onlyProjectsMakeNamespaces = "in a flat cluster, only their projects create and delete namespaces"

var (
	verbsToRead       = []string{"get", "list", "watch"}
	verbsOfNamespaces = []string{"get", "list", "patch", "update", "watch"}
)

// passToNoObjects is for a request that never reaches storage.
type passToNoObjects struct{ account *tenants.Tenant }

func (p passToNoObjects) Account() *tenants.Tenant { return p.account }
func (passToNoObjects) WritesStatus() bool         { return false }
func (passToNoObjects) Filter() request.Filter     { return nil }

// lens is the pass of a read.
type lens struct {
	providers.Pass

	cluster *Cluster
	visit   *visit
	home    providers.Project
}

func (l lens) EditOf(ctx context.Context, marker *mirror.Record) objects.Edit {
	shown := l.visit.translation()
	if marker == mirror.HostMarker {
		shown.project = l.home
	} else if marker != nil {
		shown.project = l.cluster.MarkedBy(ctx, shown.provider.Provider, marker)
	}
	return shown
}
