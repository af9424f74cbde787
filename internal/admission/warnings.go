package admission

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/kubernetes/pkg/apis/admissionregistration"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyfile"
	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
)

// warnOfUnknownContexts catches a typo that would otherwise hide an API in silence.
func warnOfUnknownContexts(ctx context.Context, a admission.Attributes) error {
	object, ok := a.GetObject().(metav1.Object)
	if resource := a.GetResource().GroupResource(); !ok || a.GetSubresource() != "" || resource != kinds.CRDs && resource != kinds.APIServices {
		return nil
	}
	for _, word := range policyfile.ParseParentContexts(object.GetAnnotations()[v1alpha1.ParentContextsAnnotation]).Unknown {
		warning.AddWarning(ctx, "", fmt.Sprintf("%s: %q is ignored, as it is none of %v", v1alpha1.ParentContextsAnnotation, word, policyfile.Contexts))
	}
	return nil
}

// warnOfRelativeParams catches a binding that expects parameters beside the object. They
// are always read at the platform. Only the policy says whether their kind has namespaces.
func warnOfRelativeParams(ctx context.Context, a admission.Attributes) error {
	var params *admissionregistration.ParamRef
	switch binding := a.GetObject().(type) {
	case *admissionregistration.ValidatingAdmissionPolicyBinding:
		params = binding.Spec.ParamRef
	case *admissionregistration.MutatingAdmissionPolicyBinding:
		params = binding.Spec.ParamRef
	}
	if params != nil && params.Namespace == "" {
		warning.AddWarning(ctx, "", "parameters are read at the platform, never in a project: if their kind is namespaced, set spec.paramRef.namespace")
	}
	return nil
}
