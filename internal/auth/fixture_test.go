package auth

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"
	kubeauthorizer "k8s.io/kubernetes/pkg/kubeapiserver/authorizer"

	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	platform    = scope.ForPlatform()
	acme        = scope.ForOrganization("acme")
	other       = scope.ForOrganization("other")
	projectA    = scope.ForProject("a")
	projectB    = scope.ForProject("b")
	theirs      = scope.ForProject("theirs")
	allProjects = scope.ForAllProjects()

	alice = tenantstest.User("alice", "staff")
)

// newStores is the one place that knows where Stores gets its objects from.
func newStores(t *testing.T, objects []runtime.Object) *Stores {
	client := kubernetes.NewForConfigOrDie(tenantstest.RoutedConfig(objects...))
	atPlatform := informers.NewSharedInformerFactory(client, 0).Rbac().V1()
	stores := NewStores(atPlatform, Stored{
		Roles:               tenantstest.NewReader[*rbacv1.Role](objects),
		RoleBindings:        tenantstest.NewReader[*rbacv1.RoleBinding](objects),
		ClusterRoles:        tenantstest.NewReader[*rbacv1.ClusterRole](objects),
		ClusterRoleBindings: tenantstest.NewReader[*rbacv1.ClusterRoleBinding](objects),
	}, client.RbacV1())
	tenantstest.Fill[*rbacv1.ClusterRole](t, atPlatform.ClusterRoles().Informer().GetStore(), objects)
	tenantstest.Fill[*rbacv1.ClusterRoleBinding](t, atPlatform.ClusterRoleBindings().Informer().GetStore(), objects)
	return stores
}

// fixture is the authorizer of a server that is configured with RBAC alone.
type fixture struct {
	*Authorizer
	rbac      *RBAC
	directory *directory.Directory
}

// newFixture holds objects, two organizations with their projects, a backend that keeps projects apart and one that does not, and the platform's ClusterRoles "admin" and "reader".
func newFixture(t *testing.T, objects ...runtime.Object) fixture {
	objects = append([]runtime.Object{
		tenantstest.Organization("acme", tenants.Active), tenantstest.Organization("other", tenants.Active),
		tenantstest.Project("a", "acme", tenants.Active), tenantstest.Project("b", "acme", tenants.Active),
		tenantstest.Project("theirs", "other", tenants.Active),
		clusterRole("admin", rule("*", "*"), rbacv1.PolicyRule{Verbs: []string{"*"}, NonResourceURLs: []string{"*"}}),
		clusterRole("reader", rule("get", "secrets")),
	}, objects...)
	directory := tenantstest.Directory(t, objects...)
	directory.Defaults[limits.Rules].Quantity.Set(maxRulesInTests)
	resolver := tenantstest.Resolver(t, append(objects, tenantstest.Backend("apart.example.com", "Project"), tenantstest.Backend("shared.example.com", ""))...)
	rbac := NewRBAC(newStores(t, objects), directory, resolver)
	chain, err := NewChain(t.Context(), listing("RBAC"), rbac, "test")
	require.NoError(t, err)
	return fixture{Authorizer: NewAuthorizer(chain, directory, resolver), rbac: rbac, directory: directory}
}

// allows asks about a request that attrs.User makes in a context.
func (f fixture) allows(t *testing.T, in scope.Scope, attrs authorizer.AttributesRecord) bool {
	decision, _, err := f.Authorize(tenantstest.ContextWith(t, f.directory, f.resolver, in, attrs.User), attrs)
	require.NoError(t, err)
	return decision == authorizer.DecisionAllow
}

// listing loads a configuration of these types of authorizer.
func listing(types ...string) func() (*kubeauthorizer.Config, error) {
	configured := &apiserver.AuthorizationConfiguration{}
	for _, name := range types {
		configured.Authorizers = append(configured.Authorizers,
			apiserver.AuthorizerConfiguration{Type: apiserver.AuthorizerType(name), Name: strings.ToLower(name)})
	}
	return func() (*kubeauthorizer.Config, error) {
		return &kubeauthorizer.Config{AuthorizationConfiguration: configured, InitialAuthorizationConfigurationData: fmt.Sprint(types)}, nil
	}
}

// to describes a request for a resource such as "widgets.example.com".
func to(u user.Info, verb, resource, namespace string) authorizer.AttributesRecord {
	parsed := schema.ParseGroupResource(resource)
	return authorizer.AttributesRecord{
		User: u, Verb: verb, APIGroup: parsed.Group, APIVersion: "v1", Resource: parsed.Resource, Namespace: namespace, ResourceRequest: true,
	}
}

func rule(verb, resource string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{verb}, APIGroups: []string{"*"}, Resources: []string{resource}}
}

func clusterRole(name string, rules ...rbacv1.PolicyRule) *rbacv1.ClusterRole {
	return &rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}
}

func roleInTeam(name string, rules ...rbacv1.PolicyRule) *rbacv1.Role {
	return &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name}, Rules: rules}
}

var toAlice = rbacv1.Subject{Kind: rbacv1.UserKind, Name: "alice"}

func clusterBinding(clusterRole string, subject rbacv1.Subject) *rbacv1.ClusterRoleBinding {
	return &rbacv1.ClusterRoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: clusterRole},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: clusterRole},
		Subjects:   []rbacv1.Subject{subject},
	}
}

// bindingIn gives alice a Role or a ClusterRole in a namespace.
func bindingIn(namespace, kind, name string) *rbacv1.RoleBinding {
	return &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name},
		RoleRef:    rbacv1.RoleRef{Kind: kind, Name: name},
		Subjects:   []rbacv1.Subject{toAlice},
	}
}

// These make alice an administrator.
var (
	adminOfPlatform = clusterBinding("admin", toAlice)
	adminOfAcme     = bindingIn("organization-acme", "ClusterRole", "admin")
	adminOfA        = tenantstest.In("a", clusterBinding("admin", toAlice))
)

const maxRulesInTests = 20
