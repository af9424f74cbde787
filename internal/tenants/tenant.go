// Package tenants says what an organization or a project is: its names, its phase and its limits.
package tenants

import (
	"fmt"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// ReservedPrefix starts the labels and annotations that only a platform grant may set on a project.
	ReservedPrefix = "tenantplane.io/"
	// CreatorAnnotation names the user who becomes a new tenant's owner. The server sets it.
	CreatorAnnotation = ReservedPrefix + "creator"
	// ProtectAnnotation, with the value "true", refuses the deletion of any object and of whatever holds it.
	ProtectAnnotation = ReservedPrefix + "protect"
	// ProtectedByAnnotation is on a Project that its tenant has protected, and not the platform. The server sets it.
	ProtectedByAnnotation = ReservedPrefix + "protected-by"
	// TemplateLabel, with the value "true" on a Project itself, lets a Plan name it as its template.
	TemplateLabel = ReservedPrefix + "template"

	// OwnerRole is the ClusterRole that creators get, and the name of their binding.
	OwnerRole = "tenantplane:owner"

	// ProjectCreatorRole, in an organization, may create projects and delete those that it has created.
	ProjectCreatorRole = "tenantplane:project-creator"
	// NoSuchRole starts the warning that a dry run of a binding gets if its role is missing. The plugin looks for it.
	NoSuchRole = "there is no such role"
	// NobodySignsIn starts the warning of a subject that can never use its binding. The plugin looks for that too.
	NobodySignsIn = "nobody can sign in"
	// ChooseAnother ends the refusal of a name that is not free.
	ChooseAnother = "choose another"
	// DisplayNameAnnotation and DescriptionAnnotation are what an Organization's owners may set on it.
	DisplayNameAnnotation, DescriptionAnnotation = "kubernetes.io/display-name", "kubernetes.io/description"

	// ProjectFinalizer holds a project until it is empty.
	ProjectFinalizer = resourcemanager.GroupName + "/project-controller"
	// OrganizationFinalizer holds an organization until its projects and namespace are gone.
	OrganizationFinalizer = resourcemanager.GroupName + "/organization-controller"

	namespacePrefix = "organization-"
)

// OwnersRoles are the ClusterRoles with which somebody can go on managing an organization.
var OwnersRoles = []string{OwnerRole, "cluster-admin"}

// Namespace returns the platform namespace that holds an organization's grants.
func Namespace(organization string) string { return namespacePrefix + organization }

// OrganizationOf undoes Namespace.
func OrganizationOf(platformNamespace string) (string, bool) {
	return strings.CutPrefix(platformNamespace, namespacePrefix)
}

// IsServer reports whether u is the server itself, as its controllers are.
func IsServer(u user.Info) bool { return IsMaster(u) && u.GetName() == user.APIServerUser }

// IsMaster reports whether u is in system:masters, and so needs no grant.
func IsMaster(u user.Info) bool {
	return u != nil && slices.Contains(u.GetGroups(), user.SystemPrivilegedGroup)
}

// Tenant is an organization or a project. It is shared, and must not be changed.
type Tenant struct {
	*metav1.ObjectMeta
	Scope scope.Scope
	// Organization is the tenant itself, or the one that owns it.
	Organization string
	Phase        Phase

	// The directory fills these in. Plans has the tenant's own, and then its organization's.
	Plans              []*tenantplane.Plan
	OrganizationLabels map[string]string
	Defaults           limits.Defaults
}

// CheckTakesObjects refuses a new object in a tenant that is being deleted. The tenant may be nil.
func (t *Tenant) CheckTakesObjects() error {
	if t != nil && t.Phase.IsDeleting() {
		return fmt.Errorf("%s is being deleted, and takes no new objects", t.Scope)
	}
	return nil
}

// IsTemplate reads the project's own label. Its organization's would make a template of every project there.
func (t *Tenant) IsTemplate() bool { return t.Labels[TemplateLabel] == "true" }

// EffectiveLabels are the labels that a policy selects on. They must not be changed.
func (t *Tenant) EffectiveLabels() labels.Set { return Inherit(t.Labels, t.OrganizationLabels) }

// Inherit returns a project's labels, with those of its organization's reserved ones that it does not set itself.
func Inherit(project, organization labels.Set) labels.Set {
	for key, value := range organization {
		if strings.HasPrefix(key, ReservedPrefix) && !project.Has(key) {
			project = labels.Merge(project, labels.Set{key: value})
		}
	}
	return project
}

// IsOrganizationReference reports whether a Project's owner reference is the one that the server keeps.
func IsOrganizationReference(reference metav1.OwnerReference) bool {
	return schema.FromAPIVersionAndKind(reference.APIVersion, reference.Kind).GroupKind() == schema.GroupKind{Group: resourcemanager.GroupName, Kind: "Organization"}
}

// AsOwnerIn returns references with the tenant as the only owner of its kind. One that was copied from
// elsewhere would name an owner that does not exist, and the object would be collected.
func (t *Tenant) AsOwnerIn(references []metav1.OwnerReference) []metav1.OwnerReference {
	own := t.Reference()
	kept := slices.DeleteFunc(slices.Clone(references), func(r metav1.OwnerReference) bool {
		return r.APIVersion == own.APIVersion && r.Kind == own.Kind && r.UID != own.UID
	})
	if slices.ContainsFunc(kept, func(r metav1.OwnerReference) bool { return r.UID == own.UID }) {
		return kept
	}
	return append(kept, own)
}

// Resource is that of the tenant's object.
func (t *Tenant) Resource() schema.GroupResource {
	if t.Scope.IsProject() {
		return kinds.Projects
	}
	return kinds.Organizations
}

// Reference returns an owner reference to the tenant.
func (t *Tenant) Reference() metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: resourcemanager.SchemeGroupVersion.String(), Kind: string(t.Scope.Type), Name: t.Name, UID: t.UID}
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
