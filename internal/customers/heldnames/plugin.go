package heldnames

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Plugin refuses a new tenant whose name is held for somebody else.
type Plugin struct {
	*Holds
	Authorizer *auth.Authorizer
}

// Handles takes only creates.
func (Plugin) Handles(operation admission.Operation) bool { return operation == admission.Create }

// Validate must come after the checks of the tenant's name and owner.
func (p Plugin) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	resource, caller := a.GetResource().GroupResource(), a.GetUserInfo()
	if resource != kinds.Projects && resource != kinds.Organizations {
		return nil
	}
	object := a.GetObject().(metav1.Object)
	// Everybody may have a platform grant to create organizations, so handing one on takes more.
	tenant, handsOn := scope.ForOrganization(object.GetName()), "delete"
	if resource == kinds.Projects {
		tenant, handsOn = scope.ForProject(object.GetName()), "create"
	}
	if _, err := p.source.Mirror.CatchUp(ctx); err != nil {
		return err
	}
	// Storage would say so too, unless the tenant went while the webhooks ran. Its hold would then have come too late.
	if p.source.Mirror.Get(p.source.Mirror.Root.Collection(resource)+tenant.Name) != nil {
		return apierrors.NewAlreadyExists(resource, tenant.Name)
	}
	hold, err := p.current(ctx, tenant)
	if hold == nil || wasOwner(caller, hold) || tenant.IsProject() && p.isFor(ctx, hold, object.GetLabels()[resourcemanager.OrganizationLabel], caller) {
		return err
	}
	if !p.Authorizer.HasPlatformGrant(ctx, caller, handsOn, resource, "") {
		return admission.NewForbidden(a, errors.New("this name has been in use lately, and is held for those who had it: "+tenants.ChooseAnother))
	}
	warning.AddWarning(ctx, "", fmt.Sprintf("this name was held for the organization %s, whose clients may still call it", hold.Labels[organizationLabel]))
	return nil
}

// current returns nil if the name is not held.
func (h *Holds) current(ctx context.Context, name scope.Scope) (*coordinationv1.Lease, error) {
	switch hold, err := h.get(ctx, nameOf(name)); {
	case apierrors.IsNotFound(err):
		return nil, nil
	case err != nil || endOf(hold).Before(time.Now()):
		return nil, err
	default:
		return hold, nil
	}
}

// isFor reports whether a project's hold is for an organization, or for an earlier one of that name which the caller owned.
func (h *Holds) isFor(ctx context.Context, hold *coordinationv1.Lease, organization string, caller user.Info) bool {
	holder := ptr.Deref(hold.Spec.HolderIdentity, "")
	if now, err := h.directory.Lookup(ctx, scope.ForOrganization(organization)); err == nil && string(now.UID) == holder {
		return true
	}
	earlier, _ := h.current(ctx, scope.ForOrganization(organization)) // In doubt, it is not.
	return earlier != nil && ptr.Deref(earlier.Spec.HolderIdentity, "") == holder && wasOwner(caller, earlier)
}

func wasOwner(caller user.Info, hold *coordinationv1.Lease) bool {
	var owners []rbacv1.Subject
	return json.Unmarshal([]byte(hold.Annotations[ownersAnnotation]), &owners) == nil && slices.ContainsFunc(owners, func(owner rbacv1.Subject) bool {
		return owner.Kind == rbacv1.UserKind && owner.Name == caller.GetName() || owner.Kind == rbacv1.GroupKind && slices.Contains(caller.GetGroups(), owner.Name)
	})
}

// IsHeldForOthers reports whether a name is held for anybody but one organization.
func (h *Holds) IsHeldForOthers(ctx context.Context, name scope.Scope, organization types.UID) (bool, error) {
	hold, err := h.current(ctx, name)
	return hold != nil && ptr.Deref(hold.Spec.HolderIdentity, "") != string(organization), err
}

// WasOwner reports whether a caller owned the organization that a name is held for. Given a UID, it must be that one.
func (h *Holds) WasOwner(ctx context.Context, caller user.Info, name string, organization types.UID) bool {
	hold, _ := h.current(ctx, scope.ForOrganization(name)) // In doubt, they did not.
	return hold != nil && (organization == "" || ptr.Deref(hold.Spec.HolderIdentity, "") == string(organization)) && wasOwner(caller, hold)
}
