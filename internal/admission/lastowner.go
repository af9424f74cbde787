package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/kubernetes/pkg/apis/rbac"
	rbacconversion "k8s.io/kubernetes/pkg/apis/rbac/v1"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// lastOwners keeps an organization from being left with nobody who can manage it.
type lastOwners struct {
	Dependencies

	mu sync.Mutex
	// leaving has a binding for each request in progress that ends its ownership. Two owners could otherwise remove each other at once.
	leaving []*types.NamespacedName
}

func (l *lastOwners) check(ctx context.Context, a admission.Attributes) error {
	organization, inOrganization := reservedFor(ctx, a.GetNamespace())
	old, _ := a.GetOldObject().(*rbac.RoleBinding)
	updated, _ := a.GetObject().(*rbac.RoleBinding)
	if !inOrganization || !makesAnOwner(old) || makesAnOwner(updated) || tenants.IsServer(a.GetUserInfo()) {
		return nil
	}
	// The server lends its rights to a member who is leaving.
	isOperator := l.hasPlatformGrant(ctx, a) && !tenants.IsServer(request.From(ctx).SignedIn)
	own := &types.NamespacedName{Namespace: a.GetNamespace(), Name: old.Name}
	leaving := l.noteLeaving(own)
	hasAnother := slices.ContainsFunc(l.RBAC.OrganizationBindings(ctx, organization), func(other *rbacv1.RoleBinding) bool {
		var internal rbac.RoleBinding
		return !leaving.Has(other.Name) && rbacconversion.Convert_v1_RoleBinding_To_rbac_RoleBinding(other, &internal, nil) == nil && makesAnOwner(&internal)
	})
	if !hasAnother && !isOperator {
		l.forget(own)
		return forbidden(a, fmt.Sprintf("this would leave %s with no owner: make somebody else an owner first", scope.ForOrganization(organization)))
	}
	if a.IsDryRun() {
		l.forget(own)
		return nil
	}
	// By the time that the request ends, the mirror shows its write.
	context.AfterFunc(ctx, func() { l.forget(own) })
	return nil
}

// noteLeaving returns all of the namespace's bindings that are leaving. Of two that meet, the second sees the first.
func (l *lastOwners) noteLeaving(binding *types.NamespacedName) sets.Set[string] {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leaving = append(l.leaving, binding)
	names := sets.New[string]()
	for _, other := range l.leaving {
		if other.Namespace == binding.Namespace {
			names.Insert(other.Name)
		}
	}
	return names
}

func (l *lastOwners) forget(binding *types.NamespacedName) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.leaving = slices.DeleteFunc(l.leaving, func(other *types.NamespacedName) bool { return other == binding })
}

// makesAnOwner does not count a service account, which goes with its project.
func makesAnOwner(binding *rbac.RoleBinding) bool {
	return binding != nil && binding.DeletionTimestamp == nil && binding.RoleRef.Kind == "ClusterRole" && slices.Contains(tenants.OwnersRoles, binding.RoleRef.Name) &&
		slices.ContainsFunc(binding.Subjects, func(subject rbac.Subject) bool {
			return subject.Kind != rbac.ServiceAccountKind && !strings.HasPrefix(subject.Name, serviceaccount.ServiceAccountUsernamePrefix)
		})
}
