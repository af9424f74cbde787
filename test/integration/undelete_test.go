package integration_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/dynamic/dynamicinformer"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	deletedProjects      = "/apis/tenantplane.io/v1alpha1/deletedprojects"
	deletedOrganizations = "/apis/tenantplane.io/v1alpha1/deletedorganizations"
)

// runSizeOperator has an ordinary informer keep each widget's phase equal to its size.
func runSizeOperator(t *testing.T, cluster *harness.Client) {
	client, resource := dynamic.NewForConfigOrDie(cluster.Config), schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "widgets"}
	reconcile := func(object any) {
		w := object.(*unstructured.Unstructured)
		size, _, _ := unstructured.NestedInt64(w.Object, "spec", "size")
		// It may have gone, and the next resync tries again.
		_, _ = client.Resource(resource).Namespace(w.GetNamespace()).Patch(t.Context(), w.GetName(), types.MergePatchType,
			fmt.Appendf(nil, `{"status": {"phase": "size-%d"}}`, size), metav1.PatchOptions{}, "status")
	}
	informer := dynamicinformer.NewFilteredDynamicInformer(client, resource, "", time.Second, nil, nil).Informer()
	_, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{AddFunc: reconcile, UpdateFunc: func(_, object any) { reconcile(object) }})
	require.NoError(t, err)
	go informer.RunWithContext(t.Context())
}

func TestAnOwnerBringsBackANamespaceAProjectAndAnOrganization(t *testing.T) {
	t.Parallel()
	harness.Program(t, "helm")
	s := harness.Start(t)
	defineWidgets(s)
	runSizeOperator(t, flatClientOf(t, startCerts(s, "offers: [example.com], rules: "+certsRules), "certs"))
	acme := s.Organization("acme", "alice")
	web, alice := acme.Project("web"), plugin{t: t, kubeconfig: s.As("alice").Kubeconfig()}
	web.Create(enrollments, enrollInCerts)
	web.AwaitBody("/apis", "example.com")
	web.AwaitBody("/openapi/v3", "example.com")
	run := func(as *harness.Client, program, line string) {
		command := exec.CommandContext(t.Context(), harness.Program(t, program), strings.Fields(line)...)
		command.Env = append(os.Environ(), "KUBECONFIG="+as.Kubeconfig(), "HOME="+t.TempDir())
		result := harness.Run(t, command)
		require.Zero(t, result.Code, "%s %s: %s", program, line, result.Stderr)
	}
	const app = "/apis/example.com/v1/namespaces/shop/widgets/app"
	run(web, "helm", "install app testdata/chart --namespace shop --create-namespace")
	uid, size := web.AwaitBody(app, "size-1").Object().UID, 1
	carriesOn := func() {
		t.Helper()
		back := web.Get(app)
		assert.Equal(t, uid, back.Object().UID)
		assert.Equal(t, fmt.Sprint("size-", size), back.Field("status", "phase"))
		size++
		run(web, "helm", fmt.Sprint("upgrade app testdata/chart --namespace shop --set size=", size))
		web.AwaitBody(app, fmt.Sprint("size-", size))
		assert.Len(t, web.Get("/api/v1/namespaces/shop/secrets?labelSelector=owner=helm").Names(), size)
	}

	run(web, "kubectl", "delete namespace shop")
	alice.run("restore web --namespace shop --yes --at " + activityOf(web, "verb=delete,target.resource=namespaces")[0].Name)
	carriesOn()

	alice.run("delete web --organization acme")
	assert.Regexp(t, `Project +web +acme`, alice.run("list --deleted"))
	assert.Contains(t, alice.run("undelete web"), "do not come back")
	carriesOn()

	run(s.As("alice"), "kubectl", "delete organization acme")
	assert.Regexp(t, `Organization +acme`, alice.run("list --deleted"))
	alice.run("undelete --organization acme")
	carriesOn()
	assert.Empty(t, alice.run("list --deleted"))
}

func TestATenantComesBackWithItsLimitsSuspensionsAndMembers(t *testing.T) {
	t.Parallel()
	onBothDatabases(t, func(t *testing.T, flags ...string) {
		s := harness.Start(t, append(flags, ownAPIsOn)...)
		acme, operator := s.Organization("acme", "alice"), plugin{t: t, kubeconfig: s.Kubeconfig()}
		s.Admin.Patch(harness.Organizations+"/acme", optIn)
		alice := plugin{t: t, kubeconfig: s.As("alice").Kubeconfig()}
		web := shop{t: t, server: s, organization: acme}.another("web")
		web.addGizmo("g", "v1", 1)
		acme.Project("earlier")
		alice.run("delete earlier --organization acme")
		alice.run("grant view user bob --organization acme")
		token := accountToken(web.Client, "robot", "view")
		s.Admin.Patch(harness.Projects+"/web", "metadata: {labels: {tenantplane.io/tier: gold}, annotations: {tenantplane.io/max-bytes: 1Mi}}")
		operator.run("suspend web --reason Billing")
		acme.AwaitBody(harness.Projects+"/web", "Suspended")
		want, project := identitiesOf(t, web.Client, everyGizmo), acme.Get(harness.Projects+"/web").Object()

		for _, stranger := range []string{"bob", "carol"} {
			s.As(stranger).Want(http.StatusForbidden, http.MethodDelete, harness.Organizations+"/acme", "")
		}
		s.As("alice").Want(http.StatusForbidden, http.MethodGet, harness.Organizations, "")
		s.Admin.Delete(harness.Organizations + "/acme")
		s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/acme")
		deleted := s.As("alice").Get(deletedOrganizations).Names()
		require.Len(t, deleted, 1)
		for _, stranger := range []string{"bob", "carol"} {
			assert.Empty(t, s.As(stranger).Get(deletedOrganizations).Names())
			s.As(stranger).Want(http.StatusNotFound, http.MethodPost, deletedOrganizations+"/"+deleted[0]+"/undelete", "{}")
		}

		assert.Contains(t, alice.fails("forget --organization acme --deleted --yes"), "Project web is suspended")
		alice.run("undelete --organization acme")
		assert.Equal(t, []string{"web"}, acme.Get(harness.Projects).Names())
		back := acme.Get(harness.Projects + "/web").Object()
		assert.Equal(t, []any{project.UID, project.Labels, project.Annotations}, []any{back.UID, back.Labels, back.Annotations})
		assert.Equal(t, want, identitiesOf(t, web.Client, everyGizmo))
		assert.Contains(t, web.Want(http.StatusForbidden, http.MethodPost, configMaps, named("c")).Body, "suspended (Billing)")
		s.As("bob").InProject("web").Get(configMaps)
		s.As(token).InProject("web").AwaitCode(http.StatusOK, configMaps)
		assert.Len(t, activityOf(web.Client, "verb=create,target.name=g"), 2, "its history goes on")

		alice.run("undelete earlier")
		alice.run("delete earlier --organization acme")
		assert.Contains(t, alice.fails("forget earlier --yes"), "--deleted")
		alice.run("forget earlier --deleted --yes")
		assert.Contains(t, alice.fails("undelete earlier"), "no deleted Project earlier")
	})
}

