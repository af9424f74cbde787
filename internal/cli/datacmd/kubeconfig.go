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

func newAdminKubeconfig() *cobra.Command {
	var pkiDir, server string
	command := &cobra.Command{
		Use:     "admin-kubeconfig --pki-dir DIR --server URL",
		Short:   "Print an administrator's kubeconfig for the servers that share these keys",
		Example: "  apiserver admin-kubeconfig --pki-dir pki --server https://api.example.com > admin.kubeconfig",
		Args:    cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error {
			if parsed, err := url.Parse(server); err != nil || parsed.Scheme != "https" || parsed.Host == "" {
				return fmt.Errorf("--server is %q, but must be a URL such as https://api.example.com", server)
			}
			encoded, err := adminKubeconfig(pki.Shared(pkiDir).CA(), server, time.Now())
			if err != nil {
				return err
			}
			command.PrintErrln("It can do anything, lasts a year and cannot be revoked, so keep it private.")
			_, err = command.OutOrStdout().Write(encoded)
			return err
		},
	}
	command.Flags().StringVar(&pkiDir, "pki-dir", "", "The directory that init-pki made.")
	command.Flags().StringVar(&server, "server", "", "The servers' URL. Its host must be their --external-hostname.")
	cobra.CheckErr(errors.Join(command.MarkFlagRequired("pki-dir"), command.MarkFlagRequired("server")))
	return command
}

func adminKubeconfig(pair pki.Pair, server string, now time.Time) ([]byte, error) {
	// First, so that a mistyped directory does not get a new authority.
	caData, err := os.ReadFile(pair.Cert())
	if err != nil {
		return nil, err
	}
	ca, err := pki.EnsureAuthority(pair, "", now)
	if err != nil {
		return nil, err
	}
	cert, key, err := ca.NewClient("admin", []string{user.SystemPrivilegedGroup}, now)
	if err != nil {
		return nil, err
	}
	return clientcmd.Write(cli.Kubeconfig("tenantplane-admin", "",
		clientcmdapi.Cluster{Server: server, CertificateAuthorityData: caData},
		clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key}))
}
