package projectcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/util/retry"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (p *plugin) newRemoveMember() *cobra.Command {
	return &cobra.Command{
		Use:   "remove-member USER",
		Short: "Take a user out of an organization and all its projects",
		Long:  "Take a user out of an organization and all its projects. The default is the organization that you are in, or that of your project.",
		Args:  exactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := refuseFlags(command, "to take away a role in one namespace, use revoke", "namespace"); err != nil {
				return err
			}
			organization, err := p.currentOrganization(command.Context())
			if err != nil {
				return err
			}
			r := removal{organization: p.server.In(organization), user: rbacv1.Subject{Kind: rbacv1.UserKind, Name: args[0]}}
			warnOfDeletedProjects(command, r.organization)
			failure := r.run(command)
			if failure == nil || errors.Is(failure, errIncomplete) || errors.Is(failure, errNoRole) {
				failure = errors.Join(failure, sayWhatRemains(command, r.organization, r.user))
			}
			return failure
		},
	}
}

func (p *plugin) currentOrganization(ctx context.Context) (scope.Scope, error) {
	if p.organization != "" {
		return scope.ForOrganization(p.organization), nil
	}
	review, err := p.server.In(p.current).Kube.AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return scope.Scope{}, err
	}
	if named := review.Status.UserInfo.Extra[scope.OrganizationExtra]; len(named) == 1 {
		return scope.ForOrganization(named[0]), nil
	}
	return scope.Scope{}, errors.New("you are not in an organization: add --organization NAME")
}

var (
	errIncomplete = errors.New("some grants are left: run this again once you have dealt with them")
	errNoRole     = errors.New("has no role of their own")
)

// removal takes one user out of one organization.
type removal struct {
	organization *clients.Set
	user         rbacv1.Subject
}

func (r removal) run(command *cobra.Command) error {
	ctx := command.Context()
	members, err := r.organization.Members.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	grants := grantsOf(members, r.user)
	if len(grants) == 0 {
		return fmt.Errorf("%q %w in %s or its projects: `kubectl project members` lists who has", r.user.Name, errNoRole, r.organization.Scope)
	}
	// The organization's go last, so that an owner can remove themselves. They are tried first, so that the last owner loses nothing.
	slices.SortStableFunc(grants, func(a, b tenantplane.Grant) int { return cmp.Compare(a.Organization, b.Organization) })
	for _, grant := range grants {
		if grant.Project == "" {
			if err := r.revoke(ctx, grant, []string{metav1.DryRunAll}); err != nil {
				return err
			}
		}
	}
	sayWhichAccounts := r.findAccounts(command, grants)

	var failures []error
	for _, grant := range grants {
		if err := r.revoke(ctx, grant, nil); err != nil {
			failures = append(failures, fmt.Errorf("cannot revoke %s: %w", printable.Line(grant.String()), err))
		} else if err := say(command, "Revoked %s.", grant.String()); err != nil {
			return err
		}
	}
	err = sayWhichAccounts()
	if len(failures) > 0 {
		return errors.Join(append(failures, errIncomplete)...)
	}
	return err
}

func (r removal) revoke(ctx context.Context, grant tenantplane.Grant, dryRun []string) error {
	client := bindings{in: r.organization, namespace: grant.Namespace}
	if grant.Project != "" {
		client.in = r.organization.In(scope.ForProject(grant.Project))
	}
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		binding, err := client.get(ctx, grant.Binding)
		if err == nil {
			err = client.takeOut(ctx, binding, r.user, dryRun)
		}
		return clients.IgnoreNotFound(err)
	})
}

// findAccounts must come before the grants are taken away, and the function that it returns after.
func (r removal) findAccounts(command *cobra.Command, grants []tenantplane.Grant) (sayWhich func() error) {
	accounts, err := r.accountsWithinReach(command.Context(), grants)
	return func() error {
		if err != nil {
			warn(command, "cannot list every service account whose tokens %q could have taken: %v", r.user.Name, err)
		}
		if len(accounts) == 0 {
			return nil
		}
		return sayLines(command, append([]string{fmt.Sprintf("%q could have taken tokens of these service accounts. To make those useless, run:", r.user.Name)}, accounts...))
	}
}

// accountsWithinReach returns a command to rotate each account whose token the user may ask for now.
func (r removal) accountsWithinReach(ctx context.Context, grants []tenantplane.Grant) (commands []string, err error) {
	projects := sets.New[string]()
	for _, grant := range grants {
		projects.Insert(grant.Project)
	}
	if projects.Has("") {
		var all []resourcemanager.Project
		all, err = projectsOf(ctx, r.organization)
		for _, project := range all {
			projects.Insert(project.Name)
		}
	}
	for _, project := range sets.List(projects.Delete("")) {
		found, failure := r.accountsIn(ctx, project)
		commands, err = append(commands, found...), errors.Join(err, failure)
	}
	return commands, err
}

func (r removal) accountsIn(ctx context.Context, project string) (commands []string, _ error) {
	client := r.organization.In(scope.ForProject(project)).Kube
	accounts, err := client.CoreV1().ServiceAccounts("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	for _, account := range accounts.Items {
		review, err := client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
			Spec: authorizationv1.SubjectAccessReviewSpec{User: r.user.Name, Groups: []string{user.AllAuthenticated}, ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: "create", Resource: kinds.ServiceAccounts.Resource, Subresource: "token", Namespace: account.Namespace, Name: account.Name,
			}},
		}, metav1.CreateOptions{})
		// In doubt, it is listed.
		if err != nil || review.Status.Allowed {
			commands = append(commands, fmt.Sprintf("  kubectl project rotate %s --project %s -n %s", account.Name, project, account.Namespace))
		}
	}
	return commands, nil
}
