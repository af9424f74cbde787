// Package tenants knows which organizations and projects exist.
package tenants

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// ReservedPrefix starts the labels and annotations that only a platform grant may set on a project.
	ReservedPrefix = "tenantplane.io/"
	// CreatorAnnotation names the user who becomes a new tenant's owner. The server sets it.
	CreatorAnnotation = ReservedPrefix + "creator"

	// OwnerRole is the ClusterRole that creators get, and the name of their binding.
	OwnerRole = "tenantplane:owner"

	// ProjectFinalizer holds a project until it is empty.
	ProjectFinalizer = resourcemanager.GroupName + "/project-controller"
	// OrganizationFinalizer holds an organization until its projects and namespace are gone.
	OrganizationFinalizer = resourcemanager.GroupName + "/organization-controller"

	namespacePrefix = "organization-"
)

// Namespace returns the platform namespace that holds an organization's grants.
func Namespace(organization string) string { return namespacePrefix + organization }

// OrganizationOf undoes Namespace.
func OrganizationOf(platformNamespace string) (string, bool) {
	return strings.CutPrefix(platformNamespace, namespacePrefix)
}

// IsServer reports whether u is the server itself, as its controllers are.
func IsServer(u user.Info) bool {
	return u != nil && u.GetName() == user.APIServerUser && slices.Contains(u.GetGroups(), user.SystemPrivilegedGroup)
}

// Tenant is an organization or a project. It is shared, and must not be changed.
type Tenant struct {
	*metav1.ObjectMeta
	Scope scope.Scope
	// Organization is the tenant itself, or the one that owns it.
	Organization string
	Phase        Phase
}

// FromProject returns the tenant that a Project stands for.
func FromProject(p *resourcemanager.Project) *Tenant {
	return &Tenant{
		ObjectMeta:   &p.ObjectMeta,
		Scope:        scope.ForProject(p.Name),
		Organization: p.Spec.OwnerRef.Name,
		Phase:        PhaseOf(p, p.Status.Conditions),
	}
}

// FromOrganization returns the tenant that an Organization stands for.
func FromOrganization(o *resourcemanager.Organization) *Tenant {
	return &Tenant{
		ObjectMeta:   &o.ObjectMeta,
		Scope:        scope.ForOrganization(o.Name),
		Organization: o.Name,
		Phase:        PhaseOf(o, o.Status.Conditions),
	}
}

// HasObject reports whether s stands for an Organization or a Project object.
func HasObject(s scope.Scope) bool { return s.IsProject() || s.Type == scope.Organization }
