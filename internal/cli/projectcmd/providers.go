package projectcmd

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// project is tenant for what only a project has.
func (p *plugin) project(name string) (*clients.Set, error) {
	in, err := p.tenant(name)
	if err == nil && !in.Scope.IsProject() {
		return nil, errors.New("providers are enabled project by project: add --project NAME")
	}
	return in, err
}

func (p *plugin) newProviders() *cobra.Command {
	var project string
	command := &cobra.Command{Use: "providers", Short: "List the services that a project may enable", Args: exactArgs(0)}
	output := addListOutput(command)
	p.addProjectFlag(command, &project)
	command.RunE = func(command *cobra.Command, _ []string) error {
		in, err := p.project(project)
		if err != nil {
			return err
		}
		offers, err := in.Offers.List(command.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		table := cli.Table{Header: []string{"NAME", "STATE", "OFFERS", "DESCRIPTION"}, Empty: fmt.Sprintf("No provider is open to %s.", in.Scope)}
		for _, offer := range offers.Items {
			table.Add(offer.Name, string(offer.State), strings.Join(offer.Groups, ","), offer.Description)
		}
		return output.print(command, offers, table)
	}
	return command
}

func offerOf(ctx context.Context, in *clients.Set, name string) (*tenantplane.Offer, error) {
	offer, err := in.Offers.Get(ctx, name, metav1.GetOptions{})
	if details, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus && apierrors.IsNotFound(err) &&
		details.ErrStatus.Details != nil && details.ErrStatus.Details.Kind == kinds.Offers.Resource {
		return nil, fmt.Errorf("no provider %q is open to %s: `kubectl project providers` lists those that are", name, in.Scope)
	}
	return offer, err
}

// newProviderCommand returns one that takes a provider's name, and asks before it changes anything.
func (p *plugin) newProviderCommand(use, short string, run func(*cobra.Command, *clients.Set, string) error) *cobra.Command {
	var project string
	command := &cobra.Command{Use: use, Short: short, Args: exactArgs(1), RunE: func(command *cobra.Command, args []string) error {
		in, err := p.project(project)
		if err != nil {
			return err
		}
		return run(command, in, args[0])
	}}
	p.addProjectFlag(command, &project)
	command.Flags().BoolP("yes", "y", false, "Do not ask.")
	return command
}

// ask reads an answer, unless the command has --yes. Anything but yes is no.
func ask(command *cobra.Command, question string) error {
	if isSure, _ := command.Flags().GetBool("yes"); isSure {
		return nil
	}
	command.PrintErrf("%s [y/N] ", question)
	typed, _ := bufio.NewReader(command.InOrStdin()).ReadString('\n') // The end of the input is an answer too.
	if input, isFile := command.InOrStdin().(*os.File); !isFile || !term.IsTerminal(int(input.Fd())) {
		command.PrintErrln()
	}
	if answer := strings.ToLower(strings.TrimSpace(typed)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed: answer yes, or add --yes")
	}
	return nil
}

func (p *plugin) newEnable() *cobra.Command {
	return p.newProviderCommand("enable PROVIDER", "Let a provider act in a project, or accept what more it asks for", enable)
}

func enable(command *cobra.Command, in *clients.Set, name string) error {
	ctx := command.Context()
	offer, err := offerOf(ctx, in, name)
	switch {
	case err != nil:
		return err
	case offer.State == tenantplane.OfferEnabled, offer.State == tenantplane.OfferAutomatic:
		return say(command, "%s is enabled in %s already.", name, in.Scope)
	}
	// It holds the rules that were shown, whatever the provider may ask for by the time that it is written.
	enrollment := &tenantplane.Enrollment{ObjectMeta: metav1.ObjectMeta{Name: name}}
	lines := append([]string{fmt.Sprintf("In every namespace of %s, %s will be able to:", in.Scope, name)}, inPlainWords(offer.Rules)...)
	if offer.State == tenantplane.OfferAsksForMore {
		enrollment, err = in.Enrollments.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		if pending := enrollment.Status.Pending; len(pending) > 0 {
			lines = append(append(lines, "Of that, you have yet to accept:"), inPlainWords(pending)...)
		}
	}
	enrollment.Spec.Rules = append([]tenantplane.ProviderRule{}, offer.Rules...)
	write := func(dryRun ...string) (err error) {
		if enrollment.UID == "" {
			_, err = in.Enrollments.Create(ctx, enrollment, metav1.CreateOptions{DryRun: dryRun})
		} else {
			_, err = in.Enrollments.Update(ctx, enrollment, metav1.UpdateOptions{DryRun: dryRun})
		}
		return err
	}
	// Nobody should be asked, only to be refused.
	if err := write(metav1.DryRunAll); err != nil {
		return err
	}
	if err := sayLines(command, lines); err != nil {
		return err
	}
	if err := ask(command, "Enable it?"); err != nil {
		return err
	}
	if err := write(); err != nil {
		return err
	}
	return say(command, "Enabled %s in %s.", name, in.Scope)
}

func (p *plugin) newDisable() *cobra.Command {
	var insists bool
	command := p.newProviderCommand("disable PROVIDER", "Shut a provider out of a project", func(command *cobra.Command, in *clients.Set, name string) error {
		return disable(command, in, name, insists)
	})
	command.Flags().BoolVar(&insists, "force", false, "Leave even while the project holds objects of the provider's kinds. They stay, and the provider takes them for deleted.")
	return command
}

func disable(command *cobra.Command, in *clients.Set, name string, insists bool) error {
	ctx := command.Context()
	enrollment, err := in.Enrollments.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	options := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(enrollment.UID)), DryRun: []string{metav1.DryRunAll}}
	if insists {
		options.GracePeriodSeconds = new(int64)
	}
	if err := in.Enrollments.Delete(ctx, name, options); err != nil {
		return err
	}
	err = say(command, "%s will lose all access to %s at once. It will take what it saw there for deleted, and may destroy what it has made for that.", name, in.Scope)
	if err == nil {
		err = ask(command, "Disable it?")
	}
	if err != nil {
		return err
	}
	options.DryRun = nil
	if err := in.Enrollments.Delete(ctx, name, options); err != nil {
		return err
	}
	return say(command, "Disabled %s in %s.", name, in.Scope)
}
