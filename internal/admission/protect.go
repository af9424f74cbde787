package admission

import (
	"context"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/kubernetes/pkg/apis/rbac"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/jsonshape"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// protectPlatformRoleNames closes a way around the escalation check. A project's
// ClusterRole hides the platform's of the same name, so someone could make an empty
// "cluster-admin", bind it, and then delete it.
func (d Dependencies) protectPlatformRoleNames(ctx context.Context, a admission.Attributes) error {
	if request.Scope(ctx).Type != scope.Project || a.GetResource().GroupResource() != kinds.ClusterRoles || a.GetOperation() == admission.Update ||
		!d.RBAC.IsPlatformClusterRole(nameOf(a)) {
		return nil
	}
	decision, _, _ := d.Authorizer.Authorize(ctx, authorizer.AttributesRecord{
		User: a.GetUserInfo(), Verb: "escalate", ResourceRequest: true,
		APIGroup: kinds.ClusterRoles.Group, APIVersion: "*", Resource: kinds.ClusterRoles.Resource, Name: nameOf(a),
	})
	if decision != authorizer.DecisionAllow {
		return forbidden(a, `the platform has a ClusterRole of this name, so creating or deleting one takes the verb "escalate"`)
	}
	return nil
}

// checkDepth sees the finished object, with its managed fields and whatever a webhook has added.
func checkDepth(_ context.Context, a admission.Attributes) error {
	depth := 0
	switch object := a.GetObject().(type) {
	case runtime.Unstructured:
		depth = jsonshape.DepthOf(object.UnstructuredContent())
	case metav1.Object:
		depth = jsonshape.DepthOfManagedFields(object.GetManagedFields())
	}
	if depth > jsonshape.MaxDepth {
		return apistatus.Errorf(http.StatusBadRequest, "the object, with its managedFields, is nested %d deep, and the limit is %d", depth, jsonshape.MaxDepth)
	}
	return nil
}

// maxPermissions is several times what the largest real roles spell out.
const maxPermissions = 20_000

// boundRoles keeps a tenant's roles cheap to evaluate. It runs with the mutating plugins
// because upstream's escalation check, which multiplies every rule out, comes before validation.
func boundRoles(ctx context.Context, a admission.Attributes) error {
	if request.Scope(ctx).Type == scope.Platform {
		return nil
	}
	var rules []rbac.PolicyRule
	switch role := a.GetObject().(type) {
	case *rbac.Role:
		rules = role.Rules
	case *rbac.ClusterRole:
		rules = role.Rules
	}
	permissions := 0.0 // The product can overflow an integer.
	for _, rule := range rules {
		targets := float64(len(rule.APIGroups))*float64(len(rule.Resources))*float64(max(1, len(rule.ResourceNames))) + float64(len(rule.NonResourceURLs))
		permissions += targets * float64(len(rule.Verbs))
	}
	if permissions > maxPermissions {
		return forbidden(a, fmt.Sprintf("its rules multiply out to %.0f permissions, and the limit is %d; use wildcards, or split it", permissions, maxPermissions))
	}
	return nil
}
