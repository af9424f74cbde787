package transfer

import (
	"context"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Origin says whose objects an export holds. Release 2 recorded only the project's name, and a source may not tell the rest.
type Origin struct {
	// Project is empty for an organization's own objects.
	Project         string    `json:"project,omitempty"`
	ProjectUID      types.UID `json:"projectUID,omitempty"`
	Organization    string    `json:"organization,omitempty"`
	OrganizationUID types.UID `json:"organizationUID,omitempty"`
	// Labels and Annotations are the Project's, or else the Organization's. They hold its plan and its limits.
	Labels           map[string]string                 `json:"labels,omitempty"`
	Annotations      map[string]string                 `json:"annotations,omitempty"`
	OrganizationSpec *resourcemanager.OrganizationSpec `json:"organizationSpec,omitempty"`
}

// OriginOfProject returns what a Project says of itself.
func OriginOfProject(project *resourcemanager.Project) Origin {
	o := Origin{Project: project.Name, ProjectUID: project.UID, Organization: project.Spec.OwnerRef.Name, OrganizationUID: organizationIn(project.OwnerReferences)}
	o.keep(project.ObjectMeta)
	return o
}

func organizationIn(owners []metav1.OwnerReference) types.UID {
	if at := slices.IndexFunc(owners, tenants.IsOrganizationReference); at >= 0 {
		return owners[at].UID
	}
	return ""
}

// keep leaves out what a server sets for itself.
func (o *Origin) keep(tenant metav1.ObjectMeta) {
	o.Labels, o.Annotations = maps.Clone(tenant.Labels), maps.Clone(tenant.Annotations)
	delete(o.Labels, resourcemanager.OrganizationLabel)
	for _, key := range []string{tenants.CreatorAnnotation, tenants.InitializedAnnotation, tenants.ProtectedByAnnotation} {
		delete(o.Annotations, key)
	}
}

// Whose returns what any member can learn of the client's project. In an organization, it speaks of a project that is yet to be created.
func (c Client) Whose(ctx context.Context) Origin {
	var o Origin
	name := tenantplane.NewProjectUsage
	if c.Scope.IsProject() {
		o.Project, name = c.Scope.Name, c.Scope.Name
	}
	if used, err := c.Usages.Get(ctx, name, metav1.GetOptions{}); err == nil {
		o.ProjectUID, o.Organization, o.OrganizationUID = used.UID, used.Organization, organizationIn(used.OwnerReferences)
	} else if c.Scope.IsProject() {
		o.Organization = c.Organization(ctx)
	} else {
		o.Organization = c.Scope.Name
	}
	return o
}

// Origin is Whose, with the labels and annotations of the client's tenant. With an error it lacks those.
func (c Client) Origin(ctx context.Context) (Origin, error) {
	o, ask := c.Whose(ctx), c.In(scope.ForPlatform())
	if !c.Scope.IsProject() {
		organization, err := ask.Organizations.Get(ctx, c.Scope.Name, metav1.GetOptions{})
		if err == nil {
			o.OrganizationUID, o.OrganizationSpec = organization.UID, &organization.Spec
			o.keep(organization.ObjectMeta)
		}
		return o, err
	}
	if o.Organization != "" {
		ask = c.In(scope.ForOrganization(o.Organization))
	}
	project, err := ask.Projects.Get(ctx, c.Scope.Name, metav1.GetOptions{})
	if err != nil {
		return o, err
	}
	return OriginOfProject(project), nil
}

// IsOfAnotherOrganization is false where either side does not say.
func (o Origin) IsOfAnotherOrganization(other Origin) bool {
	differ := func(a, b string) bool { return a != "" && b != "" && a != b }
	return differ(o.Organization, other.Organization) || differ(string(o.OrganizationUID), string(other.OrganizationUID))
}
