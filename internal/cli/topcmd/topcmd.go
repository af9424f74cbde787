// Package topcmd holds `apiserver top`, which shows the heaviest tenants.
package topcmd

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"k8s.io/cli-runtime/pkg/printers"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/request/budget"
)

type options struct {
	sortBy, output string
	rows           int
}

// New returns the command. It uses localKubeconfig if the user names none.
func New(localKubeconfig string) *cobra.Command {
	var o options
	var platform *cli.Platform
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
			var top budget.Top
			if err := platform.GetJSON(command.Context(), budget.TopPath, &top); err != nil {
				return err
			}
			return o.print(command.OutOrStdout(), top)
		},
	}
	platform = cli.AddPlatformFlag(command, localKubeconfig)
	command.Flags().StringVar(&o.sortBy, "sort-by", "cpu", "One of "+measures+".")
	command.Flags().IntVar(&o.rows, "rows", 20, "How many tenants to show.")
	command.Flags().StringVarP(&o.output, "output", "o", "table", "table or json")
	return command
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
