// Package storagecmd holds `apiserver storage status`, `apiserver storage move` and `apiserver migrate`.
package storagecmd

import (
	"cmp"
	"fmt"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/storage"
)

// New returns the commands. They use dataDir and localKubeconfig if the user names none.
func New(dataDir, localKubeconfig string) []*cobra.Command {
	group := &cobra.Command{
		Use: "storage", Short: "See how objects are stored, or move them to an outside etcd", Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return command.Help() },
	}
	group.AddCommand(newStatus(localKubeconfig), newMove(dataDir))
	return []*cobra.Command{group, newMigrate(localKubeconfig)}
}

func newStatus(localKubeconfig string) *cobra.Command {
	var output string
	command := &cobra.Command{Use: "status", Short: "Count the objects of every tenant by stored version and by encryption key", Args: cobra.NoArgs}
	command.Flags().StringVarP(&output, "output", "o", "table", "table or json")
	platform := cli.AddPlatformFlag(command, localKubeconfig)
	command.RunE = func(command *cobra.Command, _ []string) error {
		if output != "table" && output != "json" {
			return fmt.Errorf("--output is %q, but must be table or json", output)
		}
		var counts []storage.Count
		if err := platform.GetJSON(command.Context(), storage.CensusPath, &counts); err != nil {
			return err
		}
		if output == "json" {
			return cli.PrintJSON(command.OutOrStdout(), counts)
		}
		var rows [][]string
		for _, count := range counts {
			key := count.Key
			if count.KeyIsStale {
				key += " (old)"
			}
			rows = append(rows, []string{count.Resource, cmp.Or(count.Version, "unreadable"), key, strconv.FormatInt(count.Objects, 10)})
		}
		return cli.PrintTable(command.OutOrStdout(), []string{"RESOURCE", "VERSION", "KEY", "OBJECTS"}, rows)
	}
	return command
}
