package projectcmd

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// historyExtension, on a context, names the context that `use` came from.
const historyExtension = "tenantplane.io/history"

type history struct {
	Previous string `json:"previous"`
}

// derivedSuffix is what `use` adds to the name of the user's own context, which it never repoints.
var derivedSuffix = regexp.MustCompile(`/(platform|(project|organization)/[^/]+)$`)

func (p *plugin) newUse() *cobra.Command {
	var platform bool
	command := &cobra.Command{
		Use:               "use NAME | - | --organization ORG | --platform",
		Short:             "Point the kubeconfig at a project, an organization, the platform, or where it was last",
		ValidArgsFunction: p.completeProjects,
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) > 1 || platform != (len(args) == 0 && p.organization == "") {
				return fmt.Errorf("usage: %s", command.UseLine())
			}
			loader := p.flags.ToRawKubeConfigLoader()
			config, err := loader.ConfigAccess().GetStartingConfig()
			if err != nil {
				return err
			}
			from := cmp.Or(*p.flags.Context, config.CurrentContext)
			if config.Contexts[from] == nil || config.Clusters[config.Contexts[from].Cluster] == nil {
				return errors.New("the kubeconfig has no current context to start from: set KUBECONFIG, or add --kubeconfig")
			}
			var to string
			switch {
			case platform:
				to, err = p.derive(command, config, from, scope.ForPlatform())
			case len(args) == 0:
				to, err = p.derive(command, config, from, scope.ForOrganization(p.organization))
			case args[0] == "-":
				to, err = previousOf(config, from)
			default:
				to, err = p.derive(command, config, from, scope.ForProject(args[0]))
			}
			if err != nil {
				return err
			}
			if err := switchContext(loader.ConfigAccess(), config, from, to); err != nil {
				return err
			}
			_, now, err := cli.SplitServerURL(config.Clusters[config.Contexts[to].Cluster].Server)
			if err != nil {
				return err
			}
			return say(command, "Now using %s.", now)
		},
	}
	command.Flags().BoolVar(&platform, "platform", false, "Go to the platform.")
	return command
}

// derive returns the name of a context for target, and adds it to config if need be.
func (p *plugin) derive(command *cobra.Command, config *clientcmdapi.Config, from string, target scope.Scope) (string, error) {
	if err := p.checkExists(command, target); err != nil {
		return "", err
	}
	context, cluster := config.Contexts[from].DeepCopy(), config.Clusters[config.Contexts[from].Cluster].DeepCopy()
	platform, _, err := cli.SplitServerURL(cluster.Server)
	if err != nil {
		return "", err
	}
	cluster.Server = platform + target.Prefix()

	base := derivedSuffix.ReplaceAllString(from, "")
	if own := config.Contexts[base]; own != nil && config.Clusters[own.Cluster] != nil && config.Clusters[own.Cluster].Server == cluster.Server {
		return base, nil
	}
	name := strings.TrimSuffix(base+"/"+strings.ToLower(string(target.Type))+"/"+target.Name, "/")
	// A namespace chosen in one project means nothing in another.
	context.Cluster, context.Namespace = name, ""
	if known := config.Contexts[name]; known != nil {
		context.Namespace = known.Namespace
	}
	config.Clusters[name], config.Contexts[name] = cluster, context
	return name, nil
}

func (p *plugin) checkExists(command *cobra.Command, target scope.Scope) error {
	s, err := p.server()
	if err != nil {
		return err
	}
	config, err := s.config(target)
	if err != nil {
		return err
	}
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	return client.RESTClient().Get().AbsPath("/version").Do(command.Context()).Error()
}

func previousOf(config *clientcmdapi.Config, from string) (string, error) {
	var h history
	if recorded, ok := config.Contexts[from].Extensions[historyExtension].(*runtime.Unknown); ok {
		if err := yaml.Unmarshal(recorded.Raw, &h); err != nil {
			return "", err
		}
	}
	if previous := config.Contexts[h.Previous]; previous == nil || config.Clusters[previous.Cluster] == nil {
		return "", errors.New("there is nowhere to go back to")
	}
	return h.Previous, nil
}

func switchContext(access clientcmd.ConfigAccess, config *clientcmdapi.Config, from, to string) error {
	if to != from {
		recorded, err := json.Marshal(history{Previous: from})
		if err != nil {
			return err
		}
		context := config.Contexts[to]
		if context.Extensions == nil {
			context.Extensions = map[string]runtime.Object{}
		}
		context.Extensions[historyExtension] = &runtime.Unknown{Raw: recorded, ContentType: runtime.ContentTypeJSON}
	}
	config.CurrentContext = to
	return clientcmd.ModifyConfig(access, *config, true)
}

type place struct {
	Type   scope.Type `json:"type"`
	Name   string     `json:"name,omitempty"`
	Server string     `json:"server"`
}

func (p *plugin) newCurrent() *cobra.Command {
	var output string
	command := &cobra.Command{
		Use:   "current",
		Short: "Say where the kubeconfig points",
		Args:  exactArgs(0),
		RunE: func(command *cobra.Command, _ []string) error {
			s, err := p.server()
			if err != nil {
				return err
			}
			here := place{Type: s.current.Type, Name: s.current.Name, Server: s.platform.Host + s.current.Prefix()}
			switch output {
			case "":
				return say(command, "Using %s at %s.", s.current, s.platform.Host)
			case "name":
				return say(command, "%s", strings.TrimSuffix(strings.ToLower(string(here.Type))+"/"+here.Name, "/"))
			case "json":
				return cli.PrintJSON(command.OutOrStdout(), here)
			case "yaml":
				encoded, err := yaml.Marshal(here)
				return errors.Join(err, say(command, "%s", bytes.TrimSpace(encoded)))
			default:
				return fmt.Errorf("--output is %q, but must be name, json or yaml", output)
			}
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "", "name, json or yaml")
	return command
}
