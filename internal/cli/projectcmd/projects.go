package projectcmd

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/cli-runtime/pkg/genericclioptions"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const pollEvery = 200 * time.Millisecond

func (p *plugin) newCreate() *cobra.Command {
	output := genericclioptions.NewPrintFlags("created").WithTypeSetter(clients.Scheme)
	project, timeout := &resourcemanager.Project{}, time.Minute
	command := &cobra.Command{
		Use:   "create NAME --organization ORG",
		Short: "Create a project, and wait until it is ready",
		Args:  exactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			printer, printerErr := output.ToPrinter()
			client, in, err := p.projects()
			if err := errors.Join(printerErr, err); err != nil {
				return err
			}
			if in.Type != scope.Organization {
				return errors.New("a project needs an organization: add --organization NAME")
			}
			project.Name = args[0]
			project, err = client.Projects.Create(command.Context(), project, metav1.CreateOptions{})
			if err != nil {
				return err
			}
			err = wait.PollUntilContextTimeout(command.Context(), pollEvery, timeout, true, func(ctx context.Context) (bool, error) {
				current, err := client.Projects.Get(ctx, args[0], metav1.GetOptions{})
				if err == nil {
					project = current
				}
				return err == nil && tenants.FromProject(project).Phase.IsServed(), err
			})
			if err != nil {
				return fmt.Errorf("project %s was created, but is not ready (%s): %w", args[0], messageOf(project, resourcemanager.ConditionReady), err)
			}
			return printer.PrintObj(project, command.OutOrStdout())
		},
	}
	output.AddFlags(command)
	command.Flags().StringToStringVar(&project.Labels, "labels", nil, "Labels for the project.")
	command.Flags().DurationVar(&timeout, "timeout", timeout, "How long to wait.")
	return command
}

func messageOf(project *resourcemanager.Project, conditionType string) string {
	if condition := meta.FindStatusCondition(project.Status.Conditions, conditionType); condition != nil {
		return condition.Message
	}
	return "waiting for the server"
}

func (p *plugin) newList() *cobra.Command {
	output := genericclioptions.NewPrintFlags("").WithTypeSetter(clients.Scheme)
	var options metav1.ListOptions
	command := &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List projects",
		Args:    exactArgs(0),
		RunE: func(command *cobra.Command, _ []string) error {
			client, in, err := p.projects()
			if err != nil {
				return err
			}
			projects, err := client.Projects.List(command.Context(), options)
			if err != nil {
				return withOrganizationHint(err, in)
			}
			if *output.OutputFormat != "" {
				return printList(command, output, projects)
			}
			if len(projects.Items) == 0 {
				command.PrintErrf("No projects in %s.\n", in)
				return nil
			}
			var rows [][]string
			for i := range projects.Items {
				project := &projects.Items[i]
				age := duration.HumanDuration(time.Since(project.CreationTimestamp.Time))
				rows = append(rows, []string{project.Name, project.Spec.OwnerRef.Name, phaseOf(project), age})
			}
			return cli.PrintTable(command.OutOrStdout(), []string{"NAME", "ORGANIZATION", "STATUS", "AGE"}, rows)
		},
	}
	output.AddFlags(command)
	command.Flags().StringVarP(&options.LabelSelector, "selector", "l", "", "A label selector.")
	return command
}

func printList(command *cobra.Command, output *genericclioptions.PrintFlags, projects *resourcemanager.ProjectList) error {
	printer, err := output.ToPrinter()
	if err != nil {
		return err
	}
	if *output.OutputFormat != "name" {
		return printer.PrintObj(projects, command.OutOrStdout())
	}
	return meta.EachListItem(projects, func(project runtime.Object) error { return printer.PrintObj(project, command.OutOrStdout()) })
}

func phaseOf(project *resourcemanager.Project) string {
	switch phase := tenants.FromProject(project).Phase; {
	case phase.IsDeleting():
		return "Terminating"
	case phase == tenants.Active:
		return "Ready"
	default:
		return "Pending"
	}
}

func (p *plugin) newDelete() *cobra.Command {
	waits, timeout := true, 5*time.Minute
	command := &cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete a project and everything in it, showing what it waits for",
		Args:              exactArgs(1),
		ValidArgsFunction: p.completeProjects,
		RunE: func(command *cobra.Command, args []string) error {
			client, in, err := p.projects()
			if err != nil {
				return err
			}
			if err := client.Projects.Delete(command.Context(), args[0], metav1.DeleteOptions{}); err != nil {
				return withOrganizationHint(err, in)
			}
			if !waits {
				return say(command, "Project %s is being deleted.", args[0])
			}
			var shown string
			err = wait.PollUntilContextTimeout(command.Context(), pollEvery, timeout, true, func(ctx context.Context) (bool, error) {
				project, err := client.Projects.Get(ctx, args[0], metav1.GetOptions{})
				// One that is not being deleted is a new project of the same name.
				if apierrors.IsNotFound(err) || err == nil && project.DeletionTimestamp == nil {
					return true, nil
				}
				if err == nil && progressOf(project) != shown {
					shown = progressOf(project)
					command.PrintErrf("%s: %s\n", args[0], shown)
				}
				return false, err
			})
			if err != nil {
				return fmt.Errorf("project %s is still being deleted (%s): %w", args[0], shown, err)
			}
			return say(command, "Project %s is deleted.", args[0])
		},
	}
	command.Flags().BoolVar(&waits, "wait", waits, "Wait until the project is gone.")
	command.Flags().DurationVar(&timeout, "timeout", timeout, "How long to wait.")
	return command
}

func progressOf(project *resourcemanager.Project) string {
	if !slices.Contains(project.Finalizers, tenants.ProjectFinalizer) {
		return "waiting for the project's own finalizers: " + strings.Join(project.Finalizers, ", ")
	}
	return messageOf(project, resourcemanager.ConditionResourceCleanup)
}
