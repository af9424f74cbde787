package storage

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestTreatmentOfAnUnreadableObject(t *testing.T) {
	server := &user.DefaultInfo{Name: user.APIServerUser, Groups: []string{user.SystemPrivilegedGroup}}
	admin := &user.DefaultInfo{Name: "admin", Groups: []string{user.SystemPrivilegedGroup}}
	platform, project := scope.ForPlatform(), scope.ForProject("a")
	webhooks := schema.GroupResource{Group: kinds.AdmissionGroup, Resource: "validatingwebhookconfigurations"}
	for name, test := range map[string]struct {
		scope    scope.Scope
		caller   user.Info
		verb     string
		resource schema.GroupResource
		want     objects.Treatment
	}{
		"a list in its project":              {scope: project, caller: admin, verb: "list", resource: kinds.Secrets, want: objects.Fail},
		"a list at the platform":             {scope: platform, caller: admin, verb: "list", resource: kinds.Secrets, want: objects.Fail},
		"a get by the server":                {scope: project, caller: server, verb: "get", resource: kinds.Secrets, want: objects.Fail},
		"a delete":                           {scope: project, caller: admin, verb: "delete", resource: kinds.Secrets, want: objects.StandIn},
		"a delete of the collection":         {scope: project, caller: admin, verb: "deletecollection", resource: kinds.Secrets, want: objects.StandIn},
		"a controller's list in its project": {scope: project, caller: server, verb: "list", resource: kinds.Secrets, want: objects.StandIn},
		"a watch of all projects":            {scope: scope.ForAllProjects(), caller: admin, verb: "watch", resource: kinds.Roles, want: objects.Skip},
		"a project's list of CRDs":           {scope: project, caller: admin, verb: "list", resource: kinds.CRDs, want: objects.Conceal},
		"an organization deletes its Projects": {
			scope: scope.ForOrganization("acme"), caller: admin, verb: "deletecollection", resource: kinds.Projects, want: objects.Conceal,
		},
		"the server follows CRDs":     {scope: platform, caller: server, verb: "watch", resource: kinds.CRDs, want: objects.Skip},
		"the server follows grants":   {scope: platform, caller: server, verb: "watch", resource: kinds.ClusterRoleBindings, want: objects.Withdraw},
		"the server follows webhooks": {scope: platform, caller: server, verb: "watch", resource: webhooks, want: objects.Fail},
	} {
		t.Run(name, func(t *testing.T) {
			ctx := apirequest.WithUser(scope.WithScope(t.Context(), test.scope), test.caller)
			ctx = apirequest.WithRequestInfo(ctx, &apirequest.RequestInfo{Verb: test.verb, Resource: test.resource.Resource})
			assert.Equal(t, test.want, treatment(ctx, test.resource, kinds.ClassOf(test.resource) == kinds.PlatformWide, test.verb != "get" && test.verb != "delete"))
		})
	}
}
