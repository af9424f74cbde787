package projectcmd

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/transfer"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// copying takes projects from one server to another.
type copying struct {
	filling
	command   *cobra.Command
	selection transfer.Selection
	// source and target are at the two platforms.
	source, target transfer.Client
}

func (p *plugin) newCopy() *cobra.Command {
	var fromContext, toContext, toName, toOrganization string
	c := copying{filling: filling{ImportOptions: transfer.ImportOptions{Creator: transfer.MoveCreator}}}
	command := &cobra.Command{
		Use:   "copy (NAME | --organization ORG) --from-context CONTEXT --to-context CONTEXT",
		Short: "Copy a project, or a whole organization, to another server, and compare the two",
		Long: "Copy a project, or a whole organization with its bindings, from one kubeconfig context to another, and compare the two.\n" +
			"The source may be Milo. It is not changed. This can be run again if it is interrupted.",
		Args: cobra.MaximumNArgs(1),
	}
	c.addFlags(command)
	selection := cli.AddSelectionFlags(command)
	command.Flags().StringVar(&fromContext, "from-context", "", "The kubeconfig context of the source. The default is the current one.")
	command.Flags().StringVar(&toContext, "to-context", "", "The kubeconfig context of the target. The default is the current one.")
	command.Flags().StringVar(&toName, "to-name", "", "Another name for the project.")
	command.Flags().StringVar(&toOrganization, "to-organization", "", "Another organization for the project.")
	command.MarkFlagsOneRequired("from-context", "to-context", "to-name")
	command.RunE = func(command *cobra.Command, args []string) error {
		if len(args) == 0 && (p.organization == "" || toName+toOrganization != "") || *p.flags.Namespace != "" {
			return fmt.Errorf("usage: %s", command.UseLine())
		}
		switch {
		case fromContext == toContext:
			c.Creator = transfer.AddCreator // As a clone does, which this may be finishing.
		case fromContext != "" && toContext != "":
			if err := refuseFlags(command, "each context has its own server and user", connectionFlags...); err != nil {
				return err
			}
		}
		var errs [2]error
		c.command, c.selection = command, *selection
		c.source, errs[0] = p.platformOf(fromContext)
		c.target, errs[1] = p.platformOf(toContext)
		if err := errors.Join(errs[:]...); err != nil {
			return err
		}
		if len(args) == 0 {
			return c.copyOrganization(p.organization)
		}
		project, err := c.findProject(args[0], p.organization)
		if err != nil {
			return err
		}
		if toOrganization == "" && fromContext != toContext {
			// Somebody who may not read the bindings has a role in the target, and so knows whose it is.
			if err := c.checkNoStrangers(project.Spec.OwnerRef.Name); err != nil && !apierrors.IsForbidden(err) {
				return fmt.Errorf("%w, or add --to-organization", err)
			}
		}
		return c.copyProject(project, cmp.Or(toName, project.Name), cmp.Or(toOrganization, project.Spec.OwnerRef.Name))
	}
	return command
}

// connectionFlags are those of kubectl's that name a server or a user.
var connectionFlags = []string{
	"context", "cluster", "server", "certificate-authority", "insecure-skip-tls-verify", "tls-server-name", "user", "token", "client-certificate", "client-key",
}

// platformOf uses another of the kubeconfig's contexts, with the flags that do not name a server or a user.
func (p *plugin) platformOf(context string) (transfer.Client, error) {
	if context == "" {
		err := p.connect()
		return p.transfers, err
	}
	other := plugin{flags: genericclioptions.NewConfigFlags(true)}
	other.flags.Context, other.flags.KubeConfig, other.flags.Timeout = &context, p.flags.KubeConfig, p.flags.Timeout
	other.flags.Impersonate, other.flags.ImpersonateGroup, other.flags.DisableCompression = p.flags.Impersonate, p.flags.ImpersonateGroup, p.flags.DisableCompression
	other.flags.ImpersonateUID, other.flags.ImpersonateUserExtra = p.flags.ImpersonateUID, p.flags.ImpersonateUserExtra
	return other.platformOf("")
}

func (c copying) findProject(name, organization string) (*resourcemanager.Project, error) {
	ctx, ask := c.command.Context(), c.source
	if organization := cmp.Or(organization, c.source.In(scope.ForProject(name)).Organization(ctx)); organization != "" {
		ask = c.source.In(scope.ForOrganization(organization))
	}
	project, err := ask.Projects.Get(ctx, name, metav1.GetOptions{})
	return project, withOrganizationHint(err, ask.Scope)
}

