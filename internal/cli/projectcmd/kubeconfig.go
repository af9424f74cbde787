package projectcmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// minTokenLifetime is Kubernetes' own.
const minTokenLifetime = 10 * time.Minute

func (p *plugin) newKubeconfig() *cobra.Command {
	var project, role, provider string
	var isFlat bool
	lifetime := 30 * 24 * time.Hour
	command := &cobra.Command{
		Use:     "kubeconfig (SERVICE-ACCOUNT | --provider NAME [--flat])",
		Short:   "Print a kubeconfig for a project's service account, or for a provider, creating the account if need be",
		Example: "  kubectl project kubeconfig operator --role edit > operator.kubeconfig",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(command *cobra.Command, args []string) (err error) {
			var in *clients.Set
			var account rbacv1.Subject
			switch {
			case lifetime < minTokenLifetime:
				return fmt.Errorf("--duration is %s, but must be at least %s", lifetime, minTokenLifetime)
			case provider != "":
				in, account, err = p.providersAccount(command.Context(), project, provider, args)
			case isFlat:
				return errors.New("--flat needs --provider")
			case len(args) == 1:
				in, account, err = p.account(project, args[0])
			default:
				return fmt.Errorf("usage: %s", command.UseLine())
			}
			if err != nil {
				return err
			}
			token, err := p.tokenWithRole(command.Context(), in, account, role, lifetime)
			if err != nil {
				return err
			}
			// A provider starts at the platform, from where it reaches all of its projects.
			at, name := in, in.Scope.Name
			if provider != "" {
				at, name = p.server, provider
			}
			cluster, err := p.cluster(at.Config)
			if err != nil {
				return err
			}
			namespace := account.Namespace
			if isFlat {
				cluster.Server = strings.TrimSuffix(cluster.Server, "/") + tenantplane.FlatClusterPath(provider)
				namespace, err = flatNameOfHome(command.Context(), p.server.Config, cluster.Server, in.Scope.Name, token.Token)
				if err != nil {
					return err
				}
			}
			encoded, err := standalone(cluster, name, namespace, token.Token)
			if err != nil {
				return err
			}
			command.PrintErrf("The token expires at %s.\n", token.ExpirationTimestamp.Format(time.RFC3339))
			_, err = command.OutOrStdout().Write(encoded)
			return err
		},
	}
	p.addProjectFlag(command, &project)
	command.Flags().StringVar(&provider, "provider", "", "A provider, whose own service account to use. Run this in its home project.")
	command.Flags().BoolVar(&isFlat, "flat", false, "Point at the provider's flat cluster, which shows all of its projects as one.")
	command.Flags().StringVar(&role, "role", "", "A role in its project to grant the account as well, such as edit.")
	command.Flags().DurationVar(&lifetime, "duration", lifetime, "How long the token is good for.")
	return command
}

// tokenWithRole takes no role to grant none.
func (p *plugin) tokenWithRole(ctx context.Context, in *clients.Set, account rbacv1.Subject, role string, lifetime time.Duration) (*authenticationv1.TokenRequestStatus, error) {
	g := grantOf(in, *p.flags.Namespace, role, account)
	// A mistake must leave no account behind.
	if role != "" {
		if err := g.checkUsable(ctx); err != nil {
			return nil, err
		}
	}
	token, err := requestToken(ctx, in.Kube.CoreV1().ServiceAccounts(account.Namespace), account.Name, lifetime)
	if err == nil && role != "" {
		err = g.add(ctx)
	}
	return token, err
}

// providersAccount returns a provider's home, and its first service account there, or the one that is named.
func (p *plugin) providersAccount(ctx context.Context, project, provider string, named []string) (*clients.Set, rbacv1.Subject, error) {
	// An operator need not say where its home is.
	if found, err := p.server.Providers.Get(ctx, provider, metav1.GetOptions{}); err == nil && project == "" {
		project = found.Spec.Home
	}
	home, err := p.project(project)
	if err != nil {
		return nil, rbacv1.Subject{}, err
	}
	offer, err := offerOf(ctx, home, provider)
	if err != nil {
		return nil, rbacv1.Subject{}, err
	}
	for _, subject := range offer.Subjects {
		if subject.Kind == rbacv1.ServiceAccountKind && (len(named) == 0 || subject.Name == named[0]) {
			return home, subject, nil
		}
	}
	return nil, rbacv1.Subject{}, fmt.Errorf("the provider %s has no such service account in %s: name its home project with --project", provider, home.Scope)
}

// flatNameOfHome asks a flat cluster what it calls the home project's default namespace. It tells only its provider.
func flatNameOfHome(ctx context.Context, platform *rest.Config, flatURL, home, token string) (string, error) {
	config := rest.AnonymousClientConfig(platform)
	config.Host, config.BearerToken = flatURL, token
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return "", err
	}
	wanted := labels.Set{tenantplane.ProjectLabel: home, tenantplane.NamespaceLabel: metav1.NamespaceDefault}
	found, err := client.Namespaces().List(ctx, metav1.ListOptions{LabelSelector: wanted.String()})
	if err != nil {
		return "", err
	}
	if len(found.Items) == 0 {
		return "", fmt.Errorf("the project %s has no namespace default", home)
	}
	return found.Items[0].Name, nil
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
