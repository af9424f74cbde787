package projectcmd

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

var suspensionReasons = []string{"Fraud", "Abuse", "Billing", "Compliance", "Administrative"}

// reasonFlag takes a reason in any case.
type reasonFlag struct{ reason *string }

func (f reasonFlag) String() string { return *f.reason }
func (reasonFlag) Type() string     { return strings.Join(suspensionReasons, "|") }

func (f reasonFlag) Set(typed string) error {
	at := slices.IndexFunc(suspensionReasons, func(reason string) bool { return strings.EqualFold(reason, typed) })
	if at < 0 {
		return fmt.Errorf("it must be one of %v", suspensionReasons)
	}
	*f.reason = suspensionReasons[at]
	return nil
}

// suspensionsOf returns those that are active.
func (p *plugin) suspensionsOf(ctx context.Context, project string) ([]resourcemanager.ProjectSuspension, error) {
	all, err := p.server.Suspensions.List(ctx, metav1.ListOptions{FieldSelector: fields.OneTermEqualSelector("spec.projectRef.name", project).String()})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(all.Items, func(s resourcemanager.ProjectSuspension) bool {
		return s.Status.Phase == resourcemanager.SuspensionLifted || s.DeletionTimestamp != nil
	}), nil
}

func (p *plugin) newSuspend() *cobra.Command {
	suspension := &resourcemanager.ProjectSuspension{}
	spec := &suspension.Spec
	command := &cobra.Command{
		Use:               "suspend NAME --reason REASON",
		Short:             "Stop creates and updates in a project, and keep its data",
		Args:              exactArgs(1),
		ValidArgsFunction: p.completeProjects,
		RunE: func(command *cobra.Command, args []string) error {
			active, err := p.suspensionsOf(command.Context(), args[0])
			if err != nil {
				return err
			}
			if slices.ContainsFunc(active, func(s resourcemanager.ProjectSuspension) bool { return s.Spec.Reason == spec.Reason }) {
				return say(command, "Project %s is already suspended for %s.", args[0], spec.Reason)
			}
			suspension.GenerateName, spec.ProjectRef.Name = args[0]+"-", args[0]
			if _, err := p.server.Suspensions.Create(command.Context(), suspension, metav1.CreateOptions{}); err != nil {
				return err
			}
			if _, err := p.server.Kube.Discovery().ServerResourcesForGroupVersion(tenantplane.SchemeGroupVersion.String()); apierrors.IsNotFound(err) {
				warn(command, "This server is not tenantplane. Milo ignores a suspension unless its feature gate ProjectSuspension is on: check that a write is refused.")
			}
			return say(command, "Project %s is suspended for %s. Its members can still read, and system:masters can still write.", args[0], spec.Reason)
		},
	}
	command.Flags().Var(reasonFlag{reason: &spec.Reason}, "reason", "Why, as the project's users are told.")
	cobra.CheckErr(command.MarkFlagRequired("reason"))
	command.Flags().StringVar(&spec.Description, "description", "", "A note, which the project's users are not shown.")
	command.Flags().StringVar(&spec.ReinstateAuthority, "reinstate-authority", "Operator", "Who may have it lifted: Operator or Consumer.")
	return command
}

func (p *plugin) newResume() *cobra.Command {
	var reason string
	var all bool
	command := &cobra.Command{
		Use:               "resume NAME",
		Short:             "Lift a project's suspensions",
		Args:              exactArgs(1),
		ValidArgsFunction: p.completeProjects,
		RunE: func(command *cobra.Command, args []string) error {
			active, err := p.suspensionsOf(command.Context(), args[0])
			if err != nil {
				return err
			}
			if reasons := reasonsOf(active); len(reasons) > 1 && reason == "" && !all {
				return fmt.Errorf("project %s is suspended for %s: say which to lift with --reason, or add --all", args[0], strings.Join(reasons, " and "))
			}
			var kept, lifted []resourcemanager.ProjectSuspension
			for _, suspension := range active {
				if reason != "" && suspension.Spec.Reason != reason {
					kept = append(kept, suspension)
					continue
				}
				if err := p.server.Suspensions.Delete(command.Context(), suspension.Name, metav1.DeleteOptions{}); err != nil && !apierrors.IsNotFound(err) {
					return err
				}
				lifted = append(lifted, suspension)
			}
			switch {
			case len(kept) > 0:
				return say(command, "Project %s is still suspended for %s.", args[0], strings.Join(reasonsOf(kept), ", "))
			case len(lifted) > 0:
				return say(command, "Project %s is resumed. It was suspended for %s.", args[0], strings.Join(reasonsOf(lifted), ", "))
			}
			if _, err := p.server.Projects.Get(command.Context(), args[0], metav1.GetOptions{}); apierrors.IsNotFound(err) {
				return err
			}
			return say(command, "Project %s is not suspended.", args[0])
		},
	}
	command.Flags().Var(reasonFlag{reason: &reason}, "reason", "Lift only the suspensions that have this reason.")
	command.Flags().BoolVar(&all, "all", false, "Lift the suspensions of every reason.")
	command.MarkFlagsMutuallyExclusive("reason", "all")
	return command
}

func reasonsOf(suspensions []resourcemanager.ProjectSuspension) (reasons []string) {
	for _, suspension := range suspensions {
		reasons = append(reasons, suspension.Spec.Reason)
	}
	slices.Sort(reasons)
	return slices.Compact(reasons)
}
