package projectcmd

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenantplane/tenantplane/internal/cli"
)

// minTokenLifetime is Kubernetes' own.
const minTokenLifetime = 10 * time.Minute

func (p *plugin) newKubeconfig() *cobra.Command {
	var project, role string
	lifetime := 30 * 24 * time.Hour
	command := &cobra.Command{
		Use:     "kubeconfig SERVICE-ACCOUNT",
		Short:   "Print a kubeconfig for a project's service account, creating the account if need be",
		Example: "  kubectl project kubeconfig operator --role edit > operator.kubeconfig",
		Args:    exactArgs(1),
		RunE: func(command *cobra.Command, args []string) error {
			in, account, err := p.account(project, args[0])
			if err != nil {
				return err
			}
			if lifetime < minTokenLifetime {
				return fmt.Errorf("--duration is %s, but must be at least %s", lifetime, minTokenLifetime)
			}
			g := grantOf(in, *p.flags.Namespace, role, account)
			// A mistake must leave no account behind.
			if role != "" {
				if err := g.checkRole(command.Context()); err != nil {
					return err
				}
			}
			token, err := requestToken(command.Context(), in.Kube.CoreV1().ServiceAccounts(account.Namespace), account.Name, lifetime)
			if err != nil {
				return err
			}
			if role != "" {
				if err := g.add(command.Context()); err != nil {
					return err
				}
			}
			cluster, err := p.cluster(in.Config)
			if err != nil {
				return err
			}
			encoded, err := standalone(cluster, in.Scope.Name, account.Namespace, token.Token)
			if err != nil {
				return err
			}
			command.PrintErrf("The token expires at %s.\n", token.ExpirationTimestamp.Format(time.RFC3339))
			_, err = command.OutOrStdout().Write(encoded)
			return err
		},
	}
	p.addProjectFlag(command, &project)
	command.Flags().StringVar(&role, "role", "", "A role to grant the account as well, such as edit.")
	command.Flags().DurationVar(&lifetime, "duration", lifetime, "How long the token is good for.")
	return command
}

func requestToken(ctx context.Context, accounts corev1client.ServiceAccountInterface, name string, lifetime time.Duration) (*authenticationv1.TokenRequestStatus, error) {
	request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{ExpirationSeconds: new(int64(lifetime.Seconds()))}}
	issued, err := accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
	if apierrors.IsNotFound(err) {
		_, err = accounts.Create(ctx, &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		if err == nil {
			issued, err = accounts.CreateToken(ctx, name, request, metav1.CreateOptions{})
		}
	}
	if err != nil {
		return nil, err
	}
	return &issued.Status, nil
}

// cluster returns a copy of the kubeconfig's cluster, with what the flags have changed, at the host of config.
func (p *plugin) cluster(config *rest.Config) (*clientcmdapi.Cluster, error) {
	raw, err := p.flags.ToRawKubeConfigLoader().RawConfig()
	if err != nil {
		return nil, err
	}
	name := *p.flags.ClusterName
	if context := raw.Contexts[cmp.Or(*p.flags.Context, raw.CurrentContext)]; context != nil {
		name = cmp.Or(name, context.Cluster)
	}
	cluster := cmp.Or(raw.Clusters[name].DeepCopy(), clientcmdapi.NewCluster())
	cluster.Server, cluster.TLSServerName, cluster.InsecureSkipTLSVerify = config.Host, config.ServerName, config.Insecure
	cluster.CertificateAuthorityData, cluster.DisableCompression = config.CAData, config.DisableCompression
	cluster.CertificateAuthority = config.CAFile
	if config.CAFile != "" {
		// A flag's path is relative to the working directory, and a kubeconfig's to the file.
		cluster.CertificateAuthority, err = filepath.Abs(config.CAFile)
	}
	return cluster, err
}

// standalone returns a kubeconfig that names no file, and holds none of the caller's own credentials.
func standalone(cluster *clientcmdapi.Cluster, name, namespace, token string) ([]byte, error) {
	cluster.Extensions = nil // They may hold a sign-in plugin's settings.
	config := cli.Kubeconfig(name, namespace, *cluster, clientcmdapi.AuthInfo{Token: token})
	if err := clientcmdapi.FlattenConfig(&config); err != nil {
		return nil, err
	}
	return clientcmd.Write(config)
}
