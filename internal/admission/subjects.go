package admission

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"unicode"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// warnOfUnusableSubjects does not refuse, because an archive or a folder of manifests may bind an account before its project exists.
func (d Dependencies) warnOfUnusableSubjects(ctx context.Context, a admission.Attributes) error {
	tenant := request.Tenant(ctx)
	if tenant == nil {
		return nil
	}
	before := bindingPartsOf(a.GetOldObject()).subjects
	for _, subject := range bindingPartsOf(a.GetObject()).subjects {
		if slices.Contains(before, subject) {
			continue
		}
		if why := d.whyUnusable(ctx, a, tenant, rbacv1.Subject(subject)); why != "" {
			warning.AddWarning(ctx, "", fmt.Sprintf("%s as %s %q in %s: %s", tenants.NobodySignsIn, subject.Kind, subject.Name, tenant.Scope, why))
			return nil // One is enough, and each may have been looked up.
		}
	}
	return nil
}

func (d Dependencies) whyUnusable(ctx context.Context, a admission.Attributes, tenant *tenants.Tenant, subject rbacv1.Subject) string {
	const inFull = "name a project's service account as system:serviceaccount:PROJECT/NAMESPACE:NAME"
	account, isAccount := strings.CutPrefix(auth.UserNamedBy(subject, a.GetNamespace()), serviceaccount.ServiceAccountUsernamePrefix)
	project, isInFull := auth.ProjectNamedBy(subject)
	group, isOfAccounts := strings.CutPrefix(subject.Name, serviceaccount.ServiceAccountGroupPrefix)
	_, _, malformed := serviceaccount.SplitUsername(serviceaccount.ServiceAccountUsernamePrefix + account[strings.Index(account, "/")+1:])
	switch {
	case strings.TrimSpace(subject.Name) != subject.Name, strings.ContainsFunc(subject.Name, func(r rune) bool { return !unicode.IsGraphic(r) }):
		return "the name has a space at one end, or a character that cannot be seen"
	case subject.Name == user.Anonymous, subject.Name == user.AllUnauthenticated, subject.Name == auth.OwnContextGroup:
		return "that holds only outside tenants"
	case subject.Kind == rbacv1.GroupKind && isOfAccounts && strings.Contains(group, "/"):
		return "outside its project, a service account is in no group"
	case subject.Kind == rbacv1.GroupKind && strings.HasPrefix(subject.Name, serviceaccount.ServiceAccountUsernamePrefix):
		return "a service account is no group"
	case !isAccount:
		return ""
	case malformed != nil:
		return inFull
	case !isInFull && !tenant.Scope.IsProject() && !d.hasPlatformGrant(ctx, a):
		return "an organization has no service accounts of its own: " + inFull
	case isInFull && project == tenant.Scope:
		return "a project names its own service accounts by namespace and name alone"
	case isInFull && !d.isProjectOf(ctx, project, tenant.Organization):
		return fmt.Sprintf("the organization has no project %q, and a service account cannot leave its organization", project.Name)
	default:
		return ""
	}
}

func (d Dependencies) isProjectOf(ctx context.Context, project scope.Scope, organization string) bool {
	if !project.IsProject() || project.Validate() != nil {
		return false
	}
	found, err := d.Directory.Lookup(ctx, project)
	return err == nil && found.Organization == organization
}
