package projectcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/transfer"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// lookAgainAfter paces a user who may read a project and not watch it, or whose watch keeps ending.
const lookAgainAfter = 2 * time.Second

// await watches a project until isDone. That is given nil once the project has gone, and must then say yes.
func await(ctx context.Context, client *clients.Set, name string, timeout time.Duration, isDone func(*resourcemanager.Project) bool) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return wait.PollUntilContextCancel(ctx, lookAgainAfter, true, func(ctx context.Context) (bool, error) {
		project, err := client.Projects.Get(ctx, name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) {
			return isDone(nil), nil
		}
		if err != nil || isDone(project) {
			return true, err
		}
		return follow(ctx, client, project, isDone), nil
	})
}

// follow reports false if the watch could not start, or ended first.
func follow(ctx context.Context, client *clients.Set, from *resourcemanager.Project, isDone func(*resourcemanager.Project) bool) bool {
	changes, err := client.Projects.Watch(ctx, metav1.SingleObject(from.ObjectMeta))
	if err != nil {
		return false
	}
	defer changes.Stop()
	for event := range changes.ResultChan() {
		if event.Type == watch.Deleted {
			return isDone(nil)
		}
		if project, ok := event.Object.(*resourcemanager.Project); ok && isDone(project) {
			return true
		}
	}
	return false
}

func (p *plugin) newCreate() *cobra.Command {
	output := genericclioptions.NewPrintFlags("created").WithTypeSetter(clients.Scheme)
	project, timeout := &resourcemanager.Project{}, time.Minute
	var from string
	var isPrefix bool
	var selection *transfer.Selection
	var f *filling
	command := &cobra.Command{
		Use:   "create NAME --organization ORG [--from OTHER]",
		Short: "Create a project, and wait until it is ready",
		Args:  exactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if from == "" {
				if err := refuseFlags(command, "it is for a clone, with --from", "exclude", "events", "with-members"); err != nil {
					return err
				}
			} else if p.organization == "" {
				p.organization = p.transfers.In(scope.ForProject(from)).Organization(command.Context())
			}
			printer, err := output.ToPrinter()
			if err != nil {
				return err
			}
			client := p.parent()
			if client.Scope.Type != scope.Organization {
				return errors.New("a project needs an organization: add --organization NAME")
			}
			project.Name, project.Spec.OwnerRef.Name = args[0], client.Scope.Name
			if isPrefix {
				project.Name, project.GenerateName = "", args[0]
			}
			var created *resourcemanager.Project
			if from == "" {
				created, err = createAndWait(command.Context(), client, project, timeout)
			} else {
				f.project, f.timeout = project, timeout
				created, err = p.clone(command, client, *f, from, *selection)
			}
			if err != nil {
				return offerFreeProject(command.Context(), client, project, from, err)
			}
			return printer.PrintObj(created, command.OutOrStdout())
		},
	}
	output.AddFlags(command)
	selection, f = cli.AddSelectionFlags(command), newFilling(command)
	f.addMembersFlag()
	command.Flags().StringVar(&from, "from", "", "A project whose objects to copy. Its organization is the default.")
	command.Flags().BoolVar(&isPrefix, "generate-name", false, "Take NAME as the start of a name, to which the server adds five characters.")
	command.MarkFlagsMutuallyExclusive("from", "generate-name")
	command.Flags().StringToStringVar(&project.Labels, "labels", nil, "Labels for the project.")
	command.Flags().DurationVar(&timeout, "timeout", timeout, "How long to wait.")
	return command
}

// offerFreeProject offers nothing if the name is taken by the organization's own project, which is most likely what was wanted.
func offerFreeProject(ctx context.Context, client *clients.Set, project *resourcemanager.Project, from string, refusal error) error {
	again := "kubectl project create %s --organization " + client.Scope.Name
	if from != "" {
		again += " --from " + from
	}
	return offerFreeName(refusal, project.Name, again, func(name string) error {
		if _, err := client.Projects.Get(ctx, project.Name, metav1.GetOptions{}); err == nil {
			return errors.New("it is the organization's own")
		}
		other := project.DeepCopy()
		other.Name = name
		_, err := client.Projects.Create(ctx, other, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		return err
	})
}

func createAndWait(ctx context.Context, client *clients.Set, project *resourcemanager.Project, timeout time.Duration) (*resourcemanager.Project, error) {
	project, err := client.Projects.Create(ctx, project, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	name, isGone := project.Name, false
	err = await(ctx, client, name, timeout, func(current *resourcemanager.Project) bool {
		isGone = current == nil || current.UID != project.UID || current.DeletionTimestamp != nil
		project = cmp.Or(current, project)
		return isGone || tenants.FromProject(project).Phase.IsServed()
	})
	if isGone {
		return nil, fmt.Errorf("project %s was created, and then deleted", name)
	}
	if err != nil {
		return nil, fmt.Errorf("project %s was created, but is not ready (%s): %w", name, messageOf(project, resourcemanager.ConditionReady), err)
	}
	return project, nil
}

func (p *plugin) clone(
	command *cobra.Command, client *clients.Set, f filling, from string, selection transfer.Selection,
) (*resourcemanager.Project, error) {
	project := f.project
	rerun := fmt.Sprintf("kubectl project copy %s --to-name %s --to-organization %s --with-members=%t", from, project.Name, project.Spec.OwnerRef.Name, f.WithMembers)
	for _, kind := range selection.Exclude {
		rerun += " --exclude " + printable.ShellWord(kind)
	}
	f.rerun = "`" + rerun + "`"
	source, target := p.transfers.In(scope.ForProject(from)), p.transfers.In(scope.ForProject(project.Name))
	if exists, err := target.Exists(command.Context()); exists || err != nil {
		return nil, cmp.Or(err, fmt.Errorf("project %s exists already: to finish filling it, run %s", project.Name, f.rerun))
	}
	snapshot, err := snapshotOf(command, source, selection)
	if err != nil {
		return nil, err
	}
	defer snapshot.Close()
	f.to = target
	if _, err := f.run(snapshot); err != nil {
		return nil, err
	}
	return client.Projects.Get(command.Context(), project.Name, metav1.GetOptions{})
}

func messageOf(project *resourcemanager.Project, conditionType string) string {
	if condition := meta.FindStatusCondition(project.Status.Conditions, conditionType); condition != nil {
		return printable.Line(condition.Message)
	}
	return "waiting for the server"
}
