package admission

import (
	"context"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// keepGuardedStatus is for a version with no status subresource, whose status is written with the rest. As upstream
// does where there is one, it ignores the change. It cannot refuse, since the schema's defaults look like a change too.
func (d Dependencies) keepGuardedStatus(ctx context.Context, a admission.Attributes) error {
	object, isCustom := a.GetObject().(*unstructured.Unstructured)
	if request.Scope(ctx).Type == scope.Platform || !isCustom || a.GetSubresource() != "" {
		return nil
	}
	r := request.From(ctx).Resource
	if r.CRD == nil && !r.IsPrivate() {
		return apistatus.Unavailable("the definition of %s has only just been read", r.GroupResource())
	}
	if pass := request.PassOf(ctx); !r.GuardsStatus || pass != nil && pass.WritesStatus() {
		return nil
	}
	var before any
	if old, ok := a.GetOldObject().(*unstructured.Unstructured); ok {
		before = old.Object["status"]
	}
	subresources, _ := apihelpers.GetSubresourcesForVersion(r.CRD, a.GetResource().Version)
	if subresources != nil && subresources.Status != nil || equality.Semantic.DeepEqual(before, object.Object["status"]) || d.hasPlatformGrant(ctx, a) {
		return nil
	}
	delete(object.Object, "status")
	if before != nil {
		object.Object["status"] = runtime.DeepCopyJSONValue(before)
	}
	warning.AddWarning(ctx, "", "the status is left as it was: "+kinds.StatusIsThePlatforms)
	return nil
}

var statusWriters = []string{kinds.StatusWritersPlatform, kinds.StatusWritersProject}

// checkCRDAnnotations looks only at a value that has changed. Release 1 let these hold anything.
func checkCRDAnnotations(ctx context.Context, a admission.Attributes) error {
	crd, ok := a.GetObject().(*apiextensions.CustomResourceDefinition)
	if !ok || inProject(ctx) {
		return nil
	}
	var before map[string]string
	if old, ok := a.GetOldObject().(metav1.Object); ok {
		before = old.GetAnnotations()
	}
	var errs field.ErrorList
	for _, key := range changedKeys(before, crd.Annotations) {
		switch value, isSet := crd.Annotations[key]; {
		case isSet && key == kinds.StatusWritersAnnotation && !slices.Contains(statusWriters, value):
			errs = append(errs, field.NotSupported(field.NewPath("metadata", "annotations").Key(key), value, statusWriters))
		case isSet && key == kinds.UserFieldAnnotation && !kinds.IsFieldPath(value):
			errs = append(errs, field.Invalid(field.NewPath("metadata", "annotations").Key(key), value, "must be a path such as .spec.user"))
		}
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), crd.Name, errs)
	}
	return nil
}
