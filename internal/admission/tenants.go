package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// tenantChange is a write to an Organization or a Project.
type tenantChange struct {
	admission.Attributes
	// On a create, old is empty. On a delete, object is.
	object, old *unstructured.Unstructured
	isProject   bool
}

func asTenantChange(a admission.Attributes) (tenantChange, bool) {
	resource := a.GetResource().GroupResource()
	if resource != kinds.Projects && resource != kinds.Organizations {
		return tenantChange{}, false
	}
	c := tenantChange{
		Attributes: a,
		object:     &unstructured.Unstructured{},
		old:        &unstructured.Unstructured{},
		isProject:  resource == kinds.Projects,
	}
	if object, ok := a.GetObject().(*unstructured.Unstructured); ok {
		c.object = object
	}
	if old, ok := a.GetOldObject().(*unstructured.Unstructured); ok {
		c.old = old
	}
	return c, true
}

func (c tenantChange) finalizer() string {
	if c.isProject {
		return tenants.ProjectFinalizer
	}
	return tenants.OrganizationFinalizer
}

func (c tenantChange) maxName() int {
	if c.isProject {
		return maxProjectName
	}
	return maxOrganizationName
}

func (c tenantChange) scope() scope.Scope {
	if c.isProject {
		return scope.ForProject(nameOf(c))
	}
	return scope.ForOrganization(nameOf(c))
}

func ownerOf(project *unstructured.Unstructured) string {
	owner, _, _ := unstructured.NestedString(project.Object, "spec", "ownerRef", "name")
	return owner
}

// prepareTenant fills in what the server owns. It judges the caller's own input, before
// any webhook has added to it: the platform's webhooks may set reserved labels.
func (d Dependencies) prepareTenant(ctx context.Context, a admission.Attributes) error {
	if err := d.checkOwnerReferences(ctx, a); err != nil {
		return err
	}
	c, ok := asTenantChange(a)
	if !ok || a.GetOperation() == admission.Delete || a.GetSubresource() != "" {
		return nil
	}
	if request.Info(ctx).Verb == "update" {
		d.keepWhatAManifestLacks(ctx, c)
	}
	creator := c.old.GetAnnotations()[tenants.CreatorAnnotation]
	if a.GetOperation() == admission.Create {
		// Upstream leaves room for its five characters only in a name of 63.
		if prefix, room := c.object.GetGenerateName(), c.maxName()-5; len(prefix) > room {
			c.object.SetGenerateName(prefix[:room])
		}
		// An operator's binding would outlast their platform grant.
		if !d.Authorizer.OwnsEverything(ctx, a.GetUserInfo()) {
			creator = a.GetUserInfo().GetName()
		}
		if !slices.Contains(c.object.GetFinalizers(), c.finalizer()) {
			c.object.SetFinalizers(append(c.object.GetFinalizers(), c.finalizer()))
		}
	}
	c.object.SetAnnotations(with(c.object.GetAnnotations(), tenants.CreatorAnnotation, creator))
	if !c.isProject {
		return d.checkReservedKeys(ctx, c)
	}
	if a.GetOperation() == admission.Create {
		if err := setOwner(ctx, c); err != nil {
			return err
		}
	}
	if err := d.setOrganizationReference(ctx, c); err != nil {
		return err
	}
	return d.checkReservedKeys(ctx, c)
}

// keepWhatAManifestLacks lets `kubectl replace` work with the manifest that a tenant was made from.
// It puts back what the caller could not have removed. A patch that removes one of these is still refused.
func (d Dependencies) keepWhatAManifestLacks(ctx context.Context, c tenantChange) {
	if slices.Contains(c.old.GetFinalizers(), c.finalizer()) && !slices.Contains(c.object.GetFinalizers(), c.finalizer()) && c.old.GetDeletionTimestamp() == nil {
		c.object.SetFinalizers(append(c.object.GetFinalizers(), c.finalizer()))
	}
	if c.isProject && ownerOf(c.object) == "" {
		c.object.Object["spec"] = runtime.DeepCopyJSONValue(c.old.Object["spec"])
	}
	isTenant := !d.hasPlatformGrant(ctx, c)
	keep := func(now, before map[string]string, isKept func(key string) bool) map[string]string {
		maps.DeleteFunc(before, func(key, _ string) bool { return !isKept(key) })
		return labels.Merge(before, now)
	}
	c.object.SetLabels(keep(c.object.GetLabels(), c.old.GetLabels(), func(key string) bool {
		return c.isProject && key == resourcemanager.OrganizationLabel || isTenant && (d.isReservedLabel(key) || !c.isProject)
	}))
	c.object.SetAnnotations(keep(c.object.GetAnnotations(), c.old.GetAnnotations(), func(key string) bool {
		return isTenant && strings.HasPrefix(key, tenants.ReservedPrefix)
	}))
	if isTenant && len(c.object.GetOwnerReferences()) == 0 {
		c.object.SetOwnerReferences(c.old.GetOwnerReferences())
	}
}

