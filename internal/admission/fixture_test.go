package admission

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	kubeauthorizer "k8s.io/kubernetes/pkg/kubeapiserver/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	platform = scope.ForPlatform()
	acme     = scope.ForOrganization("acme")
	projectA = scope.ForProject("a")

	// alice administers acme and its projects. operator has a platform grant.
	alice    = tenantstest.User("alice")
	operator = tenantstest.User("operator")
	server   = tenantstest.Server()
)

type fixture struct {
	Dependencies
	client    kubernetes.Interface
	informers informers.SharedInformerFactory
}

// newFixture holds objects, acme with its project a, and the grants of alice and operator.
// It is the one place that knows where the dependencies get their objects from.
func newFixture(t *testing.T, objects ...runtime.Object) fixture {
	admin := rbacv1.RoleRef{Kind: "ClusterRole", Name: "admin"}
	objects = append([]runtime.Object{
		tenantstest.Organization("acme", tenants.Active), tenantstest.Project("a", "acme", tenants.Active),
		&rbacv1.ClusterRole{ObjectMeta: named("admin"), Rules: []rbacv1.PolicyRule{
			{Verbs: []string{"create", "update", "delete"}, APIGroups: []string{"*"}, Resources: []string{"*"}},
		}},
		&rbacv1.ClusterRole{ObjectMeta: named("escalator"), Rules: []rbacv1.PolicyRule{
			{Verbs: []string{"*"}, APIGroups: []string{"*"}, Resources: []string{"*"}},
		}},
		&rbacv1.RoleBinding{ObjectMeta: namedIn("organization-acme"), RoleRef: admin, Subjects: []rbacv1.Subject{{Kind: "User", Name: "alice"}}},
		&rbacv1.ClusterRoleBinding{
			ObjectMeta: named("operator"), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "escalator"},
			Subjects: []rbacv1.Subject{{Kind: "User", Name: "operator"}},
		},
	}, objects...)
	client := kubernetes.NewForConfigOrDie(tenantstest.RoutedConfig(objects...))
	factory := informers.NewSharedInformerFactory(client, 0)

	namespaces := &Namespaces{Stored: tenantstest.NewReader[*corev1.Namespace](objects), Client: client.CoreV1().Namespaces()}

	stores := auth.NewStores(factory.Rbac().V1(), auth.Stored{
		Roles:               tenantstest.NewReader[*rbacv1.Role](objects),
		RoleBindings:        tenantstest.NewReader[*rbacv1.RoleBinding](objects),
		ClusterRoles:        tenantstest.NewReader[*rbacv1.ClusterRole](objects),
		ClusterRoleBindings: tenantstest.NewReader[*rbacv1.ClusterRoleBinding](objects),
	}, client.RbacV1())
	tenantstest.Fill[*rbacv1.ClusterRole](t, factory.Rbac().V1().ClusterRoles().Informer().GetStore(), objects)
	tenantstest.Fill[*rbacv1.ClusterRoleBinding](t, factory.Rbac().V1().ClusterRoleBindings().Informer().GetStore(), objects)

	d := Dependencies{
		Directory:  tenantstest.Directory(t, objects...),
		Namespaces: namespaces, RBAC: stores, Catalog: catalog.New(),
		CheckSuspended: func(context.Context, user.Info, schema.GroupResource, string) error { return nil },
	}
	d.Authorizer = newAuthorizer(t, stores, d.Directory)
	d.Policy = policySelectingOn(t, d, "tier")
	return fixture{Dependencies: d, client: client, informers: factory}
}

func newAuthorizer(t *testing.T, stores *auth.Stores, directory *directory.Directory) *auth.Authorizer {
	resolver := tenantstest.Resolver(t)
	chain, err := auth.NewChain(t.Context(), func() (*kubeauthorizer.Config, error) {
		onlyRBAC := &apiserver.AuthorizationConfiguration{Authorizers: []apiserver.AuthorizerConfiguration{{Type: "RBAC"}}}
		return &kubeauthorizer.Config{AuthorizationConfiguration: onlyRBAC}, nil
	}, auth.NewRBAC(stores, directory, resolver), "test")
	require.NoError(t, err)
	return auth.NewAuthorizer(chain, directory, resolver)
}

// policySelectingOn has a policy for each label, which selects the projects where that label is "gold".
func policySelectingOn(t *testing.T, d Dependencies, labels ...string) *livepolicy.Policy {
	var content []byte
	for _, label := range labels {
		content = fmt.Appendf(content, `---
{apiVersion: discovery.miloapis.com/v1alpha1, kind: DiscoveryContextPolicy, metadata: {name: %[2]s},
  spec: {projectSelector: {matchLabels: {%[1]s: gold}}, rules: []}}
`, label, filepath.Base(label))
	}
	path := filepath.Join(t.TempDir(), "policy.yaml")
	require.NoError(t, os.WriteFile(path, content, 0o600))
	files, err := livepolicy.LoadFiles([]string{path})
	require.NoError(t, err)
	return livepolicy.New(true, files, tenantstest.Client(t), d.Catalog, d.Directory)
}

func named(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Name: name} }

func namedIn(namespace string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: "x"}
}
