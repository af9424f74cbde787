package auth

import (
	"cmp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// A project's service account is the user system:serviceaccount:PROJECT/NAMESPACE:NAME.
// The name stays qualified everywhere, so it can match no platform binding, FlowSchema or
// outside trust by accident. Only the project's own bindings see it bare. Its organization, and the other projects there, may bind it by the whole name.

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
func NameInProject(project scope.Scope, name string) string {
	account, ok := strings.CutPrefix(name, serviceaccount.ServiceAccountUsernamePrefix)
	switch home, bare, isQualified := strings.Cut(account, "/"); {
	case !ok, isQualified && home != project.Name:
		return name
	case isQualified:
		return serviceaccount.ServiceAccountUsernamePrefix + bare
	default:
		return serviceaccount.ServiceAccountUsernamePrefix + keys.PlatformSegment + "/" + account
	}
}

// UserNamedBy returns the name of the user whom a subject of a binding in a namespace stands for. It is empty for a group.
func UserNamedBy(subject rbacv1.Subject, namespace string) string {
	switch subject.Kind {
	case rbacv1.ServiceAccountKind:
		return serviceaccount.MakeUsername(cmp.Or(subject.Namespace, namespace), subject.Name)
	case rbacv1.UserKind:
		return subject.Name
	default:
		return ""
	}
}

// ProjectNamedBy returns the project of the service account that a subject names in full, if it does.
func ProjectNamedBy(subject rbacv1.Subject) (scope.Scope, bool) {
	project, isAccount := HomeProject(&user.DefaultInfo{Name: UserNamedBy(subject, "")})
	return project, isAccount && project.Name != keys.PlatformSegment
}

// IsServiceAccountGroup reports whether a group holds all service accounts, or a namespace's.
func IsServiceAccountGroup(group string) bool {
	return group == serviceaccount.AllServiceAccountsGroup || strings.HasPrefix(group, serviceaccount.ServiceAccountGroupPrefix)
}

// asKnownIn returns the user whom a tenant's bindings are matched against. Outside its project
// a service account is in no group, so only a binding that was meant for it lets it in.
func asKnownIn(tenant scope.Scope, u user.Info) user.Info {
	if IsAway(u, tenant) {
		return &user.DefaultInfo{Name: u.GetName(), UID: u.GetUID()}
	}
	name := NameInProject(tenant, u.GetName())
	if !tenant.IsProject() || name == u.GetName() {
		return u
	}
	groups := slices.DeleteFunc(slices.Clone(u.GetGroups()), IsServiceAccountGroup)
	if namespace, _, err := serviceaccount.SplitUsername(name); err == nil {
		groups = append(groups, serviceaccount.MakeGroupNames(namespace)...)
	}
	return &user.DefaultInfo{Name: name, UID: u.GetUID(), Groups: groups}
}

// isOutsider reports whether a project's service account is outside its organization, where no binding is about it.
func isOutsider(directory *directory.Directory, u user.Info, in scope.Scope) bool {
	home, isAccount := HomeProject(u)
	if !isAccount || home == in {
		return false
	}
	organization := directory.OrganizationIn(home)
	return organization == "" || organization != directory.OrganizationIn(in)
}
