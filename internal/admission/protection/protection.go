// Package protection refuses the deletion of what is annotated as protected, and of what a suspension keeps as evidence.
package protection

import (
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/client-go/metadata"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// byTenant is the one value of tenants.ProtectedByAnnotation.
const byTenant = "tenant"

// Guard is an admission plugin. It needs all of its fields.
type Guard struct {
	*storage.Tenancy
	Suspensions *customers.Suspensions
	Authorizer  *auth.Authorizer
	// Client is routed by context.
	Client metadata.Interface
}

func isProtected(object metav1.Object) bool {
	return object != nil && object.GetAnnotations()[tenants.ProtectAnnotation] == "true" && object.GetDeletionTimestamp() == nil
}

func refusalOf(resource schema.GroupResource, name, what string) error {
	return apierrors.NewForbidden(resource, name, fmt.Errorf("%s is protected: to delete it, first remove its annotation %s", what, tenants.ProtectAnnotation))
}

// Handles takes every operation.
func (*Guard) Handles(admission.Operation) bool { return true }

// Admit records whether it is the tenant who protects a Project, and keeps a tenant from undoing what the platform has protected.
func (g *Guard) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	project, _ := a.GetObject().(metav1.Object)
	if project == nil || a.GetResource().GroupResource() != kinds.Projects || a.GetSubresource() != "" {
		return nil
	}
	old, _ := a.GetOldObject().(metav1.Object)
	by := ""
	if isProtected(old) {
		by = old.GetAnnotations()[tenants.ProtectedByAnnotation]
	}
	// An operator makes a tenant's protection the platform's by removing the record.
	if isProtected(project) != isProtected(old) || by != project.GetAnnotations()[tenants.ProtectedByAnnotation] {
		switch isOperator := g.Authorizer.HasPlatformGrant(ctx, a.GetUserInfo(), request.Info(ctx).Verb, kinds.Projects, project.GetName()); {
		case isOperator:
			by = ""
		case isProtected(project) == isProtected(old):
		case isProtected(project):
			by = byTenant
		case by != byTenant:
			return admission.NewForbidden(a, errors.New("the platform's operators have protected this project, and only they may remove that"))
		}
	}
	annotations := labels.Merge(project.GetAnnotations(), labels.Set{tenants.ProtectedByAnnotation: by})
	if by == "" || !isProtected(project) {
		delete(annotations, tenants.ProtectedByAnnotation)
	}
	if len(annotations) == 0 {
		annotations = nil
	}
	project.SetAnnotations(annotations)
	return nil
}

// Validate refuses a deletion, and a value that would seem to protect an object and not do so.
func (g *Guard) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	old, _ := a.GetOldObject().(metav1.Object)
	if a.GetOperation() == admission.Delete {
		return g.checkDeletion(ctx, a.GetUserInfo(), a.GetResource().GroupResource(), old)
	}
	object, _ := a.GetObject().(metav1.Object)
	if object == nil {
		return nil
	}
	if object.GetLabels()[tenants.ProtectAnnotation] != "" || object.GetAnnotations()[tenants.ProtectAnnotation+"ed"] != "" {
		warning.AddWarning(ctx, "", "only the annotation "+tenants.ProtectAnnotation+" protects an object: a label does not, nor does another spelling")
	}
	value, isSet := object.GetAnnotations()[tenants.ProtectAnnotation]
	if !isSet || value == "true" || value == "false" || old != nil && old.GetAnnotations()[tenants.ProtectAnnotation] == value && value != "" {
		return nil
	}
	return apierrors.NewInvalid(a.GetKind().GroupKind(), object.GetName(), field.ErrorList{
		field.NotSupported(field.NewPath("metadata", "annotations").Key(tenants.ProtectAnnotation), value, []string{"true", "false"}),
	})
}

