package admission

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/kubernetes/pkg/apis/rbac"
	rbacconversion "k8s.io/kubernetes/pkg/apis/rbac/v1"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// asked returns a write as admission sees it, in the context of its request. A nil object is a deletion.
func (f fixture) asked(t *testing.T, in scope.Scope, caller user.Info, resource schema.GroupResource, old, object runtime.Object) (context.Context, admission.Attributes) {
	operation, verb, named := admission.Update, "update", old.(metav1.Object)
	if object == nil {
		operation, verb = admission.Delete, "delete"
	}
	ctx := apirequest.WithRequestInfo(tenantstest.Context(t, f.Directory, in, caller), &apirequest.RequestInfo{Verb: verb})
	return ctx, admission.NewAttributesRecord(object, old, schema.GroupVersionKind{}, named.GetNamespace(), named.GetName(), resource.WithVersion("v1"), "", operation, nil, false, caller)
}

func bindingOf(name string, users ...string) *rbac.RoleBinding {
	binding := &rbac.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: "organization-acme", Name: name}, RoleRef: rbac.RoleRef{Kind: "ClusterRole", Name: tenants.OwnerRole}}
	for _, user := range users {
		binding.Subjects = append(binding.Subjects, rbac.Subject{Kind: rbac.UserKind, Name: user})
	}
	return binding
}

func TestTwoOwnersCannotBothLeave(t *testing.T) {
	var stored []runtime.Object
	for _, name := range []string{"first", "second"} {
		binding := &rbacv1.RoleBinding{}
		require.NoError(t, rbacconversion.Convert_rbac_RoleBinding_To_v1_RoleBinding(bindingOf(name, name), binding, nil))
		stored = append(stored, binding)
	}
	f := newFixture(t, stored...)
	owners := &lastOwners{Dependencies: f.Dependencies}
	require.NoError(t, owners.check(f.asked(t, acme, alice, kinds.RoleBindings, bindingOf("first", "first"), nil)))
	require.ErrorContains(t, owners.check(f.asked(t, acme, alice, kinds.RoleBindings, bindingOf("second", "second"), nil)), "no owner")
	assert.NoError(t, owners.check(f.asked(t, acme, operator, kinds.RoleBindings, bindingOf("second", "second"), nil)))
}

func TestASuspendedProjectsBindingMayOnlyLoseSubjects(t *testing.T) {
	f, suspended := newFixture(t), errors.New("suspended")
	f.CheckSuspended = func(context.Context, user.Info, schema.GroupResource, string) error { return suspended }
	labelled := bindingOf("x", "a")
	labelled.Labels = map[string]string{"more": "data"}
	for updated, want := range map[*rbac.RoleBinding]error{bindingOf("x", "a"): nil, bindingOf("x", "c"): suspended, bindingOf("x", "a", "b", "c"): suspended, labelled: suspended} {
		assert.ErrorIs(t, f.refuseWhileSuspended(f.asked(t, projectA, alice, kinds.RoleBindings, bindingOf("x", "a", "b"), updated)), want, updated)
	}
}

func TestAPlanThatIsInUseStays(t *testing.T) {
	project := tenantstest.Project("b", "acme", tenants.Active)
	project.Labels[tenantplane.PlanLabel] = "used"
	f := newFixture(t, project)
	for name, stays := range map[string]bool{"used": true, "unused": false} {
		err := f.keepPlansInUse(f.asked(t, platform, operator, kinds.Plans, &tenantplane.Plan{ObjectMeta: named(name)}, nil))
		assert.Equal(t, stays, apierrors.IsForbidden(err), name)
	}
}

func TestAStatusWithNoSubresourceIsThePlatformsToo(t *testing.T) {
	f, widgets := newFixture(t), schema.GroupResource{Group: "example.com", Resource: "widgets"}
	for caller, want := range map[user.Info]string{alice: "unpaid", operator: "paid"} {
		old, updated := &unstructured.Unstructured{Object: map[string]any{"status": "unpaid"}}, &unstructured.Unstructured{Object: map[string]any{"status": "paid"}}
		ctx, attributes := f.asked(t, projectA, caller, widgets, old, updated)
		request.From(ctx).Resource = tenantstest.Resolver(t, tenantstest.CRD("Widget", "v1")).AtPlatform(widgets.WithVersion("v1"))
		require.NoError(t, f.keepGuardedStatus(ctx, attributes))
		assert.Equal(t, want, updated.Object["status"], caller)
	}
}
