// Package datacmd holds the commands that work on a data directory, or on its keys.
package datacmd

import (
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/internal/history"
)

// New returns backup, restore, export, init-pki and admin-kubeconfig.
func New(defaultDataDir string) []*cobra.Command {
	return []*cobra.Command{newBackup(defaultDataDir), newRestore(defaultDataDir), newExport(), newInitPKI(), newAdminKubeconfig()}
}

func newBackup(dataDir string) *cobra.Command {
	var pkiDir string
	command := &cobra.Command{
		Use:   "backup [verify] FILE",
		Short: "Save a running server's embedded etcd and keys to a new file, or check such a file",
		// It is no subcommand, because `backup verify` alone saves to a file of that name.
		Args: func(command *cobra.Command, args []string) error {
			if len(args) == 2 && args[0] == "verify" {
				return nil
			}
			return cobra.ExactArgs(1)(command, args)
		},
		RunE: func(command *cobra.Command, args []string) error {
			if len(args) == 2 {
				return verify(command, args[1])
			}
			path, err := filepath.Abs(dataDir)
			if err != nil {
				return err
			}
			dir := datadir.Dir(path)
			keys, err := dir.KeysInUse(pkiDir)
			if err != nil {
				return err
			}
			if err := embeddedetcd.Backup(command.Context(), dir, pki.Shared(keys), history.InFile, args[0]); err != nil {
				return err
			}
			command.PrintErrf("Saved %s. It holds every Secret and the server's keys, so keep it private.\n", args[0])
			return nil
		},
	}
	command.Flags().StringVar(&dataDir, "data-dir", dataDir, "The running server's data directory.")
	command.Flags().StringVar(&pkiDir, "pki-dir", "", "The running server's --pki-dir. Only a server of release 2 or earlier needs it.")
	return command
}

func verify(command *cobra.Command, file string) error {
	archive, err := embeddedetcd.OpenArchive(file)
	if err != nil {
		return err
	}
	command.PrintErrf("%s is whole. It holds the server's keys, and a database of %s.\n", file, humanize.IBytes(uint64(archive.DatabaseBytes)))
	return archive.Close()
}

func newRestore(dataDir string) *cobra.Command {
	command := &cobra.Command{
		Use:   "restore FILE",
		Short: "Make a new data directory from a backup",
		Args:  cobra.ExactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			if err := embeddedetcd.Restore(command.Context(), args[0], dataDir, history.InFile); err != nil {
				return err
			}
			command.PrintErrf("Restored. Start the server with --data-dir %s\n", dataDir)
			return nil
		},
	}
	command.Flags().StringVar(&dataDir, "data-dir", dataDir, "The directory to make. It must be empty or absent.")
	return command
}

func newInitPKI() *cobra.Command {
	return &cobra.Command{
		Use:   "init-pki DIR",
		Short: "Make or renew the keys that replicas share, for --pki-dir",
		Args:  cobra.ExactArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			_, _, err := pki.Shared(args[0]).Ensure(time.Now())
			return err
		},
	}
}