func TestAccessThatIsRevokedDuringADeletionStaysRevoked(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web, alice := acme.Project("web"), plugin{t: t, kubeconfig: acme.Kubeconfig()}
	web.Create(configMaps, held("slow"))
	web.Create(clusterRoleBindings, binding("view", "User", "bob"))
	web.Create(clusterRoleBindings, "{metadata: {name: both}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: carol}, {kind: User, name: user-1}]}")
	token := accountToken(web, "robot", "view")
	alice.run("delete web --wait=false")
	web.AwaitBody(configMaps+"/slow", "deletionTimestamp")
	web.Delete(clusterRoleBindings + "/view-bob")
	web.Patch(clusterRoleBindings+"/both", "subjects: [{kind: User, name: user-1}]")
	web.Delete(serviceAccounts + "/robot")
	web.Patch(configMaps+"/slow", release)
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/web")

	assert.Contains(t, alice.fails("remove-member user-1 --organization acme"), "does not reach the deleted projects web")
	assert.Contains(t, alice.warns("undelete web"), "user-1")
	s.As("user-1").InProject("web").Get(configMaps + "/slow")
	for _, revoked := range []string{"bob", "carol"} {
		s.As(revoked).InProject("web").Want(http.StatusForbidden, http.MethodGet, configMaps, "")
	}
	s.As(token).InProject("web").AwaitCode(http.StatusUnauthorized, configMaps)
}

func TestAProjectComesBackWholeOrNotAtAll(t *testing.T) {
	t.Parallel()
	const plan = "/apis/tenantplane.io/v1alpha1/plans"
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web, alice := acme.Project("web"), plugin{t: t, kubeconfig: acme.Kubeconfig()}
	for _, name := range []string{"a", "b", "c"} {
		web.Create(secrets, held(name))
	}
	alice.run("delete web --wait=false")
	for _, name := range []string{"a", "b", "c"} {
		web.AwaitBody(secrets+"/"+name, "deletionTimestamp")
		web.Patch(secrets+"/"+name, release)
	}
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/web")
	s.Admin.Create(plan, "{apiVersion: tenantplane.io/v1alpha1, kind: Plan, metadata: {name: tiny}, spec: {limits: {objects: {secrets: 1}}}}")
	s.Admin.Patch(harness.Organizations+"/acme", "metadata: {labels: {tenantplane.io/plan: tiny}}")

	assert.Contains(t, alice.fails("undelete web"), "stays deleted, because 2 of its objects were refused")
	assert.Empty(t, acme.Get(harness.Projects).Names())
	// The values of each Secret, before and while it was being deleted, and no second copies.
	assert.Regexp(t, `secrets +history +none +6\n`, apiserver(t, "storage", "status", "--kubeconfig", s.Kubeconfig()).Stdout)
	assert.Contains(t, alice.fails("undelete web --partial"), "2 objects could not be put back")
	assert.Len(t, web.Get(secrets).Names(), 1)
}

func TestRestoresGoOnAfterACrash(t *testing.T) {
	t.Parallel()
	const objects = 1500
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web, alice := acme.Project("web"), plugin{t: t, kubeconfig: acme.Kubeconfig()}
	for i := range objects {
		web.Create(configMaps, named(fmt.Sprint("o", i)))
	}
	want, before := identitiesOf(t, web), now(web)
	stored := func() float64 {
		return s.Admin.Metric("apiserver_request_total", `resource="configmaps"`, `verb="POST"`)
	}
	crashDuring := func(line string) {
		from := stored()
		command := harness.Spawn(t, alice.command(line))
		harness.Until(t, "a part of it", func() bool { return stored() > from+50 })
		s.Kill()
		s.Start()
		harness.Until(t, line, command.Exited)
		require.Contains(t, command.Logs(), "do not come back")
		require.Positive(t, stored(), "it had finished before the crash")
		require.Equal(t, want, identitiesOf(t, web))
	}
	web.Delete(configMaps)
	crashDuring("restore web --yes --at " + before)
	alice.run("delete web")
	crashDuring("undelete web")
}
