package projectcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/transfer"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// readyTimeout is how long an import waits for the project that it has created.
const readyTimeout = 2 * time.Minute

// filling puts a snapshot into a tenant. Import, clone and copy all use it.
type filling struct {
	transfer.ImportOptions
	command *cobra.Command
	dryRun  bool
	// isTrial is a dry run that says only what is wrong, before a real one. lacksOrganization is true while that has yet to be created.
	isTrial, lacksOrganization bool
	to                         transfer.Client
	// project is created if the target does not exist. That needs an organization in its spec.
	project *resourcemanager.Project
	// mayLackLimits lets the project be created without the labels and annotations that take a platform grant.
	mayLackLimits bool
	// timeout, if set, replaces readyTimeout.
	timeout time.Duration
	// rerun, if set, is the command that finishes an interrupted run.
	rerun string
	// said has the warnings that have been printed.
	said sets.Set[string]
}

func newFilling(command *cobra.Command) *filling {
	return &filling{ImportOptions: transfer.ImportOptions{Progress: cli.ProgressOn(command)}, command: command, said: sets.New[string]()}
}

func (f *filling) addFlags() {
	f.command.Flags().BoolVar(&f.Overwrite, "overwrite", false, "Replace the objects that exist.")
	f.command.Flags().BoolVar(&f.dryRun, "dry-run", false, "Only report what stands in the way.")
	f.addMembersFlag()
}

func (f *filling) addMembersFlag() {
	f.command.Flags().BoolVar(&f.WithMembers, "with-members", f.WithMembers, "Bring the users and groups in the source's bindings too.")
}

// warn says each thing once for a tenant, however often that is checked.
func (f filling) warn(notes ...string) {
	for _, note := range notes {
		if key := f.to.Scope.String() + note; !f.said.Has(key) {
			f.said.Insert(key)
			cli.Warn(f.command, note)
		}
	}
}

// run returns what it did, or would do, for a sentence.
func (f filling) run(snapshot *transfer.Snapshot) (summary string, _ error) {
	ctx := f.command.Context()
	if err := f.to.Scope.Validate(); err != nil {
		return "", err
	}
	f.warn(snapshot.Notes...)
	exists, err := f.to.Exists(ctx)
	if err != nil {
		return "", err
	}
	if !exists {
		planned, err := f.createProject(ctx, snapshot)
		if err != nil || f.dryRun {
			return f.summaryOf(planned), err
		}
		f.command.PrintErrf("Created %s.\n", f.to.Scope)
		// It holds only what its plan's template gave it.
		f.Overwrite = true
	}
	checked, err := transfer.Check(ctx, snapshot, f.to, f.ImportOptions)
	if summary := f.summaryOf(checked); err != nil || f.dryRun {
		return summary, err
	}
	if err := checked.Run(ctx); err != nil {
		rerun := cmp.Or(f.rerun, "this again")
		if !exists {
			rerun += " with --overwrite"
		}
		return f.summaryOf(checked), fmt.Errorf("%w\nWhat was written stays. Deal with the cause, and run %s to finish", err, rerun)
	}
	return f.summaryOf(checked), nil
}

// summaryOf also prints the import's notes.
func (f filling) summaryOf(checked *transfer.Import) string {
	if checked == nil {
		return ""
	}
	f.warn(checked.Notes.Lines()...)
	return checked.Summary()
}

// createProject creates nothing unless the import can be expected to fit.
func (f filling) createProject(ctx context.Context, snapshot *transfer.Snapshot) (*transfer.Import, error) {
	organization := f.project.Spec.OwnerRef.Name
	if organization == "" {
		return nil, fmt.Errorf("%s does not exist: to create it, add --organization NAME", f.to.Scope)
	}
	parent := f.to.In(scope.ForOrganization(organization))
	var refusal error
	if !f.lacksOrganization {
		refusal = f.tryCreate(&f.project.ObjectMeta, func(options metav1.CreateOptions) error {
			_, err := parent.Projects.Create(ctx, f.project, options)
			return err
		})
	}
	planned, err := transfer.CheckForNewProject(ctx, snapshot, f.to, f.project, f.ImportOptions)
	if err := errors.Join(refusal, err); err != nil || f.dryRun {
		return planned, err
	}
	_, err = createAndWait(ctx, parent.Set, f.project, cmp.Or(f.timeout, readyTimeout))
	return nil, err
}

// tryCreate is the dry run of a tenant's creation. With mayLackLimits, it takes from the tenant what the caller may not set, and says what it keeps.
func (f filling) tryCreate(tenant *metav1.ObjectMeta, create func(metav1.CreateOptions) error) error {
	dryRun := metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}
	if !f.mayLackLimits {
		return create(dryRun)
	}
	all := [...]map[string]string{tenant.Labels, tenant.Annotations}
	refusal := create(dryRun)
	if apierrors.IsForbidden(refusal) {
		// The server says which need a platform grant, since its policies can reserve any label.
		tenant.Labels, tenant.Annotations = map[string]string{}, map[string]string{}
		refusal = create(dryRun)
		for i, kept := range [...]map[string]string{tenant.Labels, tenant.Annotations} {
			for _, key := range slices.Sorted(maps.Keys(all[i])) {
				kept[key] = all[i][key]
				if refusal == nil && apierrors.IsForbidden(create(dryRun)) {
					delete(kept, key)
					f.warn(fmt.Sprintf("%s comes without %s=%s, which only the platform's operators can set", f.to.Scope, key, all[i][key]))
				}
			}
		}
	}
	// An operator must see what a file that somebody else wrote has set.
	for key, value := range labels.Merge(tenant.Labels, tenant.Annotations) {
		if strings.HasPrefix(key, tenants.ReservedPrefix) && refusal == nil {
			f.warn(fmt.Sprintf("%s gets %s=%s from the archive", f.to.Scope, key, value))
		}
	}
	return refusal
}

// checkOrganization keeps Secrets out of a stranger's project that has the same name, and lets anybody write to it.
func (f filling) checkOrganization(wanted string) error {
	if actual := f.to.Organization(f.command.Context()); wanted != "" && actual != "" && actual != wanted {
		return fmt.Errorf("%s exists in another organization than %s: choose another name, or name its organization", f.to.Scope, wanted)
	}
	return nil
}

// into returns the filling of a project, which is to have the labels and annotations of its origin if it has to be created.
func (f filling) into(name, organization string, origin transfer.Origin) filling {
	f.to = f.to.In(scope.ForProject(name))
	f.project = &resourcemanager.Project{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: origin.Labels, Annotations: origin.Annotations}}
	f.project.Spec.OwnerRef.Name = organization
	return f
}
