package projectcmd

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	shippedRoles = []string{"owner", "admin", "edit", "view", "cluster-admin"}
	subjectKinds = []string{"user", "group", "serviceaccount"}
)

// grant is a role for one subject in one place. Its client needs no discovery, so it works while RBAC is hidden.
type grant struct {
	role     rbacv1.RoleRef
	subject  rbacv1.Subject
	place    string
	bindings dynamic.ResourceInterface
	roles    dynamic.ResourceInterface
}

// newGrantOf binds in a whole project unless it is given a namespace.
func newGrantOf(config *rest.Config, in scope.Scope, namespace, role string, subject rbacv1.Subject) (grant, error) {
	client, err := dynamic.NewForConfig(config)
	if err != nil {
		return grant{}, err
	}
	if role == "owner" {
		role = tenants.OwnerRole
	}
	g := grant{
		role: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: role}, subject: subject, place: in.String(),
		bindings: client.Resource(kinds.ClusterRoleBindings.WithVersion("v1")), roles: client.Resource(kinds.ClusterRoles.WithVersion("v1")),
	}
	switch roleBindings := client.Resource(kinds.RoleBindings.WithVersion("v1")); {
	case in.Type == scope.Organization && (namespace != "" || subject.Kind == rbacv1.ServiceAccountKind):
		return g, errors.New("namespaces and service accounts belong to a project: add --project NAME")
	case in.Type == scope.Organization:
		g.bindings = roleBindings.Namespace(tenants.Namespace(in.Name))
	case namespace != "":
		g.bindings, g.place = roleBindings.Namespace(namespace), "namespace "+namespace+" of "+g.place
	}
	return g, nil
}

func (g grant) String() string {
	return fmt.Sprintf("%s for %s %q in %s", g.role.Name, g.subject.Kind, g.subject.Name, g.place)
}

func (g grant) isSubject(s rbacv1.Subject) bool {
	return s.Kind == g.subject.Kind && s.Name == g.subject.Name && (s.Kind != rbacv1.ServiceAccountKind || s.Namespace == g.subject.Namespace)
}

func (g grant) add(command *cobra.Command) error {
	if !slices.Contains(shippedRoles, g.role.Name) && g.role.Name != tenants.OwnerRole {
		if _, err := g.roles.Get(command.Context(), g.role.Name, metav1.GetOptions{}); apierrors.IsNotFound(err) {
			command.PrintErrf("Warning: %q is none of %v, nor a ClusterRole here. It grants nothing unless the platform defines it.\n", g.role.Name, shippedRoles)
		}
	}
	// A subject's name may hold anything, so the binding is named by its hash.
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", []string{g.subject.Kind, g.subject.Namespace, g.subject.Name}))
	binding, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%s-%x", g.role.Name, sum[:6])}, RoleRef: g.role, Subjects: []rbacv1.Subject{g.subject},
	})
	if err != nil {
		return err
	}
	// With no kind in the body, the server takes the URL's.
	if _, err := g.bindings.Create(command.Context(), &unstructured.Unstructured{Object: binding}, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		return err
	}
	return nil
}

// remove takes the subject out of every binding of the role, however the binding was made.
func (g grant) remove(ctx context.Context) error {
	list, err := g.bindings.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	found := false
	for _, item := range list.Items {
		var binding rbacv1.RoleBinding // A ClusterRoleBinding has the same fields.
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(item.Object, &binding); err != nil {
			return err
		}
		if binding.RoleRef != g.role || !slices.ContainsFunc(binding.Subjects, g.isSubject) {
			continue
		}
		found = true
		binding.Subjects = slices.DeleteFunc(binding.Subjects, g.isSubject)
		if len(binding.Subjects) == 0 {
			err = g.bindings.Delete(ctx, binding.Name, *metav1.NewRVDeletionPrecondition(binding.ResourceVersion))
		} else {
			err = g.update(ctx, &binding)
		}
		if err != nil {
			return err
		}
	}
	if !found {
		return fmt.Errorf("there is no grant of %s", g)
	}
	return nil
}

func (p *plugin) newGrant() *cobra.Command {
	return p.newGrantCommand("grant", "Give a role in a project or an organization", func(command *cobra.Command, g grant) error {
		if err := g.add(command); err != nil {
			return err
		}
		return say(command, "Granted %s.", g)
	})
}

func (p *plugin) newRevoke() *cobra.Command {
	return p.newGrantCommand("revoke", "Take a role back", func(command *cobra.Command, g grant) error {
		if err := g.remove(command.Context()); err != nil {
			return err
		}
		return say(command, "Revoked %s.", g)
	})
}

func (p *plugin) newGrantCommand(verb, short string, run func(*cobra.Command, grant) error) *cobra.Command {
	var project string
	command := &cobra.Command{
		Use:     verb + " ROLE (user|group|serviceaccount) NAME",
		Short:   short,
		Long:    short + ". ROLE is owner, admin, edit, view or any ClusterRole. With -n it holds in one namespace only.",
		Example: "  kubectl project " + verb + " edit user alice@example.com\n  kubectl project " + verb + " view group auditors --organization acme",
		Args:    exactArgs(3),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return [][]string{shippedRoles, subjectKinds, nil}[min(len(args), 2)], cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(command *cobra.Command, args []string) error {
			config, in, err := p.tenant(project)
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
				subject = p.serviceAccount(args[2])
			default:
				return fmt.Errorf("%q is none of %v", args[1], subjectKinds)
			}
			g, err := newGrantOf(config, in, *p.flags.Namespace, args[0], subject)
			if err != nil {
				return err
			}
			return run(command, g)
		},
	}
	p.addProjectFlag(command, &project)
	return command
}

func (p *plugin) serviceAccount(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: name, Namespace: cmp.Or(*p.flags.Namespace, metav1.NamespaceDefault)}
}

func (p *plugin) addProjectFlag(command *cobra.Command, project *string) {
	command.Flags().StringVar(project, "project", "", "The project. The default is the one that you are in.")
	cobra.CheckErr(command.RegisterFlagCompletionFunc("project",
		func(command *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			return p.completeProjects(command, nil, typed)
		}))
}

func (g grant) update(ctx context.Context, binding *rbacv1.RoleBinding) error {
	content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(binding)
	if err != nil {
		return err
	}
	_, err = g.bindings.Update(ctx, &unstructured.Unstructured{Object: content}, metav1.UpdateOptions{})
	return err
}
