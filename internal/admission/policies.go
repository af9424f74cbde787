package admission

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyfile"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// validatePolicy checks what the CRD's schema cannot: the selector, and the limits on all
// policies together. It returns the findings of `policy check` as warnings.
func (d Dependencies) validatePolicy(ctx context.Context, a admission.Attributes) error {
	object, ok := a.GetObject().(*unstructured.Unstructured)
	if !ok || a.GetResource().GroupResource() != kinds.Policies || a.GetSubresource() != "" {
		return nil
	}
	policy := discovery.Policy{DiscoveryContextPolicy: &v1alpha1.DiscoveryContextPolicy{}}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, policy.DiscoveryContextPolicy); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	if errs := policyfile.ValidateSelector(policy.DiscoveryContextPolicy); len(errs) > 0 {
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
