package policycmd

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

type explanation struct {
	Resource string     `json:"resource"`
	Context  scope.Type `json:"context"`
	Name     string     `json:"name,omitempty"`
	// Version is the one that the verdict is about: that which was asked for, or else the best that is shown.
	Version string `json:"version,omitempty"`
	discovery.Verdict
	// HiddenVersions is set if only some of the resource's versions are shown.
	HiddenVersions []string `json:"hiddenVersions,omitempty"`
	// Override says why a label of the project's has no effect.
	Override string `json:"override,omitempty"`
	// Offer says what a provider's offer of the group means here.
	Offer string `json:"offer,omitempty"`
}

type explainOptions struct {
	project, organization, user string
	version                     string
	labels                      map[string]string
	paths                       []string
}

func (c *common) newExplain() *cobra.Command {
	var o explainOptions
	command := &cobra.Command{
		Use:   "explain RESOURCE[.GROUP] [--project NAME]",
		Short: "Say why a resource is visible or hidden",
		Long:  "Say why a resource is visible or hidden, in a project unless told otherwise.\nExits 0 if it is visible, 1 if it is hidden, and 2 on trouble.",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			policies, loadErr := discovery.Load(o.paths...)
			w, worldErr := c.loadWorld(command.Context())
			if err := errors.Join(loadErr, worldErr); err != nil {
				return err
			}
			versions, err := w.versionsOf(args[0], o.version)
			if err != nil {
				return err
			}
			s := o.scope()
			if w.client != nil && o.project != "" {
				project, err := w.client.Projects.Get(command.Context(), o.project, metav1.GetOptions{})
				if err != nil {
					return err
				}
				organization, err := w.client.Organizations.Get(command.Context(), project.Spec.OwnerRef.Name, metav1.GetOptions{})
				if err != nil {
					return err
				}
				o.labels = tenants.Inherit(labels.Merge(project.Labels, o.labels), organization.Labels)
			}
			if w.client == nil && o.project != "" {
				command.PrintErrln("With no --kubeconfig, this knows neither the server's policies nor the project's labels.")
			}
			if !w.set.Filtering {
				command.PrintErrln("The server's DiscoveryContextFilter gate is off, so for now policy hides nothing.")
			}
			resource, verdict, hidden := explainBest(w.set.With(policies...).Resolver().View(s, o.labels), versions)
			e := explanation{Resource: resource.GroupResource().String(), Context: s.Type, Name: s.Name, Version: resource.Version, Verdict: verdict, HiddenVersions: hidden}
			if s.Type == scope.Project {
				e.Override = policyset.OverrideOfLabel(resource, o.labels, verdict)
			}
			if w.client != nil {
				if err := e.addOffer(command.Context(), w.client, s, resource.Group); err != nil {
					return err
				}
			}
			if err := c.printExplanation(command, e); err != nil || e.Visible {
				return err
			}
			return errAnswerIsNo
		},
	}
	flags := command.Flags()
	flags.StringVar(&o.project, "project", "", "The project. With a server, its labels are read from there.")
	flags.StringVar(&o.organization, "organization", "", "Explain an organization's context instead.")
	flags.StringVar(&o.version, "version", "", "One version of the resource. The default is the best that is shown.")
	flags.StringVar(&o.user, "user", "", "Explain a user's context instead.")
	flags.StringToStringVar(&o.labels, "labels", nil, "Labels to suppose that the project has.")
	flags.StringArrayVar(&o.paths, "discovery-policy", nil, "Policy files to use, in place of the server's of the same names. May repeat.")
	command.MarkFlagsMutuallyExclusive("project", "organization", "user")
	return command
}

func (o explainOptions) scope() scope.Scope {
	switch {
	case o.organization != "":
		return scope.ForOrganization(o.organization)
	case o.user != "":
		return scope.ForUser(o.user)
	default:
		return scope.ForProject(o.project)
	}
}

func (c *common) printExplanation(command *cobra.Command, e explanation) error {
	table := cli.Table{Header: []string{"EFFECT", "RULE", "CONTEXTS", "SOURCE"}, Empty: "No rule speaks of it."}
	for i, rule := range e.Rules {
		effect := "overruled"
		if i == 0 && e.Served {
			effect = "decides"
		}
		contexts := strings.ReplaceAll(strings.Trim(fmt.Sprint(rule.Contexts), "[]"), " ", ",")
		table.Add(effect, inVersions(schema.GroupResource{Group: rule.Group, Resource: rule.Resource}.String(), rule.Versions...), contexts, rule.String())
	}
	if !c.output.IsJSON() {
		verdict, place := "hidden", strings.TrimSpace(string(e.Context)+" "+e.Name)
		if e.Visible {
			verdict = "visible"
		} else if !e.Served {
			verdict = "never served, whatever policy says,"
		}
		if len(e.HiddenVersions) > 0 {
			place += fmt.Sprintf(" as %s, and hidden as %s (add --version to see why)", e.Version, strings.Join(e.HiddenVersions, " and "))
		}
		if e.Override != "" {
			place += ", and " + e.Override
		}
		summary := strings.TrimSpace(fmt.Sprintf("%s is %s in %s.\n%s", e.Resource, verdict, place, e.Offer))
		if _, err := fmt.Fprintf(command.OutOrStdout(), "%s\n\n", summary); err != nil {
			return err
		}
	}
	return c.output.Print(command.OutOrStdout(), e, table)
}
