// Package policycmd holds `apiserver policy`: check, diff and explain.
package policycmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	clientdiscovery "k8s.io/client-go/discovery"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyset"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

// As with diff and grep, 1 is an answer and 2 is a failure to find one.
var errAnswerIsNo = cli.ExitError{Code: 1}

const exitTrouble = 2

type common struct {
	platform cli.Platform
	output   *cli.Output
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
	command.PersistentFlags().StringVar(&c.platform.Kubeconfig, "kubeconfig", "", "A kubeconfig for the platform, to use its APIs, policies and projects.")
	c.output = cli.AddOutputFlag(command.PersistentFlags())
	command.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return asTrouble(err) })
	for _, sub := range []*cobra.Command{c.newCheck(), c.newDiff(), c.newExplain()} {
		args, run := sub.Args, sub.RunE
		sub.Args = func(command *cobra.Command, given []string) error {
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
	client    *clients.Set // Nil with no server.
}

func (c *common) loadWorld(ctx context.Context) (*world, error) {
	if c.platform.Kubeconfig == "" {
		return &world{set: policyset.Set{Filtering: true}, resources: catalog.BuiltIn()}, nil
	}
	client, err := c.platform.Connect()
	if err != nil {
		return nil, err
	}
	w := &world{client: client}
	if err := c.platform.GetJSON(ctx, policyset.Path, runtime.ContentTypeJSON, &w.set); err != nil {
		return nil, err
	}
	var served discovery.Served
	for _, path := range []string{"/api", "/apis"} {
		var list apidiscoveryv2.APIGroupDiscoveryList
		if err := c.platform.GetJSON(ctx, path, clientdiscovery.AcceptV2, &list); err != nil {
			return nil, err
		}
		served.Groups = append(served.Groups, list.Items...)
	}
	w.resources = catalog.NewSnapshot(served, nil).Resources
	return w, nil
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