// metadataToCopy leaves out what the target's server sets for itself.
func metadataToCopy(from metav1.ObjectMeta, name string) metav1.ObjectMeta {
	copied := metav1.ObjectMeta{Name: name, Labels: maps.Clone(from.Labels), Annotations: maps.Clone(from.Annotations)}
	delete(copied.Labels, resourcemanager.OrganizationLabel)
	delete(copied.Annotations, tenants.CreatorAnnotation)
	delete(copied.Annotations, tenants.InitializedAnnotation)
	delete(copied.Annotations, tenants.ProtectedByAnnotation)
	return copied
}

func (c copying) copyProject(project *resourcemanager.Project, name, organization string) error {
	c.project = &resourcemanager.Project{ObjectMeta: metadataToCopy(project.ObjectMeta, name)}
	c.project.Spec.OwnerRef.Name = organization
	return c.copyTenant(scope.ForProject(project.Name), scope.ForProject(name), organization)
}

func (c copying) copyTenant(source, target scope.Scope, organization string) error {
	from, to := c.source.In(source), c.target.In(target)
	c.to = to
	if err := c.checkOrganization(c.command.Context(), organization); err != nil {
		return err
	}
	snapshot, err := snapshotOf(c.command, from, c.selection)
	if err != nil {
		return err
	}
	defer snapshot.Close()
	summary, err := c.run(c.command, snapshot)
	if err != nil {
		return err
	}
	if c.dryRun {
		return say(c.command, "Nothing stands in the way. %s would have %s.", target, summary)
	}
	count, err := transfer.Compare(c.command.Context(), from, to, transfer.ExportOptions{Selection: c.selection, Progress: cli.ProgressOn(c.command)})
	if errors.As(err, &transfer.Problems{}) {
		return fmt.Errorf("%w\nStop writes to the source, delete what is only in the target, and run this again with --overwrite", err)
	}
	if err != nil {
		return err
	}
	return say(c.command, "Copied %s: %s. Both sides have the same %d objects.", source, summary, count)
}

// copyOrganization goes on past a project that fails, so that one run reports them all.
func (c copying) copyOrganization(name string) error {
	ctx, s := c.command.Context(), scope.ForOrganization(name)
	from, to := c.source.In(s), c.target.In(s)
	projects, err := from.Projects.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	if err := c.checkNoStrangers(name); err != nil {
		return err
	}
	exists, err := to.Exists(ctx)
	if err == nil && !exists {
		err = c.createOrganization(name)
		if err == nil && c.dryRun {
			return say(c.command, "%s would be created. Its %d projects can be checked only once it exists.", s, len(projects.Items))
		}
	}
	if err != nil {
		return err
	}
	for i := range projects.Items {
		if project := &projects.Items[i]; project.DeletionTimestamp == nil {
			if failure := c.copyProject(project, project.Name, name); failure != nil {
				err = errors.Join(err, fmt.Errorf("project %s: %w", project.Name, failure))
			}
		}
	}
	// The grants come last, so that the members arrive when their projects are whole.
	if err != nil {
		return err
	}
	return c.copyTenant(s, s, name)
}

// checkNoStrangers keeps a customer out of another customer's organization that has the same name.
func (c copying) checkNoStrangers(organization string) error {
	ctx, s := c.command.Context(), scope.ForOrganization(organization)
	from, to := c.source.In(s), c.target.In(s)
	if exists, err := to.Exists(ctx); !exists || err != nil {
		return err
	}
	strangers, err := transfer.Strangers(ctx, from, to)
	if err == nil && len(strangers) > 0 {
		return fmt.Errorf("the target's %s may be another customer's: it gives a role to %s, and the source does not. If it is the same, take away those roles",
			s, strings.Join(strangers, ", "))
	}
	return err
}

func (c copying) createOrganization(name string) error {
	ctx, options := c.command.Context(), metav1.CreateOptions{}
	original, err := c.source.Organizations.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if c.dryRun {
		options.DryRun = []string{metav1.DryRunAll}
	}
	_, err = c.target.Organizations.Create(ctx, &resourcemanager.Organization{ObjectMeta: metadataToCopy(original.ObjectMeta, name), Spec: original.Spec}, options)
	return err
}
