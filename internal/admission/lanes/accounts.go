package lanes

import (
	"context"
	"errors"

	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// WithProjectsAccounts answers CEL's authorizer.serviceAccount(NAMESPACE, NAME) about the account of the request's project.
// Such a user has no extras. A caller in a project always has some, and so is never taken for one.
func WithProjectsAccounts(next authorizer.Authorizer, projectOfRequest func() (scope.Scope, bool)) authorizer.Authorizer {
	return authorizer.AuthorizerFunc(func(ctx context.Context, attrs authorizer.Attributes) (authorizer.Decision, string, error) {
		asked := attrs.GetUser()
		if asked == nil || len(asked.GetExtra()) > 0 || asked.GetUID() != "" {
			return next.Authorize(ctx, attrs)
		}
		namespace, name, notAnAccount := serviceaccount.SplitUsername(asked.GetName())
		if notAnAccount != nil {
			return next.Authorize(ctx, attrs)
		}
		switch project, known := projectOfRequest(); {
		case !known:
			return authorizer.DecisionDeny, "", errors.New("cannot tell which project's service account is meant: try again")
		case project.IsProject():
			attrs = asUser{Attributes: attrs, user: auth.ProjectAccount(project, namespace, name)}
		}
		return next.Authorize(ctx, attrs)
	})
}

type asUser struct {
	authorizer.Attributes
	user user.Info
}

func (a asUser) GetUser() user.Info { return a.user }
