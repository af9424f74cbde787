package admission

import (
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/kubernetes/pkg/apis/admissionregistration"
	"k8s.io/kubernetes/pkg/apis/core"
	"k8s.io/kubernetes/pkg/apis/rbac"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyfile"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
)

// warnOfUnknownContexts catches a typo that would otherwise hide an API in silence.
func warnOfUnknownContexts(ctx context.Context, a admission.Attributes) error {
	object, ok := a.GetObject().(metav1.Object)
	if resource := a.GetResource().GroupResource(); !ok || inProject(ctx) || a.GetSubresource() != "" || resource != kinds.CRDs && resource != kinds.APIServices {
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
	if params != nil && params.Namespace == "" && !inProject(ctx) {
		warning.AddWarning(ctx, "", "parameters are read at the platform, never in a project: if their kind is namespaced, set spec.paramRef.namespace")
	}
	return nil
}

func warnOfTokenSecrets(ctx context.Context, a admission.Attributes) error {
	if secret, ok := a.GetObject().(*core.Secret); ok && secret.Type == core.SecretTypeServiceAccountToken && len(secret.Data[core.ServiceAccountTokenKey]) == 0 {
		warning.AddWarning(ctx, "", "nothing here fills a Secret of this type with a token: use `kubectl create token ACCOUNT` instead")
	}
	return nil
}

// warnOfMissingRole is how a tenant, who cannot read the platform's roles, finds a typo. It speaks
// only on a dry run, because a folder of manifests often creates a binding just before its role.
func (d Dependencies) warnOfMissingRole(ctx context.Context, a admission.Attributes) error {
	var role rbac.RoleRef
	switch binding := a.GetObject().(type) {
	case *rbac.RoleBinding:
		role = binding.RoleRef
	case *rbac.ClusterRoleBinding:
		role = binding.RoleRef
	default:
		return nil
	}
	if a.IsDryRun() && !d.RBAC.HasRole(ctx, request.Scope(ctx), a.GetNamespace(), rbacv1.RoleRef(role)) {
		warning.AddWarning(ctx, "", fmt.Sprintf("%s: %s %q does not exist, so this binding grants nothing", tenants.NoSuchRole, role.Kind, role.Name))
	}
	return nil
}
