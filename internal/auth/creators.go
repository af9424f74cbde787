package auth

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// OwnsEverything reports whether a platform grant already gives u all that a tenant's owner has.
//
// An operator signs a customer up by acting as them, and lends them system:masters for that one request. So that does not count.
func (a *Authorizer) OwnsEverything(ctx context.Context, u user.Info) bool {
	if signedIn := request.From(ctx).SignedIn; signedIn != nil && signedIn.GetName() != u.GetName() {
		own := slices.DeleteFunc(slices.Clone(u.GetGroups()), func(group string) bool { return group == user.SystemPrivilegedGroup })
		u = &user.DefaultInfo{Name: u.GetName(), UID: u.GetUID(), Groups: own, Extra: u.GetExtra()}
	}
	return a.HasPlatformGrant(ctx, u, rbacv1.VerbAll, schema.GroupResource{Group: rbacv1.APIGroupAll, Resource: rbacv1.ResourceAll}, "")
}

// ManagesOrganizations tells an operator from a customer who may only create one.
func (a *Authorizer) ManagesOrganizations(ctx context.Context, u user.Info) bool {
	return a.HasPlatformGrant(ctx, u, "update", kinds.Organizations, "")
}
