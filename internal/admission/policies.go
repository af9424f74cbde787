package admission

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/kubernetes/pkg/apis/admissionregistration"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/policyfile"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// validatePolicy refuses what a policy file would be refused for, and returns the
// findings of `policy check` as warnings.
func (d Dependencies) validatePolicy(ctx context.Context, a admission.Attributes) error {
	object, ok := a.GetObject().(*unstructured.Unstructured)
	if !ok || a.GetResource().GroupResource() != kinds.Policies || a.GetSubresource() != "" {
		return nil
	}
	policy := discovery.Policy{DiscoveryContextPolicy: &v1alpha1.DiscoveryContextPolicy{}}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, policy.DiscoveryContextPolicy); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if errs := policyfile.Validate(policy.DiscoveryContextPolicy); len(errs) > 0 {
		return apierrors.NewInvalid(a.GetKind().GroupKind(), policy.Name, errs)
	}
	set := d.Policy.Set()
	set.Policies = append(slices.DeleteFunc(slices.Clone(set.Policies), func(p discovery.Policy) bool {
		return p.File == "" && p.Name == policy.Name
	}), policy)
	if err := set.CheckLimits(d.Policy.ProjectLabels); err != nil {
		return admission.NewForbidden(a, err)
	}
	for _, finding := range set.Check(policy, d.Catalog.Current().Resources) {
		warning.AddWarning(ctx, "", finding.String())
	}
	if !set.Filtering {
		warning.AddWarning(ctx, "", "policies have no effect until the DiscoveryContextFilter feature gate is on")
	}
	return nil
}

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
