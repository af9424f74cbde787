package projectcmd

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func (p *plugin) newSignUp() *cobra.Command {
	var displayName, email string
	command := &cobra.Command{
		Use:   "signup ORG",
		Short: "Create an organization of your own",
		Args:  exactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			ctx, organization := command.Context(), &resourcemanager.Organization{ObjectMeta: metav1.ObjectMeta{Name: args[0]}}
			if displayName != "" {
				organization.Annotations = map[string]string{tenants.DisplayNameAnnotation: displayName}
			}
			if email != "" {
				contact, _ := json.Marshal(map[string]string{"email": email}) // Text always encodes.
				organization.Spec.ContactInfo = &runtime.RawExtension{Raw: contact}
			}
			created, err := p.server.Organizations.Create(ctx, organization, metav1.CreateOptions{})
			if apierrors.IsForbidden(err) && strings.Contains(err.Error(), "at the cluster scope") {
				return fmt.Errorf("%w\nonly a person who has signed in can sign up, and only if the server runs with --signup-plan", err)
			}
			if err != nil {
				return offerFreeName(err, args[0], "kubectl project signup %s", func(name string) error {
					organization.Name = name
					_, err := p.server.Organizations.Create(ctx, organization, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
					return err
				})
			}
			// The server holds this back until the organization is ready.
			if _, err := p.server.In(scope.ForOrganization(created.Name)).Projects.List(ctx, metav1.ListOptions{}); err != nil {
				return fmt.Errorf("organization %s was created, but is not ready: %w", created.Name, err)
			}
			onPlan := ""
			if plan := created.Labels[tenantplane.PlanLabel]; plan != "" {
				onPlan = ", on the plan " + plan
			}
			return sayLines(command, []string{
				fmt.Sprintf("Organization %s is ready%s. To make its first project, run:", created.Name, onPlan),
				"  kubectl project create NAME --organization " + created.Name,
			})
		},
	}
	command.Flags().StringVar(&displayName, "display-name", "", "What to call the organization, in any words.")
	command.Flags().StringVar(&email, "contact", "", "An email address at which to reach it.")
	return command
}

// offerFreeName adds to the refusal of a name that is taken a command with one that is free. try is a dry run.
func offerFreeName(refusal error, name, commandFormat string, try func(name string) error) error {
	isTaken := func(err error) bool {
		return apierrors.IsAlreadyExists(err) || apierrors.IsForbidden(err) && strings.HasSuffix(err.Error(), tenants.ChooseAnother)
	}
	const longestStem, attempts = 44, 3
	for attempt, err := 0, refusal; attempt < attempts && isTaken(err); attempt++ {
		other := strings.TrimRight(name[:min(len(name), longestStem)], "-") + "-" + rand.String(5)
		err = try(other)
		if err == nil {
			return fmt.Errorf("%w\nNames are shared by all customers. This one is free: "+commandFormat, refusal, other)
		}
	}
	return refusal
}

func (p *plugin) newLeave() *cobra.Command {
	var project string
	command := &cobra.Command{
		Use:   "leave (--organization ORG | --project NAME)",
		Short: "Give up your own roles in a project, or in an organization and all its projects",
		Args:  exactArgs(0),
		RunE: func(command *cobra.Command, _ []string) error {
			// The member cannot undo it, so the kubeconfig does not choose.
			if project == "" && p.organization == "" {
				return fmt.Errorf("usage: %s", command.UseLine())
			}
			in, err := p.tenant(project)
			if err != nil {
				return err
			}
			if err := p.server.Memberships.Delete(command.Context(), tenantplane.MembershipName(string(in.Scope.Type), in.Scope.Name), metav1.DeleteOptions{}); err != nil {
				return err
			}
			return say(command, "You have left %s.", in.Scope)
		},
	}
	p.addProjectFlag(command, &project)
	return command
}
