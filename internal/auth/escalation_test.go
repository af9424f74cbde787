package auth

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/kubernetes/pkg/apis/rbac"
	clusterrole "k8s.io/kubernetes/pkg/registry/rbac/clusterrole/policybased"
	clusterrolebinding "k8s.io/kubernetes/pkg/registry/rbac/clusterrolebinding/policybased"
	role "k8s.io/kubernetes/pkg/registry/rbac/role/policybased"
	rolebinding "k8s.io/kubernetes/pkg/registry/rbac/rolebinding/policybased"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// accepting stores whatever passes the escalation check.
type accepting struct{ rest.StandardStorage }

func (accepting) Create(_ context.Context, object runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions) (runtime.Object, error) {
	return object, nil
}

// create has alice create a role or a binding, through upstream's escalation check.
func (f fixture) create(t *testing.T, in scope.Scope, object runtime.Object) error {
	var store rest.Storage
	var resource schema.GroupResource
	switch object.(type) {
	case *rbac.Role:
		store, resource = role.NewStorage(accepting{}, nil, nil), kinds.Roles
	case *rbac.RoleBinding:
		store, resource = rolebinding.NewStorage(accepting{}, nil, nil), kinds.RoleBindings
	case *rbac.ClusterRole:
		store, resource = clusterrole.NewStorage(accepting{}, nil, nil), kinds.ClusterRoles
	case *rbac.ClusterRoleBinding:
		store, resource = clusterrolebinding.NewStorage(accepting{}, nil, nil), kinds.ClusterRoleBindings
	}
	namespace := object.(metav1.Object).GetNamespace()
	ctx := apirequest.WithRequestInfo(apirequest.WithNamespace(tenantstest.Context(t, f.directory, in, alice), namespace), &apirequest.RequestInfo{
		IsResourceRequest: true, Verb: "create", APIGroup: resource.Group, Resource: resource.Resource, Namespace: namespace,
	})
	provider := StorageProvider{RBAC: f.rbac}
	provider.Authorizer = f.Authorizer
	_, err := provider.withOurResolver(store).(rest.StandardStorage).Create(ctx, object, nil, &metav1.CreateOptions{})
	return err
}

func TestNobodyGivesMoreThanTheyHold(t *testing.T) {
	const notHeld, notFound = "not currently held", "not found"
	may := func(verb string) []rbac.PolicyRule {
		return []rbac.PolicyRule{{Verbs: []string{verb}, APIGroups: []string{""}, Resources: []string{"secrets"}}}
	}
	bind := func(name string) runtime.Object {
		return &rbac.ClusterRoleBinding{RoleRef: rbac.RoleRef{APIGroup: rbac.GroupName, Kind: "ClusterRole", Name: name}}
	}
	bindIn := func(namespace, kind, name string) runtime.Object {
		return &rbac.RoleBinding{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, RoleRef: rbac.RoleRef{APIGroup: rbac.GroupName, Kind: kind, Name: name}}
	}
	roleThatMay := func(verb, namespace string) runtime.Object {
		return &rbac.Role{ObjectMeta: metav1.ObjectMeta{Namespace: namespace}, Rules: may(verb)}
	}
	var (
		readerOfPlatform = clusterBinding("reader", toAlice)
		readerOfAcme     = bindingIn("organization-acme", "ClusterRole", "reader")
		readerOfA        = tenantstest.In("a", clusterBinding("reader", toAlice))
		readerOfTeam     = tenantstest.In("a", bindingIn("team", "ClusterRole", "reader"))
	)
	for name, test := range map[string]struct {
		holds, also runtime.Object
		in          scope.Scope
		creates     runtime.Object
		refusal     string
	}{
		"what a project's grant gives":        {holds: readerOfA, in: projectA, creates: &rbac.ClusterRole{Rules: may("get")}},
		"what its organization's gives":       {holds: readerOfAcme, in: projectA, creates: bind("reader")},
		"what the platform's gives":           {holds: readerOfPlatform, in: projectA, creates: roleThatMay("get", "team")},
		"not more in a ClusterRole":           {holds: readerOfA, in: projectA, creates: &rbac.ClusterRole{Rules: may("delete")}, refusal: notHeld},
		"not more in a Role":                  {holds: readerOfA, in: projectA, creates: roleThatMay("delete", "team"), refusal: notHeld},
		"not more by binding":                 {holds: readerOfA, in: projectA, creates: bind("admin"), refusal: notHeld},
		"not what is held in another project": {holds: readerOfA, in: projectB, creates: bind("reader"), refusal: notHeld},
		"nor in another organization":         {holds: readerOfAcme, in: theirs, creates: bind("reader"), refusal: notHeld},
		"a project's grant does not rise":     {holds: adminOfA, in: acme, creates: bindIn("organization-acme", "ClusterRole", "reader"), refusal: notHeld},
		"nor does an organization's":          {holds: adminOfAcme, in: platform, creates: roleThatMay("get", "organization-acme"), refusal: notHeld},
		"an organization passes on its own":   {holds: readerOfAcme, in: acme, creates: bindIn("organization-acme", "ClusterRole", "reader")},
		"a namespace's grant is given there":  {holds: readerOfTeam, in: projectA, creates: bindIn("team", "ClusterRole", "reader")},
		"and not to the whole project":        {holds: readerOfTeam, in: projectA, creates: bind("reader"), refusal: notHeld},
		"a platform namespace's grant does not enter a project": {
			holds: bindingIn("team", "ClusterRole", "reader"), in: projectA, creates: roleThatMay("get", "team"), refusal: notHeld,
		},
		"a project's ClusterRole is judged, and not the platform's that it hides": {
			holds: readerOfPlatform, also: tenantstest.In("a", clusterRole("reader", rule("*", "*"))), in: projectA, creates: bind("reader"), refusal: notHeld,
		},
		"a Role that was made a moment ago is found": {
			holds: readerOfA, also: tenantstest.OnlyStored(tenantstest.In("a", roleInTeam("new", rule("get", "secrets")))),
			in: projectA, creates: bindIn("team", "Role", "new"),
		},
		"the platform's Role is not": {
			holds: readerOfA, also: roleInTeam("new"), in: projectA, creates: bindIn("team", "Role", "new"), refusal: notFound,
		},
		"nor is another project's ClusterRole": {
			holds: readerOfA, also: tenantstest.In("b", clusterRole("new")), in: projectA, creates: bind("new"), refusal: notFound,
		},
	} {
		t.Run(name, func(t *testing.T) {
			err := newFixture(t, test.holds, test.also).create(t, test.in, test.creates)
			if test.refusal == "" {
				require.NoError(t, err)
			} else {
				require.ErrorContains(t, err, test.refusal)
			}
		})
	}
}
