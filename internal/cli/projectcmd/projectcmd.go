// Package projectcmd holds the commands of `kubectl project`.
package projectcmd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/kubernetes"
	_ "k8s.io/client-go/plugin/pkg/client/auth/oidc"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// completerName is the program that kubectl runs to complete a plugin's arguments. A link to the plugin will do.
const completerName = "kubectl_complete-project"

type plugin struct {
	flags        *genericclioptions.ConfigFlags
	organization string
}

// New returns the plugin's command for a command line, which starts with the program's name.
func New(commandLine []string) *cobra.Command {
	p := &plugin{flags: genericclioptions.NewConfigFlags(true)}
	root := &cobra.Command{
		Use:         "kubectl-project",
		Short:       "Create, enter and share tenantplane projects",
		Annotations: map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl project"},
	}
	p.flags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().StringVar(&p.organization, "organization", "", "The organization. The default is the one that you are in, if any.")
	const namespace, organization = "namespace", "organization"
	root.AddCommand(p.newUse(), p.newGrant(), p.newRevoke(), p.newKubeconfig(), p.newRotate(), p.newRemoveMember(), p.newImport(), p.newCopy())
	root.AddCommand(refusing([]string{namespace}, p.newCreate(), p.newList(), p.newDelete(), p.newMembers(), p.newUsage())...)
	root.AddCommand(refusing([]string{organization}, p.newExport())...)
	root.AddCommand(refusing([]string{namespace, organization}, p.newCurrent(), p.newOrganizations(), p.newSuspend(), p.newResume(), p.newCreators())...)
	if filepath.Base(commandLine[0]) == completerName {
		root.SetArgs(append([]string{cobra.ShellCompRequestCmd}, commandLine[1:]...))
	}
	return root
}

// server is where the kubeconfig points.
type server struct {
	platform *rest.Config
	current  scope.Scope
}

func (p *plugin) server() (server, error) {
	config, err := p.flags.ToRESTConfig()
	if err != nil {
		return server{}, err
	}
	s := server{platform: rest.CopyConfig(config)}
	// client-go's default of five a second would make a command take minutes over an organization's projects.
	s.platform.QPS, s.platform.Burst = 100, 300
	s.platform.WarningHandler = rest.NewWarningWriter(os.Stderr, rest.WarningWriterOptions{Deduplicate: true})
	s.platform.Host, s.current, err = cli.SplitServerURL(config.Host)
	return s, err
}

func (s server) config(in scope.Scope) (*rest.Config, error) {
	config := rest.CopyConfig(s.platform)
	config.Host += in.Prefix()
	return config, in.Validate()
}

func (s server) tenantplane(in scope.Scope) (*clients.Tenantplane, error) {
	config, err := s.config(in)
	if err != nil {
		return nil, err
	}
	return clients.NewTenantplane(config)
}

func (s server) kube(in scope.Scope) (kubernetes.Interface, error) {
	config, err := s.config(in)
	if err != nil {
		return nil, err
	}
	return kubernetes.NewForConfig(config)
}

// projects returns a client for Project objects, and the context that it works in: an
// organization's if one is known, since most users have no grant at the platform.
func (p *plugin) projects() (*clients.Tenantplane, scope.Scope, error) {
	s, err := p.server()
	if err != nil {
		return nil, scope.Scope{}, err
	}
	in := scope.ForPlatform()
	if p.organization != "" {
		in = scope.ForOrganization(p.organization)
	} else if s.current.Type == scope.Organization {
		in = s.current
	}
	client, err := s.tenantplane(in)
	return client, in, err
}

func withOrganizationHint(err error, in scope.Scope) error {
	// Admission refuses with 403 too, and no other context would help with that.
	if apierrors.IsForbidden(err) && in.Type == scope.Platform && strings.Contains(err.Error(), "at the cluster scope") {
		return fmt.Errorf("%w\nadd --organization NAME to work in your organization", err)
	}
	return err
}

func (p *plugin) completeProjects(command *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	if len(args) > 0 {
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
func (p *plugin) tenant(project string) (server, scope.Scope, error) {
	s, err := p.server()
	if err != nil {
		return s, scope.Scope{}, err
	}
	in := s.current
	if project != "" && p.organization != "" {
		return s, in, errors.New("name a project or an organization, and not both")
	}
	if project != "" {
		in = scope.ForProject(project)
	} else if p.organization != "" {
		in = scope.ForOrganization(p.organization)
	}
	if !in.IsProject() && in.Type != scope.Organization {
		return s, in, errors.New("you are not in a project: add --project NAME, or run `kubectl project use NAME`")
	}
	return s, in, in.Validate()
}

// project is tenant, for a command about a service account.
func (p *plugin) project(name string) (*rest.Config, scope.Scope, error) {
	s, in, err := p.tenant(name)
	if err != nil {
		return nil, in, err
	}
	if !in.IsProject() {
		return nil, in, errors.New("service accounts belong to a project: add --project NAME")
	}
	config, err := s.config(in)
	return config, in, err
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

// refusing makes commands refuse those of the shared flags that they do not read. `delete web -n shop` must not delete all of web.
func refusing(flags []string, commands ...*cobra.Command) []*cobra.Command {
	for _, command := range commands {
		command.PreRunE = func(command *cobra.Command, _ []string) error {
			return refuseFlags(command, fmt.Sprintf("it would not narrow what `%s` does", command.Name()), flags...)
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
