// Package projectcmd holds the commands of `kubectl project`.
package projectcmd

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/internal/transfer"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// completerName is the program that kubectl runs to complete a plugin's arguments. A link to the plugin will do.
const completerName = "kubectl_complete-project"

type plugin struct {
	flags        *genericclioptions.ConfigFlags
	organization string

	// These are set by connect. They are at the platform, and current is where the kubeconfig points.
	server    *clients.Set
	transfers transfer.Client
	current   scope.Scope
}

// New returns the plugin's command for a command line, which starts with the program's name.
func New(commandLine []string) *cobra.Command {
	p := &plugin{flags: genericclioptions.NewConfigFlags(true)}
	root := &cobra.Command{
		Use:               "kubectl-project",
		Short:             "Create, enter and share tenantplane projects",
		Annotations:       map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl project"},
		PersistentPreRunE: refuseBlankFlags,
	}
	p.flags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().StringVar(&p.organization, "organization", "", "The organization. The default is the one that you are in, if any.")
	const namespace, organization = "namespace", "organization"
	root.AddCommand(p.newUse(), p.newCopy(), newAPIOnly())
	root.AddCommand(p.connecting(nil, p.newGrant(), p.newRevoke(), p.newKubeconfig(), p.newRotate(), p.newRemoveMember(), p.newExport(), p.newImport())...)
	root.AddCommand(p.connecting([]string{namespace}, p.newCreate(), p.newList(), p.newDelete(), p.newMembers(), p.newUsage(), p.newLeave())...)
	root.AddCommand(p.connecting(nil, p.newActivity(), p.newForget())...)
	root.AddCommand(p.connecting([]string{organization}, p.newRestore())...)
	root.AddCommand(p.connecting([]string{namespace}, p.newUndelete())...)
	root.AddCommand(p.connecting([]string{namespace}, p.newProviders(), p.newEnable(), p.newDisable())...)
	root.AddCommand(p.connecting([]string{namespace, organization}, p.newSignUp(), p.newCurrent(), p.newOrganizations(), p.newSuspend(), p.newResume(), p.newCreators())...)
	if filepath.Base(commandLine[0]) == completerName {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, commandLine[1:]...))
	}
	return root
}

// connect sends nothing.
func (p *plugin) connect() error {
	config, err := p.flags.ToRESTConfig()
	if err != nil {
		return err
	}
	platform := rest.CopyConfig(config)
	// client-go's default of five a second would make a command take minutes over an organization's projects.
	platform.QPS, platform.Burst = 100, 300
	platform.WarningHandler = rest.NewWarningWriter(os.Stderr, rest.WarningWriterOptions{Deduplicate: true})
	var errs [3]error
	platform.Host, p.current, errs[0] = cli.SplitServerURL(config.Host)
	p.server, errs[1] = clients.NewSet(platform)
	p.transfers, errs[2] = transfer.NewClient(platform)
	return cmp.Or(errs[:]...)
}

// parent returns the context in which to work with Project objects: an
// organization's if one is known, since most users have no grant at the platform.
func (p *plugin) parent() *clients.Set {
	switch {
	case p.organization != "":
		return p.server.In(scope.ForOrganization(p.organization))
	case p.current.Type == scope.Organization:
		return p.server.In(p.current)
	default:
		return p.server
	}
}

func withOrganizationHint(err error, in scope.Scope) error {
	// Admission refuses with 403 too, and no other context would help with that.
	if apierrors.IsForbidden(err) && in.Type == scope.Platform && strings.Contains(err.Error(), "at the cluster scope") {
		return fmt.Errorf("%w\nadd --organization NAME to work in your organization", err)
	}
	return err
}

func (p *plugin) completeProjects(command *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 || p.connect() != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	projects, _, err := p.listProjects(command.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	var names []cobra.Completion
	for i := range projects.Items {
		if name := projects.Items[i].Name; strings.HasPrefix(name, typed) {
			names = append(names, name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// tenant returns the project or organization that flags name, or else the current one.
func (p *plugin) tenant(project string) (*clients.Set, error) {
	switch {
	case project != "" && p.organization != "":
		return nil, errors.New("name a project or an organization, and not both")
	case project != "":
		return p.server.In(scope.ForProject(project)), nil
	case p.organization != "":
		return p.parent(), nil
	case p.current.IsProject(), p.current.Type == scope.Organization:
		return p.server.In(p.current), nil
	default:
		return nil, errors.New("you are not in a project: add --project NAME, or run `kubectl project use NAME`")
	}
}

// account returns a service account, and the project that it is in.
func (p *plugin) account(project, name string) (*clients.Set, rbacv1.Subject, error) {
	in, err := p.tenant(project)
	if err == nil && !in.Scope.IsProject() {
		err = errors.New("service accounts belong to a project: add --project NAME")
	}
	namespace, namespaceErr := p.namespace()
	return in, rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: name, Namespace: namespace}, cmp.Or(err, namespaceErr)
}

// namespace is the one that -n names, or else the kubeconfig's context.
func (p *plugin) namespace() (string, error) {
	namespace, _, err := p.flags.ToRawKubeConfigLoader().Namespace()
	return namespace, err
}

// exactArgs shows the usage, where cobra would only count.
func exactArgs(n int) cobra.PositionalArgs {
	return func(command *cobra.Command, args []string) error {
		if len(args) != n {
			return fmt.Errorf("usage: %s", command.UseLine())
		}
		return nil
	}
}

// refuseFlags is for those of kubectl's flags that a command would otherwise pass over in silence.
func refuseFlags(command *cobra.Command, reason string, names ...string) error {
	for _, name := range names {
		if command.Flags().Changed(name) {
			return fmt.Errorf("--%s cannot be used here: %s", name, reason)
		}
	}
	return nil
}

// refuseBlankFlags keeps an unset shell variable from widening a command. `grant -n "$NAMESPACE"` must not grant in all of a project.
func refuseBlankFlags(command *cobra.Command, _ []string) error {
	for _, name := range []string{
		"namespace", "organization", "project", "provider", "kind", "exclude", "from", "from-context", "to-context", "to-name", "to-organization",
		"at", "name", "actor", "since", "until",
	} {
		if flag := command.Flag(name); flag != nil && flag.Changed && strings.Trim(flag.Value.String(), "[], ") == "" {
			return fmt.Errorf("--%s is blank: give it a value, or leave it out", name)
		}
	}
	return nil
}

// connecting makes commands connect, and refuse those of the shared flags that they do not read. `delete web -n shop` must not delete all of web.
func (p *plugin) connecting(unread []string, commands ...*cobra.Command) []*cobra.Command {
	for _, command := range commands {
		command.PreRunE = func(command *cobra.Command, _ []string) error {
			return cmp.Or(refuseFlags(command, fmt.Sprintf("it would not narrow what `%s` does", command.Name()), unread...), p.connect())
		}
	}
	return commands
}

// say prints one line, whatever its arguments hold.
func say(command *cobra.Command, format string, args ...any) error {
	return sayLines(command, []string{fmt.Sprintf(format, args...)})
}

func sayLines(command *cobra.Command, lines []string) error {
	for _, line := range lines {
		if _, err := fmt.Fprintln(command.OutOrStdout(), printable.Line(line)); err != nil {
			return err
		}
	}
	return nil
}

func warn(command *cobra.Command, format string, args ...any) {
	command.PrintErrln("Warning:", printable.Line(fmt.Sprintf(format, args...)))
}
