package auth

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
)

type impersonatedKey struct{}

// WithImpersonation notes that the user of a request is not the one who signed in.
func WithImpersonation(ctx context.Context) context.Context {
	return context.WithValue(ctx, impersonatedKey{}, true)
}

// OwnsEverything reports whether a platform grant already gives u all that a tenant's owner has.
//
// An operator signs a customer up by acting as them, and lends them system:masters for that one request. So that does not count.
func (a *Authorizer) OwnsEverything(ctx context.Context, u user.Info) bool {
	if ctx.Value(impersonatedKey{}) != nil {
		own := slices.DeleteFunc(slices.Clone(u.GetGroups()), func(group string) bool { return group == user.SystemPrivilegedGroup })
		u = &user.DefaultInfo{Name: u.GetName(), UID: u.GetUID(), Groups: own, Extra: u.GetExtra()}
	}
	return a.HasPlatformGrant(ctx, u, rbacv1.VerbAll, schema.GroupResource{Group: rbacv1.APIGroupAll, Resource: rbacv1.ResourceAll}, "")
}
