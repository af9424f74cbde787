// Package topcmd holds `apiserver top`, which shows the heaviest tenants.
package topcmd

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/request/budget"
)

// New returns the command. It uses localKubeconfig if the user names none.
func New(localKubeconfig string) *cobra.Command {
	command := &cobra.Command{
		Use:   "top",
		Short: "Show which tenants have used the server most",
		Long:  "Show which tenants have used the server most in the last five minutes. Each replica answers for itself.",
		Args:  cobra.NoArgs,
	}
	measures := strings.Join(slices.Sorted(maps.Keys(budget.Measures)), ", ")
	output, platform := cli.AddOutputFlag(command.Flags()), cli.AddPlatformFlag(command, localKubeconfig)
	sortBy := command.Flags().String("sort-by", "cpu", "One of "+measures+".")
	rows := command.Flags().Int("rows", 20, "How many tenants to show.")
	command.RunE = func(command *cobra.Command, _ []string) error {
		switch {
		case budget.Measures[*sortBy] == nil:
			return fmt.Errorf("--sort-by is %q, but must be one of %s", *sortBy, measures)
		case *rows <= 0:
			return fmt.Errorf("--rows is %d, but must be more than zero", *rows)
		}
		var top budget.Top
		if err := platform.GetJSON(command.Context(), budget.TopPath, runtime.ContentTypeJSON, &top); err != nil {
			return err
		}
		budget.Rank(top.Tenants, budget.Measures[*sortBy])
		top.Tenants = top.Tenants[:min(len(top.Tenants), *rows)]
		return output.Print(command.OutOrStdout(), top, tableOf(top))
	}
	return command
}

func tableOf(top budget.Top) cli.Table {
	table := cli.Table{
		Header: []string{"KIND", "NAME", "ORGANIZATION", "CPU", "REQUESTS", "SENT", "WRITTEN", "WATCHES OPEN/OPENED", "REFUSALS"},
		Empty:  "No tenant has sent a request in the last few minutes.",
	}
	for _, t := range top.Tenants {
		table.Add(string(t.Kind), t.Name, cmp.Or(t.Organization, "-"), fmt.Sprintf("%.2fs", t.CPUSeconds), strconv.FormatInt(t.Requests, 10),
			humanize.IBytes(uint64(t.BytesSent)), humanize.IBytes(uint64(t.BytesWritten)),
			fmt.Sprintf("%d/%d", t.OpenWatches, t.WatchesOpened), strconv.FormatInt(t.Refusals, 10))
	}
	return table
}
