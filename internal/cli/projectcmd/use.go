package projectcmd

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"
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
			if len(args) > 1 || len(args) == 1 && p.organization != "" || platform != (len(args) == 0 && p.organization == "") {
				return fmt.Errorf("usage: %s", command.UseLine())
			}
			target := scope.ForPlatform()
			if len(args) == 1 {
				target = scope.ForProject(args[0])
			} else if !platform {
				target = scope.ForOrganization(p.organization)
			}
			access, goesBack := p.flags.ToRawKubeConfigLoader().ConfigAccess(), len(args) == 1 && args[0] == "-"
			if _, _, err := p.startingPoint(access); err != nil {
				return err
			}
			var entered entry
			if !goesBack {
				var err error
				entered, err = p.enter(command, target)
				if err != nil {
					return err
				}
			}
			// It is read again, because signing in may have put a new token in it.
			config, from, err := p.startingPoint(access)
			if err != nil {
				return err
			}
			var to string
			if goesBack {
				to, err = previousOf(config, from)
			} else {
				to = p.derive(config, from, target, entered)
			}
			if err != nil {
				return err
			}
			config.Contexts[to].Namespace = cmp.Or(*p.flags.Namespace, config.Contexts[to].Namespace)
			if err := switchContext(access, config, from, to); err != nil {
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

func (p *plugin) startingPoint(access clientcmd.ConfigAccess) (config *clientcmdapi.Config, context string, err error) {
	config, err = access.GetStartingConfig()
	if err != nil {
		return nil, "", err
	}
	context = cmp.Or(*p.flags.Context, config.CurrentContext)
	if config.Contexts[context] == nil || config.Clusters[config.Contexts[context].Cluster] == nil {
		return nil, "", errors.New("the kubeconfig has no current context to start from: set KUBECONFIG, or add --kubeconfig")
	}
	return config, context, nil
}

// derive returns the name of a context for target, and adds it to config if need be.
func (p *plugin) derive(config *clientcmdapi.Config, from string, target scope.Scope, entered entry) string {
	context, cluster := config.Contexts[from].DeepCopy(), entered.cluster
	context.AuthInfo = cmp.Or(*p.flags.AuthInfoName, context.AuthInfo)

	base := derivedSuffix.ReplaceAllString(from, "")
	if own := config.Contexts[base]; own != nil && config.Clusters[own.Cluster] != nil && config.Clusters[own.Cluster].Server == cluster.Server &&
		(*p.flags.AuthInfoName == "" || own.AuthInfo == context.AuthInfo) {
		return base
	}
	name := strings.TrimSuffix(base+"/"+strings.ToLower(string(target.Type))+"/"+target.Name, "/")
	context.Cluster, context.Namespace = name, entered.namespace
	// What the user has added to the entries of an earlier visit stays.
	if known := config.Contexts[name]; known != nil {
		context.Namespace, context.Extensions = cmp.Or(known.Namespace, context.Namespace), known.Extensions
	}
	if known := config.Clusters[name]; known != nil && known.Server == cluster.Server {
		cluster.ProxyURL, cluster.TLSServerName = cmp.Or(cluster.ProxyURL, known.ProxyURL), cmp.Or(cluster.TLSServerName, known.TLSServerName)
		cluster.DisableCompression = cluster.DisableCompression || known.DisableCompression
		if len(known.Extensions) > 0 {
			maps.Copy(known.Extensions, cluster.Extensions)
			cluster.Extensions = known.Extensions
		}
	}
	config.Clusters[name], config.Contexts[name] = cluster, context
	return name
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
			here := place{Type: p.current.Type, Name: p.current.Name, Server: p.server.In(p.current).Config.Host}
			switch output {
			case "":
				return say(command, "Using %s at %s.", p.current, p.server.Config.Host)
			case "name":
				return say(command, "%s", strings.TrimSuffix(strings.ToLower(string(here.Type))+"/"+here.Name, "/"))
			case "json":
				return cli.PrintJSON(command.OutOrStdout(), here)
			case "yaml":
				encoded, err := yaml.Marshal(here)
				return errors.Join(err, sayLines(command, strings.Split(strings.TrimSpace(string(encoded)), "\n")))
			default:
				return fmt.Errorf("--output is %q, but must be name, json or yaml", output)
			}
		},
	}
	command.Flags().StringVarP(&output, "output", "o", "", "name, json or yaml")
	return command
}
