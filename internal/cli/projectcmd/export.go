package projectcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/transfer"
	"github.com/tenantplane/tenantplane/internal/transfer/archive"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// exportAttempts allows for a compaction of etcd that falls in the middle of an export.
const exportAttempts = 3

// untilInterrupted lets a command remove its unfinished file, which holds Secrets.
func untilInterrupted(command *cobra.Command) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
}

func retryingExport(attempt func() error) error {
	return retry.OnError(wait.Backoff{Steps: exportAttempts}, func(err error) bool { return errors.Is(err, transfer.ErrTooSlow) }, attempt)
}

func (p *plugin) newExport() *cobra.Command {
	var file, at string
	command := &cobra.Command{
		Use: "export (NAME | --organization ORG) --file FILE", Short: "Write everything in a project, or in an organization, to a zip of YAML files",
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: p.completeProjects,
	}
	selection := cli.AddSelectionFlags(command)
	command.Flags().StringVarP(&file, "file", "f", "", "The archive to make.")
	command.Flags().StringVar(&at, "at", "", "Write a project as it was then: "+atHelp)
	cobra.CheckErr(command.MarkFlagRequired("file"))
	command.RunE = func(command *cobra.Command, args []string) error {
		switch {
		case *p.flags.Namespace != "":
			return errors.New("an export holds a whole project: choose a namespace when you import it")
		case len(args) == 1 && p.organization != "":
			return errors.New("--organization cannot be used here: name a project or an organization, and not both")
		case len(args) == 0 && p.organization == "":
			return fmt.Errorf("usage: %s", command.UseLine())
		case at != "" && len(args) == 0:
			return errors.New("--at cannot be used here: it takes one project")
		case at != "" && selection.WithEvents:
			return errors.New("--events cannot be used here: history has no Events")
		}
		ctx, stop := untilInterrupted(command)
		defer stop()
		options := transfer.ExportOptions{Selection: *selection, At: at, Progress: cli.ProgressOn(command)}
		from, projects := p.transfers.In(scope.ForOrganization(p.organization)), map[string]archive.Export{}
		if len(args) == 1 {
			from = p.transfers.In(scope.ForProject(args[0]))
		} else {
			all, err := liveProjectsOf(command, from)
			if err != nil {
				return err
			}
			options.Selection, err = transfer.SelectionForAll(ctx, from, all, *selection)
			if err != nil {
				return err
			}
			for _, project := range all {
				projects[project.Name] = exportOf(ctx, from.In(scope.ForProject(project.Name)), options)
			}
		}
		var manifests []transfer.Manifest
		err := retryingExport(func() (err error) {
			manifests, err = archive.WriteOrganization(file, exportOf(ctx, from, options), projects)
			return err
		})
		if err != nil {
			return err
		}
		return cli.SayExported(command, file, manifests...)
	}
	return command
}

// exportOf also records whose the objects are, and the tenant's labels and limits.
func exportOf(ctx context.Context, from transfer.Client, options transfer.ExportOptions) archive.Export {
	return func(sink transfer.Sink) (transfer.Manifest, error) {
		origin, unread := from.Origin(ctx)
		m, err := transfer.Export(ctx, from, options, sink)
		m.Origin = origin
		// A project's service account cannot even sign in where that is.
		if apierrors.IsForbidden(unread) || apierrors.IsNotFound(unread) || apierrors.IsUnauthorized(unread) {
			m.Notes = append(m.Notes, fmt.Sprintf("the labels and limits of %s are left out, because you may not read its own object", from.Scope))
			return m, err
		}
		return m, cmp.Or(err, unread)
	}
}

func liveProjectsOf(command *cobra.Command, organization transfer.Client) ([]resourcemanager.Project, error) {
	all, err := organization.Projects.List(command.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all.Items, func(project resourcemanager.Project) bool {
		if project.DeletionTimestamp != nil {
			warn(command, "Project %s is being deleted, and is left out.", project.Name)
		}
		return project.DeletionTimestamp != nil
	}), nil
}

// snapshotOf exports with no archive in between. The caller closes it.
func snapshotOf(command *cobra.Command, from transfer.Client, selection transfer.Selection) (snapshot *transfer.Snapshot, _ error) {
	err := retryingExport(func() (err error) {
		snapshot, err = transfer.NewSnapshot()
		if err != nil {
			return err
		}
		snapshot.Manifest, err = transfer.Export(command.Context(), from, transfer.ExportOptions{Selection: selection, Progress: cli.ProgressOn(command)}, snapshot)
		if err != nil {
			return errors.Join(err, snapshot.Close())
		}
		return nil
	})
	return snapshot, err
}
