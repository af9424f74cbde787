package projectcmd

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	shippedRoles = []string{"owner", "admin", "edit", "view", "project-creator", "cluster-admin"}
	subjectKinds = []string{"user", "group", "serviceaccount"}
)

// grant is a role for one subject in one place.
type grant struct {
	bindings
	role    rbacv1.RoleRef
	subject rbacv1.Subject
}

// grantOf binds in a whole project unless it is given a namespace.
func grantOf(in *clients.Set, namespace, role string, subject rbacv1.Subject) grant {
	switch role {
	case "owner":
		role = tenants.OwnerRole
	case "project-creator":
		role = tenants.ProjectCreatorRole
	}
	return grant{bindings: bindings{in: in, namespace: namespace}, role: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role}, subject: subject}
}

func (g grant) String() string {
	place := g.in.Scope.String()
	if g.namespace != "" {
		place = "namespace " + g.namespace + " of " + place
	}
	return fmt.Sprintf("%s for %s %q in %s", g.role.Name, g.subject.Kind, g.subject.Name, place)
}

func (g grant) isSubject(s rbacv1.Subject) bool { return isSameSubject(s, g.subject) }

func isSameSubject(a, b rbacv1.Subject) bool {
	return a.Kind == b.Kind && a.Name == b.Name && (a.Kind != rbacv1.ServiceAccountKind || a.Namespace == b.Namespace)
}

// checkUsable asks the server, since a tenant cannot read the platform's roles, or tell who can sign in.
func (g grant) checkUsable(ctx context.Context) error {
	// The real one reports any failure, and shows any other warning.
	tried := writing(g.request(http.MethodPost), g.binding()).Param("dryRun", metav1.DryRunAll).WarningHandler(rest.NoWarnings{}).Do(ctx)
	for _, warning := range tried.Warnings() {
		switch {
		case strings.HasPrefix(warning.Text, tenants.NoSuchRole):
			return fmt.Errorf("%s as %q: use one of %v, or a ClusterRole", tenants.NoSuchRole, g.role.Name, shippedRoles)
		case strings.HasPrefix(warning.Text, tenants.NobodySignsIn):
			return errors.New(printable.Line(warning.Text))
		}
	}
	return nil
}

func (g grant) binding() *rbacv1.RoleBinding {
	// A subject's name may hold anything, so the binding is named by its hash.
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{g.subject.Kind, g.subject.Namespace, g.subject.Name}))
	return &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%x", g.role.Name, sum[:6])}, RoleRef: g.role, Subjects: []rbacv1.Subject{g.subject}}
}

func (g grant) add(ctx context.Context) error {
	binding := g.binding()
	if err := g.checkUsable(ctx); err != nil {
		return err
	}
	if err := writing(g.request(http.MethodPost), binding).Do(ctx).Error(); !apierrors.IsAlreadyExists(err) {
		return err
	}
	// Somebody may have edited it since.
	existing, err := g.get(ctx, binding.Name)
	switch {
	case apierrors.IsForbidden(err):
		return nil
	case err != nil:
		return err
	case existing.RoleRef != g.role || existing.DeletionTimestamp != nil:
		return fmt.Errorf("the binding %s is in the way: it gives another role, or is being deleted", existing.Name)
	case slices.ContainsFunc(existing.Subjects, g.isSubject):
		return nil
	}
	existing.Subjects = append(existing.Subjects, g.subject)
	return writing(g.request(http.MethodPut).Name(existing.Name), existing).Do(ctx).Error()
}

// remove takes the subject out of every binding of the role, however the binding was made.
func (g grant) remove(ctx context.Context) error {
	var list rbacv1.RoleBindingList
	if err := clients.ReadJSON(ctx, g.request(http.MethodGet), &list); err != nil {
		return err
	}
	found := false
	for _, binding := range list.Items {
		if binding.RoleRef == g.role && slices.ContainsFunc(binding.Subjects, g.isSubject) {
			found = true
			if err := g.takeOut(ctx, &binding, g.subject, nil); err != nil {
				return err
			}
		}
	}
	if !found {
		return fmt.Errorf("there is no grant of %s", g)
	}
	return nil
}