// checkDeletion takes nil for an object that cannot be read.
func (g *Guard) checkDeletion(ctx context.Context, caller user.Info, resource schema.GroupResource, object metav1.Object) error {
	if err := g.CheckSuspended(ctx, caller, resource); err != nil {
		return err
	}
	isEvent := resource == kinds.Events || resource == kinds.EventsV1 // They expire whatever they say.
	if object == nil || isEvent || object.GetDeletionTimestamp() != nil || g.goesWithItsTenant(ctx, resource, object) {
		return nil
	}
	if err := g.checkNotCollected(ctx, caller, resource, object); err != nil {
		return err
	}
	in := request.Scope(ctx)
	if !in.IsProject() {
		in = scope.ForPlatform()
	}
	name := object.GetName()
	var protected string
	var err error
	switch {
	case resource == kinds.Projects:
		return g.checkProject(ctx, caller, object, resource, name)
	case isProtected(object):
		return refusalOf(resource, name, "this object")
	case resource == kinds.Organizations:
		return g.checkOrganization(ctx, caller, name)
	case resource == kinds.Namespaces:
		protected, err = g.findInTenant(ctx, in, name)
	case resource == kinds.CRDs:
		protected, err = g.findOfKind(ctx, in, schema.ParseGroupResource(name))
	}
	if protected != "" {
		return refusalOf(resource, name, protected)
	}
	return err
}

// goesWithItsTenant lets a tenant's deletion, once it has been allowed, run to its end.
func (g *Guard) goesWithItsTenant(ctx context.Context, resource schema.GroupResource, object metav1.Object) bool {
	if tenant := request.Tenant(ctx); tenant != nil {
		return tenant.Phase.IsDeleting()
	}
	organization, inOrganization := tenants.OrganizationOf(object.GetNamespace())
	switch resource {
	case kinds.Projects:
		organization, inOrganization = object.GetLabels()[resourcemanager.OrganizationLabel], true
	case kinds.Namespaces:
		organization, inOrganization = tenants.OrganizationOf(object.GetName())
	}
	if !inOrganization {
		return false
	}
	tenant, err := g.Directory.Lookup(ctx, scope.ForOrganization(organization))
	return apierrors.IsNotFound(err) || err == nil && tenant.Phase.IsDeleting()
}

// isOperator is false for the server, which deletes only on somebody else's behalf.
func (g *Guard) isOperator(ctx context.Context, caller user.Info, project string) bool {
	return !tenants.IsServer(caller) && g.Authorizer.HasPlatformGrant(ctx, caller, "delete", kinds.Projects, project)
}

// checkProject takes the resource and the name of what is being deleted: the project, or its organization.
func (g *Guard) checkProject(ctx context.Context, caller user.Info, project metav1.Object, resource schema.GroupResource, name string) error {
	s, isOperator := scope.ForProject(project.GetName()), g.isOperator(ctx, caller, project.GetName())
	if isProtected(project) && (!isOperator || project.GetAnnotations()[tenants.ProtectedByAnnotation] != byTenant) {
		return refusalOf(resource, name, s.String())
	}
	if isOperator {
		return nil
	}
	if err := g.checkNotKept(ctx, g.Directory.Cached(s), resource, name); err != nil {
		return err
	}
	protected, err := g.findInTenant(ctx, s, "")
	if protected != "" {
		return refusalOf(resource, name, protected)
	}
	return err
}

func (g *Guard) checkOrganization(ctx context.Context, caller user.Info, name string) error {
	if err := g.Directory.CatchUp(ctx); err != nil {
		return err
	}
	for _, project := range g.Directory.ProjectsOf(name) {
		if project.Phase.IsDeleting() {
			continue
		}
		if err := g.checkProject(ctx, caller, project, kinds.Organizations, name); err != nil {
			return err
		}
	}
	if g.isOperator(ctx, caller, "") {
		return nil
	}
	protected, err := g.findInTenant(ctx, scope.ForPlatform(), tenants.Namespace(name))
	if protected != "" {
		return refusalOf(kinds.Organizations, name, protected)
	}
	return err
}
