package strangers

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Served is the policy's.
func (s *Strangers) Served() discovery.Served { return s.Policy.Served() }

// View returns what the caller of a request is shown in discovery.
func (s *Strangers) View(ctx context.Context) discovery.View {
	in := request.Scope(ctx)
	view, caller := s.Policy.View(ctx), request.Caller(ctx)
	isAway := auth.IsAway(caller, in)
	if !s.Policy.Set().Filtering || in.Type != scope.Platform && !in.IsAllProjects() || tenants.IsMaster(caller) || !isAway && s.hasGrantAtPlatform(ctx, caller) {
		return view
	}
	// A customer would otherwise read every hidden API by dropping the prefix.
	usable := []schema.GroupResource{kinds.Memberships}
	if !isAway {
		usable = append(usable, kinds.Organizations) // Each has their own.
	}
	for _, rule := range s.RBAC.PlatformRules(ctx, caller) {
		usable = append(usable, resourcesOf(rule)...)
	}
	asGuest := s.Authorizer.Guests.Uses(ctx, caller)
	for i := range asGuest {
		usable = append(usable, resourcesOf(&asGuest[i])...)
	}
	return view.Only(usable)
}

// hasGrantAtPlatform does not count what everybody has, the right to sign up, or a rule for particular objects.
func (s *Strangers) hasGrantAtPlatform(ctx context.Context, caller user.Info) bool {
	isMoreThanSignUp := func(rule *rbacv1.PolicyRule) bool {
		return len(rule.ResourceNames) == 0 && slices.ContainsFunc(resourcesOf(rule), func(r schema.GroupResource) bool {
			return r != kinds.Organizations && !kinds.IsSelfReview(r) && r.Group != "certificates.k8s.io"
		})
	}
	return slices.ContainsFunc(s.ownPlatformRules(ctx, caller), isMoreThanSignUp) ||
		s.Bindings.NamesAtPlatform(ctx, caller) || s.isLetInToPlatform(ctx, caller)
}
