package auth

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func account(namespace string) user.Info {
	return tenantstest.User(serviceaccount.MakeUsername(namespace, "robot"), serviceaccount.MakeGroupNames(namespace)...)
}

func TestServiceAccountNames(t *testing.T) {
	for name, test := range map[string]struct{ user, home, inProject string }{
		"a person":                    {user: "alice", inProject: "alice"},
		"a person with a slash":       {user: "https://issuer/a#alice", inProject: "https://issuer/a#alice"},
		"a project's service account": {user: "system:serviceaccount:a/default:robot", home: "a", inProject: "system:serviceaccount:default:robot"},
		"the platform's":              {user: "system:serviceaccount:default:robot", inProject: "system:serviceaccount:_platform/default:robot"},
	} {
		t.Run(name, func(t *testing.T) {
			home, ok := HomeProject(tenantstest.User(test.user))
			require.Equal(t, test.home != "", ok)
			if ok {
				assert.Equal(t, scope.ForProject(test.home), home)
			}
			home, isAccount := HomeProject(&user.DefaultInfo{Name: test.user})
			assert.Equal(t, test.inProject, NameInProject(home, test.user))
			if isAccount {
				assert.Equal(t, test.user, NameInProject(scope.ForProject("another"), test.user), "it must not pass for that project's own")
			}
		})
	}
}

func TestServiceAccountsOfOneNameAreNotConfused(t *testing.T) {
	robot := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: "default", Name: "robot"}
	ofNamespace := rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "system:serviceaccounts:default"}
	inA := func(subject rbacv1.Subject) runtime.Object {
		return tenantstest.In("a", clusterBinding("admin", subject))
	}
	for name, test := range map[string]struct {
		grant runtime.Object
		want  []string // The namespaces of the accounts that project a lets in.
	}{
		"a project binds its own account":       {grant: inA(robot), want: []string{"a/default"}},
		"a project binds its namespace's group": {grant: inA(ofNamespace), want: []string{"a/default"}},
		"a project binds all of its accounts": {
			grant: inA(rbacv1.Subject{Kind: rbacv1.GroupKind, Name: serviceaccount.AllServiceAccountsGroup}), want: []string{"a/default", "a/team"},
		},
		"a project binds the platform's by a qualified name": {
			grant: inA(rbacv1.Subject{Kind: rbacv1.UserKind, Name: "system:serviceaccount:_platform/default:robot"}), want: []string{"default"},
		},
		"the platform binds its own account":       {grant: clusterBinding("admin", robot), want: []string{"default"}},
		"the platform binds its namespace's group": {grant: clusterBinding("admin", ofNamespace), want: []string{"default"}},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, test.grant)
			assert.Equal(t, test.want, slices.DeleteFunc([]string{"a/default", "a/team", "b/default", "default"}, func(namespace string) bool {
				return !f.allows(t, projectA, to(account(namespace), "get", "secrets", ""))
			}))
		})
	}
}
