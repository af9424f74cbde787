package projectcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/transfer"
	"github.com/tenantplane/tenantplane/internal/transfer/archive"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// readyTimeout is how long an import waits for the project that it has created.
const readyTimeout = 2 * time.Minute

// filling puts a snapshot into a tenant.
type filling struct {
	transfer.ImportOptions
	dryRun bool
	to     transfer.Client
	// project is created if the target does not exist. That needs an organization in its spec.
	project *resourcemanager.Project
	// timeout, if set, replaces readyTimeout.
	timeout time.Duration
	// rerun, if set, is the command that finishes an interrupted run.
	rerun string
}

func (f *filling) addFlags(command *cobra.Command) {
	command.Flags().BoolVar(&f.Overwrite, "overwrite", false, "Replace the objects that exist.")
	command.Flags().BoolVar(&f.dryRun, "dry-run", false, "Only report what stands in the way.")
}

// run returns what it did, or would do, for a sentence.
func (f filling) run(command *cobra.Command, snapshot *transfer.Snapshot) (summary string, _ error) {
	ctx := command.Context()
	f.Progress = cli.ProgressOn(command)
	cli.Warn(command, snapshot.Notes...)
	exists, err := f.to.Exists(ctx)
	if err != nil {
		return "", err
	}
	if !exists {
		planned, err := f.createProject(ctx, snapshot)
		if err != nil || f.dryRun {
			return summaryOf(command, planned), err
		}
		command.PrintErrf("Created %s.\n", f.to.Scope)
		// It holds only what its plan's template gave it.
		f.Overwrite = true
	}
	checked, err := transfer.Check(ctx, snapshot, f.to, f.ImportOptions)
	if err == nil && !f.dryRun {
		if err := checked.Run(ctx); err != nil {
			rerun := cmp.Or(f.rerun, "this again")
			if !exists {
				rerun += " with --overwrite"
			}
			return summaryOf(command, checked), fmt.Errorf("%w\nWhat was written stays. Run %s to finish", err, rerun)
		}
	}
	return summaryOf(command, checked), err
}

// summaryOf also prints the import's notes.
func summaryOf(command *cobra.Command, checked *transfer.Import) string {
	if checked == nil {
		return ""
	}
	cli.Warn(command, checked.Notes.Lines()...)
	return checked.Summary()
}

// createProject creates nothing unless the import can be expected to fit.
func (f filling) createProject(ctx context.Context, snapshot *transfer.Snapshot) (*transfer.Import, error) {
	organization := f.project.Spec.OwnerRef.Name
	if organization == "" {
		return nil, fmt.Errorf("%s does not exist: to create it, add --organization NAME", f.to.Scope)
	}
	parent := f.to.In(scope.ForOrganization(organization))
	_, refusal := parent.Projects.Create(ctx, f.project, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
	planned, err := transfer.CheckForNewProject(ctx, snapshot, f.to, f.project, f.ImportOptions)
	if err := errors.Join(refusal, err); err != nil || f.dryRun {
		return planned, err
	}
	_, err = createAndWait(ctx, parent.Set, f.project, cmp.Or(f.timeout, readyTimeout))
	return nil, err
}

func (p *plugin) newImport() *cobra.Command {
	var file string
	var f filling
	command := &cobra.Command{
		Use: "import NAME --file FILE [--organization ORG]", Short: "Fill a new or an existing project from an archive",
		Long: "Fill a new or an existing project from an archive. It checks first, and can be run again if it is interrupted.\n" +
			"--namespace and --kind import a part.",
		Args: exactArgs(1), ValidArgsFunction: p.completeProjects,
	}
	f.addFlags(command)
	command.Flags().StringVarP(&file, "file", "f", "", "An archive from export.")
	command.Flags().StringSliceVar(&f.Kinds, "kind", nil, "Import only these kinds, such as secrets or widgets.example.com.")
	cobra.CheckErr(command.MarkFlagRequired("file"))
	command.RunE = func(command *cobra.Command, args []string) error {
		in := p.parent().Scope
		f.project = &resourcemanager.Project{ObjectMeta: metav1.ObjectMeta{Name: args[0]}}
		f.project.Spec.OwnerRef.Name = in.Name
		f.Namespaces = strings.FieldsFunc(*p.flags.Namespace, func(r rune) bool { return r == ',' })
		f.to = p.transfers.In(scope.ForProject(args[0]))
		snapshot, err := archive.Read(file, cli.ProgressOn(command))
		if err != nil {
			return err
		}
		defer snapshot.Close()
		if err := f.checkOrganization(command.Context(), in.Name); err != nil {
			return err
		}
		summary, err := f.run(command, snapshot)
		if err != nil {
			return err
		}
		if f.dryRun {
			return say(command, "Nothing stands in the way. %s would have %s.", f.to.Scope, summary)
		}
		return say(command, "Imported into %s: %s.", f.to.Scope, summary)
	}
	return command
}

// checkOrganization keeps Secrets out of a stranger's project that has the same name, and lets anybody write to it.
func (f filling) checkOrganization(ctx context.Context, wanted string) error {
	if actual := f.to.Organization(ctx); wanted != "" && actual != "" && actual != wanted {
		return fmt.Errorf("%s exists in another organization than %s: choose another name, or name its organization", f.to.Scope, wanted)
	}
	return nil
}
