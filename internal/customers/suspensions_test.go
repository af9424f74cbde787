package customers

import (
	"testing"

	"github.com/stretchr/testify/assert"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/storagetest"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestWhichWritesASuspensionRefuses(t *testing.T) {
	suspension := func(project, phase string) metav1.Object {
		s := &resourcemanager.ProjectSuspension{ObjectMeta: metav1.ObjectMeta{UID: "u"}}
		s.SetGroupVersionKind(resourcemanager.SchemeGroupVersion.WithKind("ProjectSuspension"))
		s.Spec.ProjectRef.Name, s.Spec.Reason, s.Status.Phase = project, "Billing", phase
		return s
	}
	const folder = "resourcemanager.miloapis.com/projectsuspensions/"
	var suspensions *Suspensions
	storagetest.Source(t, map[string]metav1.Object{
		folder + "_platform/a": suspension("suspended", ""), folder + "_platform/b": suspension("going", ""),
		folder + "_platform/c": suspension("lifted", resourcemanager.SuspensionLifted), folder + "lifted/d": suspension("lifted", ""),
	}, func(source objects.Source) { suspensions = NewSuspensions(source) })
	go suspensions.Run(t.Context())
	directory := tenantstest.Directory(t,
		tenantstest.Project("suspended", "acme", tenants.Active), tenantstest.Project("lifted", "acme", tenants.Active), tenantstest.Project("going", "acme", tenants.Terminating))
	for _, test := range []struct {
		project   string
		resource  schema.GroupResource
		isRefused bool
	}{
		{project: "suspended", resource: kinds.Leases, isRefused: true},
		{project: "suspended", resource: kinds.SelfSubjectReviews},
		{project: "lifted", resource: kinds.Secrets},
		{project: "going", resource: kinds.Secrets, isRefused: true},
		{project: "going", resource: kinds.Leases},
	} {
		alice := tenantstest.User("alice")
		err := suspensions.CheckWrite(tenantstest.Context(t, directory, scope.ForProject(test.project), alice), alice, test.resource, "x")
		assert.Equal(t, test.isRefused, apierrors.IsForbidden(err), "%v: %v", test, err)
	}
}
