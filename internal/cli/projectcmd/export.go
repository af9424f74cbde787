package projectcmd

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/transfer"
	"github.com/tenantplane/tenantplane/internal/transfer/archive"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// exportAttempts allows for a compaction of etcd that falls in the middle of an export.
const exportAttempts = 3

// untilInterrupted lets a command remove its unfinished file, which holds Secrets.
func untilInterrupted(command *cobra.Command) (context.Context, context.CancelFunc) {
	return signal.NotifyContext(command.Context(), os.Interrupt, syscall.SIGTERM)
}

func retryingExport(attempt func() error) error {
	return retry.OnError(wait.Backoff{Steps: exportAttempts}, func(err error) bool { return errors.Is(err, transfer.ErrTooSlow) }, attempt)
}

func (p *plugin) newExport() *cobra.Command {
	var file string
	command := &cobra.Command{
		Use: "export NAME --file FILE", Short: "Write everything in a project, at one moment, to a zip of YAML files",
		Args: exactArgs(1), ValidArgsFunction: p.completeProjects,
	}
	selection := cli.AddSelectionFlags(command)
	command.Flags().StringVarP(&file, "file", "f", "", "The archive to make.")
	cobra.CheckErr(command.MarkFlagRequired("file"))
	command.RunE = func(command *cobra.Command, args []string) error {
		if *p.flags.Namespace != "" {
			return errors.New("an export holds a whole project: choose a namespace when you import it")
		}
		ctx, stop := untilInterrupted(command)
		defer stop()
		from := p.transfers.In(scope.ForProject(args[0]))
		var manifest transfer.Manifest
		err := retryingExport(func() (err error) {
			manifest, err = archive.Write(file, func(sink transfer.Sink) (transfer.Manifest, error) {
				return transfer.Export(ctx, from, transfer.ExportOptions{Selection: *selection, Progress: cli.ProgressOn(command)}, sink)
			})
			return err
		})
		if err != nil {
			return err
		}
		return cli.SayExported(command, file, manifest)
	}
	return command
}

// snapshotOf exports with no archive in between. The caller closes it.
func snapshotOf(command *cobra.Command, from transfer.Client, selection transfer.Selection) (snapshot *transfer.Snapshot, _ error) {
	err := retryingExport(func() (err error) {
		snapshot, err = transfer.NewSnapshot()
		if err != nil {
			return err
		}
		snapshot.Manifest, err = transfer.Export(command.Context(), from, transfer.ExportOptions{Selection: selection, Progress: cli.ProgressOn(command)}, snapshot)
		if err != nil {
			return errors.Join(err, snapshot.Close())
		}
		return nil
	})
	return snapshot, err
}
