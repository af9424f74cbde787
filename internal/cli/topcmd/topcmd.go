// Package topcmd holds `apiserver top`, which shows the heaviest tenants.
package topcmd

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/request/budget"
)

const serverTimeout = 30 * time.Second

type options struct {
	kubeconfig, sortBy, output string
	rows                       int
}

// New returns the command. It uses localKubeconfig if the user names none.
func New(localKubeconfig string) *cobra.Command {
	var o options
	measures := strings.Join(slices.Sorted(maps.Keys(budget.Measures)), ", ")
	command := &cobra.Command{
		Use:   "top",
		Short: "Show which tenants have used the server most",
		Long:  "Show which tenants have used the server most in the last five minutes. Each replica answers for itself.",
		Args:  cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			switch {
			case budget.Measures[o.sortBy] == nil:
				return fmt.Errorf("--sort-by is %q, but must be one of %s", o.sortBy, measures)
			case o.output != "table" && o.output != "json":
				return fmt.Errorf("--output is %q, but must be table or json", o.output)
			case o.rows <= 0:
				return fmt.Errorf("--rows is %d, but must be more than zero", o.rows)
			}
			top, err := fetch(command.Context(), o.kubeconfig, localKubeconfig)
			if err != nil {
				return err
			}
			return o.print(command.OutOrStdout(), top)
		},
	}
	command.Flags().StringVar(&o.kubeconfig, "kubeconfig", "", "A kubeconfig for the platform. (default $KUBECONFIG, or else "+localKubeconfig+")")
	command.Flags().StringVar(&o.sortBy, "sort-by", "cpu", "One of "+measures+".")
	command.Flags().IntVar(&o.rows, "rows", 20, "How many tenants to show.")
	command.Flags().StringVarP(&o.output, "output", "o", "table", "table or json")
	return command
}

func fetch(ctx context.Context, kubeconfig, localKubeconfig string) (top budget.Top, _ error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		rules.ExplicitPath = cmp.Or(kubeconfig, localKubeconfig)
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return top, fmt.Errorf("%w; name the platform's kubeconfig with --kubeconfig", err)
	}
	config.Host, _, err = cli.SplitServerURL(config.Host)
	if err != nil {
		return top, err
	}
	config.Timeout = serverTimeout
	client, err := discovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return top, err
	}
	result := client.RESTClient().Get().AbsPath(budget.TopPath).Do(ctx)
	if err := result.Error(); err != nil {
		return top, fmt.Errorf("asking the server, which takes a platform grant to get %s: %w", budget.TopPath, err)
	}
	body, _ := result.Raw() // Its error is the one above.
	err = json.Unmarshal(body, &top)
	return top, err
}

func (o options) print(out io.Writer, top budget.Top) error {
	budget.Rank(top.Tenants, budget.Measures[o.sortBy])
	top.Tenants = top.Tenants[:min(len(top.Tenants), o.rows)]
	if o.output == "json" {
		return cli.PrintJSON(out, top)
	}
	if len(top.Tenants) == 0 {
		_, err := fmt.Fprintln(out, "No tenant has sent a request in the last few minutes.")
		return err
	}
	var rows [][]string
	for _, t := range top.Tenants {
		rows = append(rows, []string{
			// A user's name is whatever their identity provider says.
			string(t.Kind), printers.EscapeTerminal(strings.Join(strings.Fields(t.Name), " ")), cmp.Or(t.Organization, "-"),
			fmt.Sprintf("%.2fs", t.CPUSeconds), strconv.FormatInt(t.Requests, 10),
			humanize.IBytes(uint64(t.BytesSent)), humanize.IBytes(uint64(t.BytesWritten)),
			fmt.Sprintf("%d/%d", t.OpenWatches, t.WatchesOpened), strconv.FormatInt(t.Refusals, 10),
		})
	}
	return cli.PrintTable(out, []string{"KIND", "NAME", "ORGANIZATION", "CPU", "REQUESTS", "SENT", "WRITTEN", "WATCHES OPEN/OPENED", "REFUSALS"}, rows)
}
