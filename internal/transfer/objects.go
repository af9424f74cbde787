package transfer

import (
	"encoding/base64"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// unfinishedAnnotation marks an object that takes several writes to import, until the last. Its value is
// a checksum of what is being imported, so that only the same import, when it is run again, carries on.
const unfinishedAnnotation = tenants.ReservedPrefix + "unfinished-import"

// makePortable takes out of an object what belongs to the project that it came from, and points what names that project at another.
func makePortable(object *unstructured.Unstructured, from, to string) {
	for _, field := range []string{"uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "selfLink"} {
		unstructured.RemoveNestedField(object.Object, "metadata", field)
	}
	for _, annotation := range []string{scope.ProjectAnnotation, unfinishedAnnotation} {
		unstructured.RemoveNestedField(object.Object, "metadata", "annotations", annotation)
	}
	if object.GroupVersionKind().GroupKind() == (schema.GroupKind{Kind: "Namespace"}) {
		delete(object.Object, "status") // It is the server's own record of the namespace's deletion.
		// The server adds these to a namespace that lacks them.
		object.SetLabels(labels.Merge(object.GetLabels(), labels.Set{corev1.LabelMetadataName: object.GetName()}))
		setSpecFinalizers(object, withAll(specFinalizersOf(object), string(corev1.FinalizerKubernetes)))
	}
	if kind := object.GroupVersionKind().GroupKind(); isDefinition(kind) || kind == (schema.GroupKind{Group: kinds.Enrollments.Group, Kind: "Enrollment"}) {
		delete(object.Object, "status") // The target works it out.
	}
	// Somebody may have added this to a Secret's file. The server would move it to the data.
	if text, _ := object.Object["stringData"].(map[string]any); len(text) > 0 && object.GroupVersionKind().GroupKind() == (schema.GroupKind{Kind: "Secret"}) {
		data, _ := object.Object["data"].(map[string]any)
		data = maps.Collect(maps.All(data))
		for key, value := range text {
			plain, _ := value.(string)
			data[key] = base64.StdEncoding.EncodeToString([]byte(plain))
		}
		object.Object["data"] = data
		delete(object.Object, "stringData")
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

func specFinalizersOf(namespace *unstructured.Unstructured) []string {
	finalizers, _, _ := unstructured.NestedStringSlice(namespace.Object, "spec", "finalizers")
	return finalizers
}
func setSpecFinalizers(namespace *unstructured.Unstructured, finalizers []string) {
	namespace.Object["spec"] = map[string]any{}
	utilruntime.Must(unstructured.SetNestedStringSlice(namespace.Object, finalizers, "spec", "finalizers"))
}

// withAll appends those of more that the list lacks.
func withAll(list []string, more ...string) []string {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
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
