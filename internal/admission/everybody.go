package admission

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/kubernetes/pkg/apis/rbac"

	"github.com/tenantplane/tenantplane/internal/auth"
)

// keepTenantClosed takes a platform grant to add a subject that would open a tenant to every other customer.
func (d Dependencies) keepTenantClosed(ctx context.Context, a admission.Attributes) error {
	if _, inOrganization := reservedFor(ctx, a.GetNamespace()); !inOrganization && !inProject(ctx) {
		return nil
	}
	before := bindingPartsOf(a.GetOldObject()).subjects
	for _, subject := range bindingPartsOf(a.GetObject()).subjects {
		if isEverybody(subject) && !slices.Contains(before, subject) && !d.hasPlatformGrant(ctx, a) {
			return forbidden(a, fmt.Sprintf("%s includes every other customer, so only the platform's operators may bind it: name your own users or groups", subject.Name))
		}
	}
	return nil
}

func isEverybody(subject rbac.Subject) bool {
	groups := []string{user.AllAuthenticated, user.AllUnauthenticated, auth.MachinesGroup}
	return subject.Kind == rbac.GroupKind && slices.Contains(groups, subject.Name) || subject.Kind == rbac.UserKind && subject.Name == user.Anonymous
}
