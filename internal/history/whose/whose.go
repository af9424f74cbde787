// Package whose says which tenant's history an object belongs to.
package whose

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// IsLeftOut is true for the kinds that change all the time, and that nobody wants back.
func IsLeftOut(resource schema.GroupResource) bool {
	return resource == kinds.Leases || resource == kinds.Events || resource == kinds.EventsV1
}

// HolderOf returns the project or the organization, if the object has any history. A tenant's own object is in its own.
func HolderOf(at keys.Location) (_ scope.Scope, hasHistory bool) {
	switch {
	case IsLeftOut(at.Resource):
		return scope.Scope{}, false
	case at.Scope().IsProject():
		return at.Scope(), true
	case at.Resource == kinds.Projects:
		return scope.ForProject(at.Name), true
	case at.Resource == kinds.Organizations:
		return scope.ForOrganization(at.Name), true
	case at.Resource == kinds.Namespaces:
		organization, isOne := tenants.OrganizationOf(at.Name)
		return scope.ForOrganization(organization), isOne
	case at.Resource == kinds.Roles, at.Resource == kinds.RoleBindings:
		organization, isOne := tenants.OrganizationOf(at.Namespace)
		return scope.ForOrganization(organization), isOne
	default:
		return scope.Scope{}, false
	}
}

// IsTenant is true for a Project or an Organization.
func IsTenant(at keys.Location) bool {
	return at.Segment == "" && (at.Resource == kinds.Projects || at.Resource == kinds.Organizations)
}

// KeyOf returns that of a tenant's own object.
func KeyOf(root keys.Root, tenant scope.Scope) string {
	if tenant.IsProject() {
		return root.Collection(kinds.Projects) + tenant.Name
	}
	return root.Collection(kinds.Organizations) + tenant.Name
}

// Finder needs both of its fields.
type Finder struct {
	Source    objects.Source
	Directory *directory.Directory
}

// Of takes a tenant that exists.
func (f Finder) Of(tenant *tenants.Tenant) database.Tenant {
	found := database.Tenant{UID: tenant.UID, Name: tenant.Name, OrganizationName: tenant.Organization}
	switch {
	case !tenant.Scope.IsProject():
		found.Organization = tenant.UID
	case len(tenant.OwnerReferences) > 0:
		found.Organization = tenant.OwnerReferences[0].UID // The directory keeps no other.
	default:
		// An earlier release made it, and a controller has yet to add the reference.
		found.Organization = f.Directory.LimitsOf(scope.ForOrganization(tenant.Organization)).UID
	}
	return found
}

// OfObject takes a Project or an Organization.
func (f Finder) OfObject(holder scope.Scope, object metav1.Object) database.Tenant {
	tenant := &tenants.Tenant{ObjectMeta: &metav1.ObjectMeta{Name: holder.Name, UID: object.GetUID()}, Scope: holder, Organization: holder.Name}
	if holder.IsProject() {
		tenant.Organization = object.GetLabels()[resourcemanager.OrganizationLabel]
		tenant.OwnerReferences = slices.DeleteFunc(slices.Clone(object.GetOwnerReferences()), func(r metav1.OwnerReference) bool {
			return !tenants.IsOrganizationReference(r) || r.Name != tenant.Organization
		})
	}
	return f.Of(tenant)
}

// OfRecord takes any version of a Project or an Organization, which may have gone since.
func (f Finder) OfRecord(ctx context.Context, holder scope.Scope, record *mirror.Record) (database.Tenant, error) {
	if record == nil {
		return database.Tenant{}, fmt.Errorf("there is no %s", holder)
	}
	// The directory follows the mirror. So if the mirror still has this tenant, the directory has no later one.
	if cached := f.Directory.Cached(holder); cached != nil {
		seen, _ := strconv.ParseInt(cached.ResourceVersion, 10, 64) // Storage wrote it.
		if now := f.Source.Mirror.Get(record.Key); now != nil && now.Created == record.Created && seen >= record.Created {
			return f.Of(cached), nil
		}
	}
	object, err := f.Source.Metadata(ctx, record)
	if err != nil {
		return database.Tenant{}, err
	}
	return f.OfObject(holder, object), nil
}

// At returns the tenant that had a name at a revision. It asks etcd about one that has gone since.
func (f Finder) At(ctx context.Context, holder scope.Scope, revision int64) (_ database.Tenant, err error) {
	key := KeyOf(f.Source.Mirror.Root, holder)
	record := f.Source.Mirror.Get(key)
	if record == nil || record.Created > revision {
		record, _, err = f.Source.Mirror.GetFromEtcd(ctx, key, revision)
	}
	if err != nil {
		return database.Tenant{}, err
	}
	return f.OfRecord(ctx, holder, record)
}

// Live returns a tenant as the directory has it, or nil if it has gone.
func (f Finder) Live(tenant database.Tenant) *tenants.Tenant {
	if cached := f.Directory.Cached(tenant.Scope()); cached != nil && cached.UID == tenant.UID {
		return cached
	}
	return nil
}

// LimitsOf returns what has a tenant's limits: those of today or, if it has gone, those that its terms give.
// An organization's own history is kept as a project's on its plan is.
func (f Finder) LimitsOf(tenant database.Tenant, terms database.Terms) *tenants.Tenant {
	if tenant.IsProject() {
		return f.liveOrAsItWas(tenant, terms)
	}
	organization := f.OrganizationOf(tenant, terms)
	asProject := organization.NewProject(organization.Name)
	asProject.Annotations = organization.Annotations
	return asProject
}

// OrganizationOf returns what has the limits of a tenant's organization, given that one's terms.
func (f Finder) OrganizationOf(tenant database.Tenant, terms database.Terms) *tenants.Tenant {
	tenant.UID, tenant.Name = tenant.Organization, tenant.OrganizationName
	return f.liveOrAsItWas(tenant, terms)
}

func (f Finder) liveOrAsItWas(tenant database.Tenant, terms database.Terms) *tenants.Tenant {
	if live := f.Live(tenant); live != nil {
		return live
	}
	gone := &tenants.Tenant{
		ObjectMeta: &metav1.ObjectMeta{Name: tenant.Name, Labels: terms.Labels, Annotations: terms.Annotations},
		Scope:      tenant.Scope(), OrganizationLabels: terms.OrganizationLabels,
	}
	f.Directory.AddPlans(gone)
	return gone
}

// GivesAccess is true of a service account too, whose old tokens work again once it has its old UID.
func GivesAccess(resource schema.GroupResource) bool {
	return resource.Group == kinds.RBACGroup || resource == kinds.ServiceAccounts || resource == kinds.Enrollments
}
