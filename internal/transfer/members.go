package transfer

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// WithoutMembers passes on only the part of a binding that names the project's own service accounts.
func WithoutMembers(next Sink) Sink { return withoutMembers{next: next} }

type withoutMembers struct{ next Sink }

func (w withoutMembers) Add(kind Kind, object *unstructured.Unstructured) error {
	if resource := kind.groupResource(); resource == kinds.RoleBindings || resource == kinds.ClusterRoleBindings {
		accounts := slices.DeleteFunc(subjectsOf(object), func(subject any) bool { return !isOwnAccount(subject.(map[string]any)) })
		if len(accounts) == 0 {
			return nil
		}
		object.Object["subjects"] = accounts
	}
	return w.next.Add(kind, object)
}

// isOwnAccount is false for a name with a slash, which is that of an account of the platform's.
func isOwnAccount(subject map[string]any) bool {
	name, _ := subject["name"].(string)
	namespace, _ := subject["namespace"].(string)
	switch {
	case strings.Contains(name+namespace, "/"):
		return false
	case subject["kind"] == rbacv1.UserKind:
		return strings.HasPrefix(name, serviceaccount.ServiceAccountUsernamePrefix)
	case subject["kind"] == rbacv1.GroupKind:
		return strings.HasPrefix(name, serviceaccount.ServiceAccountGroupPrefix)
	default:
		return true
	}
}
