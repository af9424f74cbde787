package admission

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// stamp tells webhooks and policies which project an object is in, whatever its writer has said.
func stamp(ctx context.Context, a admission.Attributes) error {
	eachPerProjectObject(a, func(object metav1.Object) { objects.Stamp(object, request.Scope(ctx)) })
	return nil
}

// unstamp is for a dry run, whose answer is the object that admission has seen.
func unstamp(ctx context.Context, a admission.Attributes) error {
	if !request.SpansProjects(ctx) {
		eachPerProjectObject(a, objects.Unstamp)
	}
	return nil
}

func eachPerProjectObject(a admission.Attributes, visit func(metav1.Object)) {
	resource := a.GetResource().GroupResource()
	if kinds.ClassOf(resource) != kinds.PerProject {
		return
	}
	for _, side := range [...]runtime.Object{a.GetObject(), a.GetOldObject()} {
		if object, ok := side.(metav1.Object); ok {
			visit(object)
		}
	}
}