func (d Dependencies) isReservedLabel(key string) bool {
	return strings.HasPrefix(key, tenants.ReservedPrefix) || d.Policy.Set().SelectsOn(key)
}

// setOrganizationReference leaves an organization that does not exist for validation to refuse.
func (d Dependencies) setOrganizationReference(ctx context.Context, c tenantChange) error {
	s := scope.ForOrganization(ownerOf(c.object))
	if s.Validate() != nil {
		return nil //nolint:nilerr // See above.
	}
	organization, err := d.Directory.Lookup(ctx, s)
	if err == nil {
		c.object.SetOwnerReferences(organization.AsOwnerIn(c.object.GetOwnerReferences()))
	}
	if apierrors.IsNotFound(err) || c.GetOperation() == admission.Update {
		return nil // An Organization that cannot be read must not keep its projects from being mended or deleted.
	}
	return err
}

// with returns set with key at value, or without key if value is empty.
func with(set map[string]string, key, value string) map[string]string {
	set = labels.Merge(set, labels.Set{key: value})
	if value == "" {
		delete(set, key)
	}
	return set
}

func setOwner(ctx context.Context, c tenantChange) error {
	owner := ownerOf(c.object)
	if s := request.Scope(ctx); s.Type == scope.Organization {
		owner = s.Name
	}
	if owner == "" {
		return nil // Validation asks for it.
	}
	c.object.SetLabels(with(c.object.GetLabels(), resourcemanager.OrganizationLabel, owner))
	return unstructured.SetNestedStringMap(c.object.Object, map[string]string{"kind": "Organization", "name": owner}, "spec", "ownerRef")
}

// isJudgedElsewhere is true for the reserved annotations that have rules of their own.
func (c tenantChange) isJudgedElsewhere(key string) bool {
	return key == tenants.CreatorAnnotation || key == tenants.InitializedAnnotation ||
		c.isProject && (key == tenants.ProtectAnnotation || key == tenants.ProtectedByAnnotation)
}

// checkReservedKeys keeps a tenant from granting itself APIs, or raising its own limits.
func (d Dependencies) checkReservedKeys(ctx context.Context, c tenantChange) error {
	var touched []string
	for _, key := range changedKeys(c.old.GetLabels(), c.object.GetLabels()) {
		// The organization's label is the server's, and validation guards it.
		if key != resourcemanager.OrganizationLabel && d.isReservedLabel(key) {
			touched = append(touched, "the label "+key)
		}
	}
	for _, key := range changedKeys(c.old.GetAnnotations(), c.object.GetAnnotations()) {
		if !c.isJudgedElsewhere(key) && strings.HasPrefix(key, tenants.ReservedPrefix) {
			touched = append(touched, "the annotation "+key)
		}
	}
	if len(touched) > 0 && !d.maySetReservedKeys(ctx, c) {
		return forbidden(c, fmt.Sprintf("only the platform's operators may set, change or remove %s", strings.Join(touched, " or ")))
	}
	return nil
}

// maySetReservedKeys asks more of a new Organization's creator than the grant to create it, which every customer may have.
func (d Dependencies) maySetReservedKeys(ctx context.Context, c tenantChange) bool {
	if !c.isProject && c.GetOperation() == admission.Create {
		return d.Authorizer.ManagesOrganizations(ctx, c.GetUserInfo())
	}
	return d.hasPlatformGrant(ctx, c)
}

func (d Dependencies) hasPlatformGrant(ctx context.Context, a admission.Attributes) bool {
	return d.Authorizer.HasPlatformGrant(ctx, a.GetUserInfo(), request.Info(ctx).Verb, a.GetResource().GroupResource(), a.GetName())
}

func changedKeys(before, after map[string]string) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(labels.Merge(before, after))), func(key string) bool {
		was, had := before[key]
		is, has := after[key]
		return had == has && was == is
	})
}
