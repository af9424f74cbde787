package projectcmd

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/history/words"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const atHelp = "a time in RFC 3339, an age such as 20m or 2d, or the ID of an activity, meaning just before it."

func addSelectionFlags(command *cobra.Command, selection *tenantplane.Selection) {
	command.Flags().StringVar(&selection.Resource, "kind", "", "Only objects of this kind.")
	command.Flags().StringVar(&selection.Name, "name", "", "Only the object of this name, with --kind.")
}

func (p *plugin) newRestore() *cobra.Command {
	var spec tenantplane.RestoreSpec
	var isDryRun, isSure bool
	command := &cobra.Command{
		Use: "restore NAME --at TIME", Short: "Put a project, or a part of it, back as it was",
		Args: exactArgs(1), ValidArgsFunction: p.completeProjects,
	}
	addSelectionFlags(command, &spec.Selection)
	flags := command.Flags()
	flags.StringVar(&spec.At, "at", "", "The moment: "+atHelp)
	flags.BoolVar(&spec.Prune, "prune", false, "Delete the objects that are newer.")
	flags.BoolVar(&spec.Access, "access", false, "Include roles, bindings, service accounts and enrollments. Whoever had access then has it again.")
	flags.BoolVar(&isDryRun, "dry-run", false, "Show the plan, and stop.")
	flags.BoolVarP(&isSure, "yes", "y", false, "Do not ask.")
	cobra.CheckErr(command.MarkFlagRequired("at"))

	command.RunE = func(command *cobra.Command, args []string) error {
		ctx, restores := command.Context(), p.server.In(scope.ForProject(args[0])).Restores
		spec.Namespace = *p.flags.Namespace
		planned, err := restores.Create(ctx, &tenantplane.Restore{Spec: spec}, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
		if err != nil {
			return err
		}
		if err := printSteps(command, planned.Status); err != nil {
			return err
		}
		counts := planned.Status.Counts
		if writesOf(counts) == 0 {
			if counts[tenantplane.ActionFail] > 0 {
				return errors.New("nothing can be put back")
			}
			return say(command, "There is nothing to put back.")
		}
		if err := say(command, "This would %s.", describeCounts(counts, "create", "update", "replace", "delete")); err != nil || isDryRun {
			return err
		}
		if err := confirm(command, isSure); err != nil {
			return err
		}
		// An age would mean another moment by now, and --prune must not take what the plan did not show.
		spec = planned.Spec
		spec.At = tenantplane.RevisionPrefix + fmt.Sprint(planned.Status.Revision)
		started, err := restores.Create(ctx, &tenantplane.Restore{Spec: spec}, metav1.CreateOptions{})
		if err != nil {
			return err
		}
		command.PrintErrf("Restore %s has begun, and goes on if you stop this command. To undo it: %s\n", started.Name, undoOf(args[0], started))
		done, err := awaitRestore(command, func(ctx context.Context) (*tenantplane.Restore, error) {
			return restores.Get(ctx, started.Name, metav1.GetOptions{})
		})
		if err != nil {
			return err
		}
		return say(command, "Restored Project %s: %s. %s", args[0], describeCounts(done.Counts, "created", "updated", "replaced", "deleted"), staysGone)
	}
	return command
}

const staysGone = "Backends' objects, and whatever controllers destroyed outside, do not come back."

var writingActions = []tenantplane.RestoreAction{tenantplane.ActionCreate, tenantplane.ActionUpdate, tenantplane.ActionReplace, tenantplane.ActionDelete}

func writesOf(counts map[tenantplane.RestoreAction]int64) (writes int64) {
	for _, action := range writingActions {
		writes += counts[action]
	}
	return writes
}

// describeCounts takes a verb for each of writingActions.
func describeCounts(counts map[tenantplane.RestoreAction]int64, verbs ...string) string {
	var parts []string
	for i, action := range writingActions {
		if counts[action] > 0 {
			parts = append(parts, fmt.Sprintf("%s %d", verbs[i], counts[action]))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "no changes")
}

func undoOf(project string, restore *tenantplane.Restore) string {
	undo := fmt.Sprintf("kubectl project restore %s --at %s%d --prune", project, tenantplane.RevisionPrefix, restore.Status.StartRevision)
	for _, flag := range [][2]string{{"namespace", restore.Spec.Namespace}, {"kind", restore.Spec.Resource}, {"name", restore.Spec.Name}} {
		if flag[1] != "" {
			undo += " --" + flag[0] + "=" + printable.ShellWord(flag[1])
		}
	}
	if restore.Spec.Access {
		undo += " --access"
	}
	return undo
}

func printSteps(command *cobra.Command, status tenantplane.RestoreStatus) error {
	table, named := cli.Table{Header: []string{"ACTION", "OBJECT", "REASON"}}, map[tenantplane.RestoreAction]int64{}
	for _, step := range status.Steps {
		object := words.Target(step.Target)
		if step.Project != "" {
			object += " in " + step.Project
		}
		table.Add(strings.ToLower(string(step.Action)), object, step.Reason)
		named[step.Action]++
	}
	if len(table.Rows) == 0 {
		return nil
	}
	for _, action := range slices.Sorted(maps.Keys(named)) {
		if more := status.Counts[action] - named[action]; more > 0 {
			table.Add(strings.ToLower(string(action)), fmt.Sprintf("and %d more", more), "")
		}
	}
	return table.Print(command.OutOrStdout())
}

// confirm takes the end of the input for a no.
func confirm(command *cobra.Command, isSure bool) error {
	if isSure {
		return nil
	}
	command.PrintErr("Go on? [y/N] ")
	typed, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n')
	if answer := strings.ToLower(strings.TrimSpace(typed)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed: answer y, or add --yes")
	}
	return nil
}

const (
	askEvery = 100 * time.Millisecond
	// awayFor is how long a command waits for a server that restarts.
	awayFor = 2 * time.Minute
)

// awaitRestore fails unless it succeeds.
func awaitRestore(command *cobra.Command, get func(context.Context) (*tenantplane.Restore, error)) (status tenantplane.RestoreStatus, _ error) {
	step, end := cli.ProgressOn(command)("Restoring", 0)
	var shown int64
	for heard := time.Now(); status.Phase != tenantplane.RestoreSucceeded && status.Phase != tenantplane.RestoreFailed; time.Sleep(askEvery) {
		switch latest, err := get(command.Context()); {
		case err == nil:
			status, heard = latest.Status, time.Now()
		case !mayPass(err) || time.Since(heard) > awayFor:
			end()
			return status, fmt.Errorf("lost sight of the restore, which may be going on: %w", err)
		}
		for ; shown < status.Done; shown++ {
			step()
		}
	}
	end()
	if status.Phase == tenantplane.RestoreSucceeded {
		return status, nil
	}
	status.Steps = slices.DeleteFunc(status.Steps, func(s tenantplane.RestoreStep) bool { return s.Action != tenantplane.ActionFail })
	return status, cmp.Or(printSteps(command, status), fmt.Errorf("the restore has failed: %s", printable.Line(status.Message)))
}
