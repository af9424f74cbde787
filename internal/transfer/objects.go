package transfer

import (
	"maps"
	"reflect"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// unfinishedAnnotation marks an object that takes several writes to import, until the last. Its value is
// a checksum of what is being imported, so that only the same import, when it is run again, carries on.
const unfinishedAnnotation = tenants.ReservedPrefix + "unfinished-import"

// makePortable takes out of an object what belongs to the project that it came from, and points what names that project at another.
func makePortable(object *unstructured.Unstructured, from, to string) {
	if object.GetDeletionTimestamp() != nil {
		object.SetFinalizers(clients.Without(clients.Without(object.GetFinalizers(), metav1.FinalizerDeleteDependents), metav1.FinalizerOrphanDependents))
	}
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	for _, annotation := range []string{scope.ProjectAnnotation, unfinishedAnnotation} {
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", annotation)
	}
	if object.GroupVersionKind().GroupKind() == (schema.GroupKind{Kind: "Namespace"}) {
		// These are the server's own record of the namespace's deletion.
		delete(object.Object, "status")
		delete(object.Object, "spec")
	}
	if isDefinition(object.GroupVersionKind().GroupKind()) {
		delete(object.Object, "status") // The target works it out.
	}
	if object.GroupVersionKind().Group == kinds.RBACGroup {
		subjects, _ := object.Object["subjects"].([]any)
		for _, subject := range subjects {
			renameAccount(subject.(map[string]any), from, to)
		}
	}
}

// renameAccount is for a subject that names service accounts as users or as a group. One of the kind ServiceAccount names no project.
func renameAccount(subject map[string]any, from, to string) {
	name, _ := subject["name"].(string)
	for _, prefix := range []string{serviceaccount.ServiceAccountUsernamePrefix, serviceaccount.ServiceAccountGroupPrefix} {
		if rest, isOld := strings.CutPrefix(name, prefix+from+"/"); isOld {
			subject["name"] = prefix + to + "/" + rest
		}
	}
}

// contentOf is what a person or a tool put in a portable object, without what controllers add to it.
func contentOf(object *unstructured.Unstructured) map[string]any {
	content := maps.Clone(object.Object)
	delete(content, "status")
	content["metadata"] = []labels.Set{labels.Merge(object.GetLabels(), nil), labels.Merge(object.GetAnnotations(), nil)}
	return content
}

func haveSameContent(a, b *unstructured.Unstructured) bool {
	return reflect.DeepEqual(contentOf(a), contentOf(b))
}

func subjectsOf(binding *unstructured.Unstructured) []any {
	subjects, _ := binding.Object["subjects"].([]any)
	return subjects
}

// isCreatorsBinding is true for the one that the server makes for each new tenant.
func isCreatorsBinding(at id, in scope.Scope) bool {
	resource := kinds.ClusterRoleBindings
	if in.Type == scope.Organization {
		resource = kinds.RoleBindings
	}
	return at.resource == resource && at.name == tenants.OwnerRole
}
