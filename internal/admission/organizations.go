package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// checkCustomersFields confines whoever writes an Organization with no platform grant. The rest of it is the platform's to rely on.
func checkCustomersFields(ctx context.Context, a admission.Attributes) error {
	c, ok := asTenantChange(a)
	if !ok || c.isProject || a.GetOperation() == admission.Delete || !request.From(ctx).IsCustomers {
		return nil
	}
	var touched []string
	for _, key := range changedKeys(c.old.GetLabels(), c.object.GetLabels()) {
		touched = append(touched, "the label "+key)
	}
	own := []string{tenants.DisplayNameAnnotation, tenants.DescriptionAnnotation, corev1.LastAppliedConfigAnnotation}
	for _, key := range changedKeys(c.old.GetAnnotations(), c.object.GetAnnotations()) {
		if !slices.Contains(own, key) && !c.isJudgedElsewhere(key) {
			touched = append(touched, "the annotation "+key)
		}
	}
	if !sets.New(c.old.GetFinalizers()...).Insert(c.finalizer()).Equal(sets.New(c.object.GetFinalizers()...).Insert(c.finalizer())) {
		touched = append(touched, "its finalizers")
	}
	if !equality.Semantic.DeepEqual(c.old.GetOwnerReferences(), c.object.GetOwnerReferences()) {
		touched = append(touched, "its ownerReferences")
	}
	if a.GetOperation() == admission.Update && specText(c.old, "type") != specText(c.object, "type") {
		touched = append(touched, "spec.type")
	}
	if len(touched) > 0 {
		return forbidden(a, fmt.Sprintf("only the platform's operators may set, change or remove %s: you may set spec.contactInfo, and the annotations %s and %s",
			strings.Join(touched, " or "), tenants.DisplayNameAnnotation, tenants.DescriptionAnnotation))
	}
	return nil
}
