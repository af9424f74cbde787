package admission

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// protectOwnCRDs stops one `kubectl delete crd` from deleting every tenant.
func protectOwnCRDs(_ context.Context, a admission.Attributes) error {
	if a.GetOperation() == admission.Delete && a.GetResource().GroupResource() == kinds.CRDs && kinds.IsOwn(schema.ParseGroupResource(nameOf(a))) {
		return forbidden(a, "the server needs this kind, and deleting its definition would delete all of its objects")
	}
	return nil
}

// protectPlatformRoleNames closes a way around the escalation check. A project's
// ClusterRole hides the platform's of the same name, so someone could make an empty
// "cluster-admin", bind it, and then delete it.
func (d Dependencies) protectPlatformRoleNames(ctx context.Context, a admission.Attributes) error {
	s, _ := scope.From(ctx)
	if s.Type != scope.Project || a.GetResource().GroupResource() != kinds.ClusterRoles || a.GetOperation() == admission.Update ||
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