func (p *plugin) newGrant() *cobra.Command {
	return p.newGrantCommand("grant", "Give a role in a project or an organization", func(command *cobra.Command, g grant) error {
		if err := g.add(command.Context()); err != nil {
			return err
		}
		return say(command, "Granted %s.", g)
	})
}

func (p *plugin) newRevoke() *cobra.Command {
	return p.newGrantCommand("revoke", "Take a role back", func(command *cobra.Command, g grant) error {
		// A later remove-member could no longer tell what an organization's grant had reached.
		sayWhichAccounts := func() error { return nil }
		if g.in.Scope.Type == scope.Organization && g.subject.Kind == rbacv1.UserKind && g.role.Name != "view" {
			sayWhichAccounts = removal{organization: g.in, user: g.subject}.findAccounts(command, []tenantplane.Grant{{Organization: g.in.Scope.Name}})
		}
		if err := g.remove(command.Context()); err != nil {
			return err
		}
		return errors.Join(say(command, "Revoked %s.", g), sayWhichAccounts(), sayWhatRemains(command, g.in, g.subject))
	})
}

func (p *plugin) newGrantCommand(verb, short string, run func(*cobra.Command, grant) error) *cobra.Command {
	var project string
	command := &cobra.Command{
		Use:   verb + " ROLE (user|group|serviceaccount) NAME",
		Short: short,
		Long: short + ". ROLE is owner, admin, edit, view, project-creator or any ClusterRole. With -n it holds in one namespace only.\n" +
			"Name a service account of another project of the organization as PROJECT/NAME, or as PROJECT/NAMESPACE/NAME.",
		Example: "  kubectl project " + verb + " edit user alice@example.com\n  kubectl project " + verb + " view group auditors --organization acme",
		Args:    exactArgs(3),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return [][]string{shippedRoles, subjectKinds, nil}[min(len(args), 2)], cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(command *cobra.Command, args []string) error {
			in, err := p.tenant(project)
			if err != nil {
				return err
			}
			subject := rbacv1.Subject{APIGroup: rbacv1.GroupName, Name: args[2]}
			switch args[1] {
			case "user":
				subject.Kind = rbacv1.UserKind
			case "group":
				subject.Kind = rbacv1.GroupKind
			case "serviceaccount":
				subject, err = p.accountIn(in.Scope, args[2])
			default:
				return fmt.Errorf("%q is none of %v", args[1], subjectKinds)
			}
			if in.Scope.Type == scope.Organization && *p.flags.Namespace != "" {
				err = errors.New("namespaces belong to a project: add --project NAME")
			}
			if err != nil {
				return err
			}
			return run(command, grantOf(in, *p.flags.Namespace, args[0], subject))
		},
	}
	p.addProjectFlag(command, &project)
	return command
}

// accountIn returns the subject by which a tenant's bindings know a service account, which is typed as [PROJECT/[NAMESPACE/]]NAME.
func (p *plugin) accountIn(tenant scope.Scope, typed string) (subject rbacv1.Subject, err error) {
	subject.Kind = rbacv1.ServiceAccountKind
	parts := strings.Split(typed, "/")
	switch {
	case len(parts) > 3, slices.Contains(parts, ""), len(parts) == 1 && !tenant.IsProject():
		return subject, errors.New("name the service account as PROJECT/NAME, or as PROJECT/NAMESPACE/NAME")
	case len(parts) == 1:
		subject.Name = typed
		subject.Namespace, err = p.namespace()
		return subject, err
	case len(parts) == 2:
		parts = []string{parts[0], metav1.NamespaceDefault, parts[1]}
	}
	if tenant == scope.ForProject(parts[0]) {
		subject.Namespace, subject.Name = parts[1], parts[2]
		return subject, nil
	}
	return rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: serviceaccount.MakeUsername(parts[0]+"/"+parts[1], parts[2])}, nil
}

func (p *plugin) addProjectFlag(command *cobra.Command, project *string) {
	command.Flags().StringVar(project, "project", "", "The project. The default is the one that you are in.")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("project",
		func(command *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return p.completeProjects(command, nil, typed)
		}))
}
