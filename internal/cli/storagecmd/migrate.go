package storagecmd

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/schollz/progressbar/v3"
	"github.com/spf13/cobra"
	migrationv1 "k8s.io/api/storagemigration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	migrationclient "k8s.io/client-go/kubernetes/typed/storagemigration/v1"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/controllers/migration"
)

const (
	pollEvery = 250 * time.Millisecond
	// awayFor is how long the command waits for a server that restarts.
	awayFor = 2 * time.Minute
)

func newMigrate(localKubeconfig string) *cobra.Command {
	command := &cobra.Command{
		Use:   "migrate RESOURCE...",
		Short: "Rewrite every tenant's objects in the current version, and with the current key",
		Long: "Rewrite every tenant's objects in the current version, and with the current encryption key.\n" +
			"Name a resource as `apiserver storage status` does. The migration goes on if you stop this command.",
		Example: "  apiserver migrate secrets widgets.example.com",
		Args:    cobra.MinimumNArgs(1),
	}
	platform := cli.AddPlatformFlag(command, localKubeconfig)
	command.RunE = func(command *cobra.Command, resources []string) error {
		client, err := platform.Connect()
		if err != nil {
			return err
		}
		for _, resource := range resources {
			if err := migrate(command, client.Kube.StoragemigrationV1().StorageVersionMigrations(), schema.ParseGroupResource(strings.ToLower(resource))); err != nil {
				return fmt.Errorf("migrating %s: %w", resource, err)
			}
		}
		return nil
	}
	return command
}

func migrate(command *cobra.Command, client migrationclient.StorageVersionMigrationInterface, resource schema.GroupResource) error {
	ctx := command.Context()
	m, err := client.Create(ctx, &migrationv1.StorageVersionMigration{
		ObjectMeta: metav1.ObjectMeta{GenerateName: resource.Resource + "-"},
		Spec:       migrationv1.StorageVersionMigrationSpec{Resource: metav1.GroupResource(resource)},
	}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	bar := progressbar.NewOptions64(1,
		progressbar.OptionSetWriter(command.ErrOrStderr()), progressbar.OptionSetDescription(resource.String()), progressbar.OptionShowCount())
	for lastHeard := time.Now(); migration.Outcome(m) == nil; {
		time.Sleep(pollEvery)
		latest, err := client.Get(ctx, m.Name, metav1.GetOptions{})
		switch {
		case err == nil:
			m, lastHeard = latest, time.Now()
		case apierrors.IsNotFound(err), time.Since(lastHeard) > awayFor:
			return fmt.Errorf("lost sight of StorageVersionMigration %s: %w", m.Name, err)
		}
		if done, total := migration.Progress(m); total > 0 {
			bar.ChangeMax64(total)
			_ = bar.Set64(done) // It is only a display.
		}
	}
	command.PrintErrln()
	if migration.HasFailed(m) {
		return errors.New(migration.Outcome(m).Message)
	}
	_, total := migration.Progress(m)
	_, err = fmt.Fprintf(command.OutOrStdout(), "Migrated %d %s.\n", total, resource)
	return err
}
