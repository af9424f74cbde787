package projectcmd

import (
	"bufio"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (p *plugin) newDelete() *cobra.Command {
	waits, timeout, isSure := true, 5*time.Minute, false
	command := &cobra.Command{
		Use:               "delete NAME",
		Short:             "Delete a project and everything in it, showing what it waits for",
		Args:              exactArgs(1),
		ValidArgsFunction: p.completeProjects,
		RunE: func(command *cobra.Command, args []string) error {
			client := p.parent()
			var err error
			var options metav1.DeleteOptions
			if input, ok := command.InOrStdin().(*os.File); ok && term.IsTerminal(int(input.Fd())) && !isSure {
				options, err = confirmDeletion(command, client, args[0])
			}
			if err == nil {
				err = client.Projects.Delete(command.Context(), args[0], options)
			}
			if err != nil {
				return withOrganizationHint(err, client.Scope)
			}
			if !waits {
				return say(command, "Project %s is being deleted.", args[0])
			}
			var shown string
			err = await(command.Context(), client, args[0], timeout, func(project *resourcemanager.Project) bool {
				// One that is not being deleted is a new project of the same name.
				if project == nil || project.DeletionTimestamp == nil {
					return true
				}
				if progressOf(project) != shown {
					shown = progressOf(project)
					command.PrintErrf("%s: %s\n", args[0], shown)
				}
				return false
			})
			if err != nil {
				return fmt.Errorf("project %s is still being deleted (%s): %w", args[0], shown, err)
			}
			return say(command, "Project %s is deleted.", args[0])
		},
	}
	command.Flags().BoolVarP(&isSure, "yes", "y", false, "Do not ask for the name, even on a terminal.")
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

// confirmDeletion returns options that delete the project which the user was shown, and no later one of its name.
func confirmDeletion(command *cobra.Command, client *clients.Set, name string) (options metav1.DeleteOptions, _ error) {
	ctx := command.Context()
	// Nobody should type the name only to be refused.
	if err := client.Projects.Delete(ctx, name, metav1.DeleteOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return options, err
	}
	whose := ""
	if project, err := client.Projects.Get(ctx, name, metav1.GetOptions{}); err == nil {
		options.Preconditions, whose = metav1.NewUIDPreconditions(string(project.UID)), " of organization "+project.Spec.OwnerRef.Name
	}
	command.PrintErrf("This deletes project %s%s and everything in it. `kubectl project undelete` can bring it back for a while, if the server keeps history.\n", name, whose)
	if used, err := client.In(scope.ForProject(name)).Usages.Get(ctx, name, metav1.GetOptions{}); err == nil {
		for _, kind := range used.Resources {
			if kind.Objects > 0 {
				command.PrintErrf("  %d %s\n", kind.Objects, kind.Resource)
			}
		}
		for _, kind := range used.Backends {
			command.PrintErrf("  any %s\n", kind.Resource)
		}
	}
	command.PrintErr("Type the project's name to go on: ")
	typed, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n') // The end of the input is an answer too.
	if strings.TrimSpace(typed) != name {
		return options, fmt.Errorf("that is not %s, so nothing was deleted", name)
	}
	return options, nil
}
