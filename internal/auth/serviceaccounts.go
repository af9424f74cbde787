package auth

import (
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// A project's service account is the user system:serviceaccount:PROJECT/NAMESPACE:NAME.
// The name stays qualified everywhere, so it can match no platform binding, FlowSchema or
// outside trust by accident. Only the project's own bindings see it bare.

// HomeProject returns the project of a project's service account.
func HomeProject(u user.Info) (scope.Scope, bool) {
	account, isAccount := strings.CutPrefix(u.GetName(), serviceaccount.ServiceAccountUsernamePrefix)
	project, _, qualified := strings.Cut(account, "/")
	return scope.ForProject(project), isAccount && qualified
}

// ProjectAccount returns the user that a project's service account is, in that project.
func ProjectAccount(project scope.Scope, namespace, name string) user.Info {
	qualified := project.Name + "/" + namespace
	return InScope(&user.DefaultInfo{Name: serviceaccount.MakeUsername(qualified, name), Groups: serviceaccount.MakeGroupNames(qualified)}, project)
}

// NameInProject returns the name by which a project's bindings know a user. A platform
// service account is qualified instead, or it would pass for the project's own.
func NameInProject(name string) string {
	account, ok := strings.CutPrefix(name, serviceaccount.ServiceAccountUsernamePrefix)
	if !ok {
		return name
	}
	if _, bare, qualified := strings.Cut(account, "/"); qualified {
		return serviceaccount.ServiceAccountUsernamePrefix + bare
	}
	return serviceaccount.ServiceAccountUsernamePrefix + keys.PlatformSegment + "/" + account
}

// IsServiceAccountGroup reports whether a group holds all service accounts, or a namespace's.
func IsServiceAccountGroup(group string) bool {
	return group == serviceaccount.AllServiceAccountsGroup || strings.HasPrefix(group, serviceaccount.ServiceAccountGroupPrefix)
}

func asKnownInProject(u user.Info) user.Info {
	name := NameInProject(u.GetName())
	if name == u.GetName() {
		return u
	}
	groups := slices.DeleteFunc(slices.Clone(u.GetGroups()), IsServiceAccountGroup)
	if namespace, _, err := serviceaccount.SplitUsername(name); err == nil {
		groups = append(groups, serviceaccount.MakeGroupNames(namespace)...)
	}
	return &user.DefaultInfo{Name: name, UID: u.GetUID(), Groups: groups}
}
