package flat

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/providers"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// translation gives one project's objects of one resource their flat names.
type translation struct {
	provider *provider
	resource schema.GroupResource
	project  providers.Project
}

func (v *visit) translation() translation {
	return translation{provider: v.provider, resource: v.resource, project: v.project}
}

func (t translation) flat(namespace string) string {
	if namespace == "" {
		return ""
	}
	return t.provider.names.flat(t.project, namespace)
}

// Apply takes one of the server's own Go types, or an object that is unstructured.
func (t translation) Apply(object runtime.Object) {
	metadata := object.(metav1.Object)
	if references := metadata.GetOwnerReferences(); slices.ContainsFunc(references, isNamespace) {
		for i, owner := range references {
			if isNamespace(owner) {
				references[i].Name = t.flat(owner.Name)
			}
		}
		metadata.SetOwnerReferences(references)
	}
	if t.resource == kinds.Namespaces {
		t.showNamespace(metadata)
		return
	}
	if namespace := metadata.GetNamespace(); namespace != "" {
		metadata.SetNamespace(t.flat(namespace))
	}
	for _, field := range namespacesIn(object) {
		*field = t.flat(*field)
	}
	if generic, isGeneric := object.(*unstructured.Unstructured); isGeneric {
		for _, field := range t.provider.fields[t.resource] {
			field.rename(generic.Object, t.flat)
		}
	}
}

// addedLabels are on each Namespace as it is shown, in place of any that a customer has set.
var addedLabels = []string{tenantplane.ProjectLabel, tenantplane.OrganizationLabel, tenantplane.NamespaceLabel}

func (t translation) showNamespace(namespace metav1.Object) {
	name := namespace.GetName()
	namespace.SetName(t.flat(name))
	namespace.SetLabels(labels.Merge(namespace.GetLabels(), labels.Set{
		corev1.LabelMetadataName:      namespace.GetName(),
		tenantplane.ProjectLabel:      t.project.Name,
		tenantplane.OrganizationLabel: t.project.Organization,
		tenantplane.NamespaceLabel:    name,
	}))
}
