// Package policycmd holds `apiserver policy`: check, diff and explain.
package policycmd

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// As with diff and grep, 1 is an answer and 2 is a failure to find one.
var errAnswerIsNo = cli.ExitError{Code: 1}

const (
	exitTrouble   = 2
	serverTimeout = time.Minute
)

type common struct {
	kubeconfig string
	output     string
}

// New returns the policy command.
func New() *cobra.Command {
	c := &common{}
	command := &cobra.Command{
		Use:   "policy",
		Short: "Check, compare and explain discovery policies",
		Long:  "Check, compare and explain discovery policies. These need no server, and use one when given --kubeconfig.",
		Args:  func(command *cobra.Command, given []string) error { return asTrouble(cobra.NoArgs(command, given)) },
		RunE:  func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	command.PersistentFlags().StringVar(&c.kubeconfig, "kubeconfig", "", "A kubeconfig for the platform, to use its APIs, policies and projects.")
	command.PersistentFlags().StringVarP(&c.output, "output", "o", "table", "table or json")
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return asTrouble(err) })
	for _, sub := range []*cobra.Command{c.newCheck(), c.newDiff(), c.newExplain()} {
		args, run := sub.Args, sub.RunE
		sub.Args = func(command *cobra.Command, given []string) error {
			if c.output != "table" && c.output != "json" {
				return asTrouble(fmt.Errorf("--output is %q, but must be table or json", c.output))
			}
			// Cobra checks the flag groups later, where its error would exit 1.
			if err := cmp.Or(args(command, given), command.ValidateFlagGroups()); err != nil {
				return asTrouble(fmt.Errorf("%w; usage: %s", err, command.UseLine()))
			}
			return nil
		}
		sub.RunE = func(command *cobra.Command, given []string) error { return asTrouble(run(command, given)) }
		command.AddCommand(sub)
	}
	return command
}

func asTrouble(err error) error {
	if err == nil || errors.Is(err, errAnswerIsNo) {
		return err
	}
	return cli.ExitError{Code: exitTrouble, Err: err}
}

// world is what policies are judged against.
type world struct {
	set       policyset.Set
	resources []catalog.Resource
	client    *clients.Tenantplane // Nil with no server.
}

func (c *common) loadWorld(ctx context.Context) (*world, error) {
	if c.kubeconfig == "" {
		return &world{set: policyset.Set{Filtering: true}, resources: catalog.BuiltIn()}, nil
	}
	config, err := clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	if err != nil {
		return nil, err
	}
	config.Host, _, err = cli.SplitServerURL(config.Host)
	if err != nil {
		return nil, err
	}
	config.Timeout = serverTimeout
	w := &world{}
	w.client, err = clients.NewTenantplane(config)
	if err != nil {
		return nil, err
	}
	raw := w.client.Projects.GetClient()
	if err := getJSON(ctx, raw, policyset.Path, "application/json", &w.set); err != nil {
		return nil, fmt.Errorf("reading the server's policy, which takes a platform grant to get %s: %w", policyset.Path, err)
	}
	var served discovery.Served
	for _, path := range []string{"/api", "/apis"} {
		var list apidiscoveryv2.APIGroupDiscoveryList
		if err := getJSON(ctx, raw, path, clientdiscovery.AcceptV2, &list); err != nil {
			return nil, err
		}
		served.Groups = append(served.Groups, list.Items...)
	}
	w.resources = catalog.NewSnapshot(served, nil).Resources
	return w, nil
}

func getJSON(ctx context.Context, client rest.Interface, path, accept string, into any) error {
	body, err := client.Get().AbsPath(path).SetHeader("Accept", accept).DoRaw(ctx)
	if err != nil {
		return err
	}
	return json.Unmarshal(body, into)
}

// projectLabels returns nothing with no server.
func (w *world) projectLabels(ctx context.Context) ([]labels.Set, error) {
	if w.client == nil {
		return nil, nil
	}
	projects, err := w.client.Projects.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	organizations, err := w.client.Organizations.List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	inherited := map[string]labels.Set{}
	for i := range organizations.Items {
		inherited[organizations.Items[i].Name] = organizations.Items[i].Labels
	}
	all := make([]labels.Set, len(projects.Items))
	for i := range projects.Items {
		all[i] = tenants.Inherit(projects.Items[i].Labels, inherited[projects.Items[i].Spec.OwnerRef.Name])
	}
	return all, nil
}

// print writes value as JSON, or else the rows as a table, or else the text for none.
func (c *common) print(out io.Writer, value any, header []string, rows [][]string, none string) error {
	switch {
	case c.output == "json":
		return cli.PrintJSON(out, value)
	case len(rows) == 0:
		_, err := fmt.Fprintln(out, none)
		return err
	default:
		return cli.PrintTable(out, header, rows)
	}
}
