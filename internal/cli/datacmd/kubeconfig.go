package datacmd

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
)

const maxLifetime = 365 * 24 * time.Hour

func newAdminKubeconfig() *cobra.Command {
	var pkiDir, server string
	lifetime := 24 * time.Hour
	command := &cobra.Command{
		Use:     "admin-kubeconfig --pki-dir DIR --server URL",
		Short:   "Print an administrator's kubeconfig for the servers that share these keys",
		Example: "  apiserver admin-kubeconfig --pki-dir pki --server https://api.example.com > admin.kubeconfig",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if parsed, err := url.Parse(server); err != nil || parsed.Scheme != "https" || parsed.Host == "" {
				return fmt.Errorf("--server is %q, but must be a URL such as https://api.example.com", server)
			}
			if lifetime < time.Minute || lifetime > maxLifetime {
				return fmt.Errorf("--duration is %s, but must be from 1m to %.0fh", lifetime, maxLifetime.Hours())
			}
			now := time.Now()
			encoded, err := adminKubeconfig(pki.Shared(pkiDir).CA(), server, now, lifetime)
			if err != nil {
				return err
			}
			command.PrintErrf("It can do anything until %s and cannot be revoked, so keep it private.\n", now.Add(lifetime).Format(time.RFC3339))
			_, err = command.OutOrStdout().Write(encoded)
			return err
		},
	}
	command.Flags().StringVar(&pkiDir, "pki-dir", "", "The directory that init-pki made.")
	command.Flags().StringVar(&server, "server", "", "The servers' URL. Its host must be their --external-hostname.")
	command.Flags().DurationVar(&lifetime, "duration", lifetime, "How long it is good for, up to a year.")
	cobra.CheckErr(errors.Join(command.MarkFlagRequired("pki-dir"), command.MarkFlagRequired("server")))
	return command
}

func adminKubeconfig(pair pki.Pair, server string, now time.Time, lifetime time.Duration) ([]byte, error) {
	// First, so that a mistyped directory does not get a new authority.
	caData, err := os.ReadFile(pair.Cert())
	if err != nil {
		return nil, err
	}
	ca, err := pki.EnsureAuthority(pair, "", now)
	if err != nil {
		return nil, err
	}
	cert, key, err := ca.NewClient(pki.AdminUser, []string{user.SystemPrivilegedGroup}, now, lifetime)
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(cli.Kubeconfig("tenantplane-admin", "",
		clientcmdapi.Cluster{Server: server, CertificateAuthorityData: caData},
		clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key}))
}
