package projectcmd

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

func (p *plugin) newCreators() *cobra.Command {
	var removes bool
	command := &cobra.Command{
		Use:   "creators [USER] [--remove]",
		Short: "List the organizations and projects that are still owned by whoever created them",
		Long: "List the organizations and projects that are still owned by whoever created them. It takes a platform grant.\n" +
			"With --remove, USER is taken out of those bindings.",
		Example: "  kubectl project creators admin --remove",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if removes && len(args) == 0 {
				return errors.New("--remove needs the name of a user")
			}
			all, err := allTenants(command.Context(), p.server)
			if err != nil {
				return err
			}
			table := cli.Table{Header: []string{"CREATOR", "KIND", "NAME"}}
			var failures error
			for _, tenant := range all {
				creator := tenant.Annotations[tenants.CreatorAnnotation]
				if creator == "" || len(args) == 1 && creator != args[0] {
					continue
				}
				isBound, err := findCreator(command.Context(), p.server.In(tenant.Scope), creator, removes)
				failures = errors.Join(failures, err)
				if isBound && err == nil {
					table.Add(creator, string(tenant.Scope.Type), tenant.Name)
				}
			}
			if len(table.Rows) == 0 {
				command.PrintErrln("No such binding was found.")
				return failures
			}
			if removes {
				table.Header[0] = "REMOVED"
			}
			return errors.Join(table.Print(command.OutOrStdout()), failures)
		},
	}
	command.Flags().BoolVar(&removes, "remove", false, "Take USER out of the bindings that are listed.")
	return command
}

func allTenants(ctx context.Context, client *clients.Set) (all []*tenants.Tenant, _ error) {
	organizations, organizationsErr := client.Organizations.List(ctx, metav1.ListOptions{})
	projects, projectsErr := client.Projects.List(ctx, metav1.ListOptions{})
	if err := errors.Join(organizationsErr, projectsErr); err != nil {
		return nil, err
	}
	for i := range organizations.Items {
		all = append(all, tenants.FromOrganization(&organizations.Items[i]))
	}
	for i := range projects.Items {
		all = append(all, tenants.FromProject(&projects.Items[i]))
	}
	return slices.DeleteFunc(all, func(tenant *tenants.Tenant) bool { return !tenant.Phase.IsServed() }), nil
}

// findCreator reports whether the binding that the server made still names the creator.
func findCreator(ctx context.Context, in *clients.Set, creator string, removes bool) (isBound bool, _ error) {
	subject := rbacv1.Subject{Kind: rbacv1.UserKind, Name: creator}
	// A project knows a service account of the platform's by a longer name.
	if account, isAccount := strings.CutPrefix(creator, serviceaccount.ServiceAccountUsernamePrefix); isAccount && in.Scope.IsProject() {
		subject.Name = serviceaccount.ServiceAccountUsernamePrefix + keys.PlatformSegment + "/" + account
	}
	client := bindings{in: in}
	binding, err := client.get(ctx, tenants.OwnerRole)
	if err != nil {
		return false, clients.IgnoreNotFound(err)
	}
	isBound = slices.ContainsFunc(binding.Subjects, func(bound rbacv1.Subject) bool { return isSameSubject(bound, subject) })
	if isBound && removes {
		return true, client.takeOut(ctx, binding, subject, nil)
	}
	return isBound, nil
}
