package admission

import (
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// keepRecord carries tenants.InitializedAnnotation over, so that a manifest which lacks it
// or was copied from another tenant can be applied as it is. Only the server sets it.
func keepRecord(_ context.Context, a admission.Attributes) error {
	c, ok := asTenantChange(a)
	if ok && a.GetOperation() != admission.Delete && !c.isServerRecording() {
		c.object.SetAnnotations(with(c.object.GetAnnotations(), tenants.InitializedAnnotation, recordOf(c.old)))
	}
	return nil
}

// checkRecord lets no write, not even a webhook's or the server's own, make an initialized tenant look new.
func checkRecord(_ context.Context, a admission.Attributes) error {
	c, ok := asTenantChange(a)
	if !ok || a.GetOperation() == admission.Delete {
		return nil
	}
	if recordOf(c.object) != recordOf(c.old) && !c.isServerRecording() {
		return forbidden(a, fmt.Sprintf("only the server sets the annotation %s, and nobody may change it", tenants.InitializedAnnotation))
	}
	before, err := phaseOf(c.old)
	if err != nil {
		return err
	}
	after, err := phaseOf(c.object)
	if err != nil {
		return err
	}
	if before == tenants.Active && after == tenants.Initializing {
		// Release 1 set it up, and Ready is the only sign of that until a controller adds the record.
		return apierrors.NewConflict(a.GetResource().GroupResource(), a.GetName(),
			fmt.Errorf("it must stay Ready until it has the annotation %s", tenants.InitializedAnnotation))
	}
	return nil
}

// isServerRecording reports whether this is the one write that adds the record.
func (c tenantChange) isServerRecording() bool {
	return c.GetOperation() == admission.Update && tenants.IsServer(c.GetUserInfo()) && !tenants.IsRecorded(c.old) && tenants.IsRecorded(c.object)
}

func recordOf(tenant metav1.Object) string {
	return tenant.GetAnnotations()[tenants.InitializedAnnotation]
}

func phaseOf(tenant *unstructured.Unstructured) (tenants.Phase, error) {
	// An Organization's status has the same fields.
	var status resourcemanager.ProjectStatus
	fields, _ := tenant.Object["status"].(map[string]any)
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(fields, &status); err != nil {
		return "", err
	}
	return tenants.PhaseOf(tenant, status.Conditions), nil
}
