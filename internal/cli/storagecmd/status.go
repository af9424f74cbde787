// Package storagecmd holds `apiserver storage status`, `apiserver storage move` and `apiserver migrate`.
package storagecmd

import (
	"cmp"
	"strconv"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/runtime"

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
	command := &cobra.Command{Use: "status", Short: "Count the objects of every tenant by stored version and by encryption key", Args: cobra.NoArgs}
	output, platform := cli.AddOutputFlag(command.Flags()), cli.AddPlatformFlag(command, localKubeconfig)
	command.RunE = func(command *cobra.Command, _ []string) error {
		var counts []storage.Count
		if err := platform.GetJSON(command.Context(), storage.CensusPath, runtime.ContentTypeJSON, &counts); err != nil {
			return err
		}
		table := cli.Table{Header: []string{"RESOURCE", "VERSION", "KEY", "OBJECTS"}}
		for _, count := range counts {
			key := count.Key
			if count.KeyIsStale {
				key += " (old)"
			}
			version := cmp.Or(count.Version, "unreadable")
			if count.IsOldValues {
				version = "history"
			}
			table.Add(count.Resource, version, key, strconv.FormatInt(count.Objects, 10))
		}
		return output.Print(command.OutOrStdout(), counts, table)
	}
	return command
}
