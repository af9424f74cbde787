package admission

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/kubernetes/pkg/apis/rbac"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// refuseWhileSuspended lets an object that is being deleted lose its finalizers, and a binding lose subjects.
func (d Dependencies) refuseWhileSuspended(ctx context.Context, a admission.Attributes) error {
	if old, ok := a.GetOldObject().(metav1.Object); a.GetOperation() == admission.Delete || ok && old.GetDeletionTimestamp() != nil || onlyRemovesSubjects(a) {
		return nil
	}
	return d.CheckSuspended(ctx, a.GetUserInfo(), a.GetResource().GroupResource(), nameOf(a))
}

func onlyRemovesSubjects(a admission.Attributes) bool {
	after, before := bindingPartsOf(a.GetObject()), bindingPartsOf(a.GetOldObject())
	isNew := func(subject rbac.Subject) bool { return !slices.Contains(before.subjects, subject) }
	return len(after.subjects) < len(before.subjects) && !slices.ContainsFunc(after.subjects, isNew) && equality.Semantic.DeepEqual(after.metadata, before.metadata)
}

// bindingParts are what a client can change in a binding.
type bindingParts struct {
	subjects []rbac.Subject
	metadata metav1.ObjectMeta
}

func bindingPartsOf(object runtime.Object) (parts bindingParts) {
	var all metav1.ObjectMeta
	switch binding := object.(type) {
	case *rbac.RoleBinding:
		parts.subjects, all = binding.Subjects, binding.ObjectMeta
	case *rbac.ClusterRoleBinding:
		parts.subjects, all = binding.Subjects, binding.ObjectMeta
	}
	parts.metadata = metav1.ObjectMeta{Labels: all.Labels, Annotations: all.Annotations, Finalizers: all.Finalizers, OwnerReferences: all.OwnerReferences}
	return parts
}

// asSuspension returns nils unless the request creates a ProjectSuspension, or updates its spec. On a create, old is nil.
func asSuspension(a admission.Attributes) (suspension, old *unstructured.Unstructured) {
	if a.GetResource().GroupResource() != kinds.Suspensions || a.GetSubresource() != "" {
		return nil, nil
	}
	suspension, _ = a.GetObject().(*unstructured.Unstructured)
	old, _ = a.GetOldObject().(*unstructured.Unstructured)
	return suspension, old
}

func specText(object *unstructured.Unstructured, path ...string) string {
	text, _, _ := unstructured.NestedString(object.Object, append([]string{"spec"}, path...)...)
	return text
}

// prepareSuspension says who asked, and makes the project the suspension's owner.
func (d Dependencies) prepareSuspension(ctx context.Context, a admission.Attributes) error {
	suspension, old := asSuspension(a)
	if suspension == nil {
		return nil
	}
	if s := request.Scope(ctx); s.IsProject() {
		warning.AddWarning(ctx, "", "a ProjectSuspension that is stored in a project has no effect: only the platform's suspend anything")
		return nil
	}
	requestedBy, name := a.GetUserInfo().GetName(), specText(suspension, "projectRef", "name")
	if old != nil {
		requestedBy = specText(old, "requestedBy")
	}
	if specText(suspension, "requestedBy") == "" && requestedBy != "" {
		if err := unstructured.SetNestedField(suspension.Object, requestedBy, "spec", "requestedBy"); err != nil {
			return apierrors.NewBadRequest(err.Error())
		}
	}
	if old != nil || name == "" {
		return nil // The schema asks for a name.
	}
	s := scope.ForProject(name)
	project, err := d.Directory.Lookup(ctx, s)
	if apierrors.IsNotFound(err) || s.Validate() != nil {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), nameOf(a), field.ErrorList{
			field.Invalid(field.NewPath("spec", "projectRef", "name"), name, "project not found"),
		})
	}
	if err != nil {
		return err
	}
	suspension.SetOwnerReferences(project.AsOwnerIn(suspension.GetOwnerReferences()))
	return nil
}

func checkSuspensionUpdate(_ context.Context, a admission.Attributes) error {
	suspension, old := asSuspension(a)
	if suspension == nil || old == nil {
		return nil
	}
	var errs field.ErrorList
	for _, path := range [][]string{{"projectRef", "name"}, {"reason"}, {"reinstateAuthority"}, {"requestedBy"}} {
		if now := specText(suspension, path...); now != specText(old, path...) {
			errs = append(errs, field.Invalid(field.NewPath("spec", path...), now, path[0]+" is immutable"))
		}
	}
	if len(errs) > 0 {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), nameOf(a), errs)
	}
	return nil
}
