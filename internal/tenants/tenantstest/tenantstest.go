// Package tenantstest gives unit tests a directory of tenants, and the storage behind it,
// from plain API objects. It opens no socket.
package tenantstest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/tools/cache"
	fcache "k8s.io/client-go/tools/cache/testing"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Directory returns a directory of the Organizations and Projects among objects.
// It hears of the Projects that are OnlyStored once it asks for the last change.
func Directory(t testing.TB, objects ...runtime.Object) *directory.Directory {
	projects := fcache.NewFakeControllerSource()
	var lastChange int64
	add := func(project runtime.Object) {
		projects.Add(project.DeepCopyObject())
		lastChange++
	}
	for _, project := range cached[*resourcemanager.Project](objects) {
		add(project)
	}
	catchUp := sync.OnceFunc(func() {
		for _, object := range objects {
			if marked, ok := object.(onlyStored); ok {
				if project, ok := marked.Object.(*resourcemanager.Project); ok {
					add(project)
				}
			}
		}
	})
	directory := directory.New(Client(t, objects...), directory.Feeds{
		Projects: projects,
		LastProjectChange: func(context.Context) (int64, error) {
			catchUp()
			return lastChange, nil
		},
	}, limits.NewDefaults())
	Fill[*resourcemanager.Organization](t, directory.Organizations.GetStore(), objects)
	Fill[*tenantplane.Plan](t, directory.Plans.GetStore(), objects)
	go directory.Projects.RunWithContext(t.Context())
	require.True(t, cache.WaitFor(t.Context(), "", directory.Projects.HasSyncedChecker()))
	return directory
}

// Client returns clients that read tenantplane's kinds from objects.
func Client(t testing.TB, objects ...runtime.Object) *clients.Tenantplane {
	client, err := clients.NewSet(platformConfig(objects))
	require.NoError(t, err)
	return client.Tenantplane
}

// Context returns the context of an authenticated request to a server that has synced, and has only its built-in kinds.
func Context(t testing.TB, directory *directory.Directory, s scope.Scope, caller user.Info) context.Context {
	return ContextWith(t, directory, Resolver(t), s, caller)
}

// ContextWith is Context for a server that has other resources.
func ContextWith(t testing.TB, directory *directory.Directory, resolver *resources.Resolver, s scope.Scope, caller user.Info) context.Context {
	ctx := apirequest.WithUser(scope.WithScope(t.Context(), s), caller)
	return request.Sources{FindTenant: directory.ForRequest, Resolver: resolver}.Open(ctx)
}

// User returns an authenticated user whose UID is NAME-uid.
func User(name string, groups ...string) user.Info {
	return &user.DefaultInfo{Name: name, UID: name + "-uid", Groups: append([]string{user.AllAuthenticated}, groups...)}
}

// Anonymous returns the user of a request with no credentials.
func Anonymous() user.Info {
	return &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}}
}

// Server returns the user that the server's own controllers are.
func Server() user.Info { return User(user.APIServerUser, user.SystemPrivilegedGroup) }

// Organization returns one in a phase, whose UID is NAME-uid.
func Organization(name string, phase tenants.Phase) *resourcemanager.Organization {
	organization := &resourcemanager.Organization{}
	organization.ObjectMeta, organization.Status.Conditions = inPhase(name, phase)
	organization.Finalizers = []string{tenants.OrganizationFinalizer}
	return organization
}

// Project returns one in a phase, whose UID is NAME-uid.
func Project(name, organization string, phase tenants.Phase) *resourcemanager.Project {
	project := &resourcemanager.Project{}
	project.ObjectMeta, project.Status.Conditions = inPhase(name, phase)
	project.Finalizers = []string{tenants.ProjectFinalizer}
	project.Labels[resourcemanager.OrganizationLabel] = organization
	project.Spec.OwnerRef = resourcemanager.OwnerReference{Kind: "Organization", Name: organization}
	return project
}

func inPhase(name string, phase tenants.Phase) (metav1.ObjectMeta, []metav1.Condition) {
	object := metav1.ObjectMeta{Name: name, UID: types.UID(name + "-uid"), Labels: map[string]string{}, Annotations: map[string]string{}}
	if phase != tenants.Initializing && phase != tenants.Abandoned {
		object.Annotations[tenants.InitializedAnnotation] = string(object.UID)
	}
	if phase.IsDeleting() {
		object.DeletionTimestamp = new(metav1.Now())
	}
	if phase.IsServed() {
		return object, []metav1.Condition{{Type: resourcemanager.ConditionReady, Status: metav1.ConditionTrue}}
	}
	return object, nil
}

// Request returns a request such as "GET /api/v1/secrets", with its RequestInfo added to ctx.
func Request(t testing.TB, ctx context.Context, line string) *http.Request {
	method, target, _ := strings.Cut(line, " ")
	req := httptest.NewRequest(method, target, nil)
	info, err := requestInfo(req)
	require.NoError(t, err)
	return req.WithContext(apirequest.WithRequestInfo(ctx, info))
}
