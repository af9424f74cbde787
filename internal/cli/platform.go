package cli

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
)

// Platform finds the platform, for a command that an operator runs against a server.
type Platform struct {
	Kubeconfig, local string
}

// AddPlatformFlag adds --kubeconfig. Without it or $KUBECONFIG, the command uses local.
func AddPlatformFlag(command *cobra.Command, local string) *Platform {
	p := &Platform{local: local}
	command.Flags().StringVar(&p.Kubeconfig, "kubeconfig", "", "A kubeconfig for the platform. (default $KUBECONFIG, or else "+local+")")
	return p
}

// Connect returns clients at the platform, even if the kubeconfig points into a tenant.
func (p *Platform) Connect() (*clients.Set, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = p.Kubeconfig
	if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		rules.ExplicitPath = cmp.Or(p.Kubeconfig, p.local)
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return nil, fmt.Errorf("%w; name the platform's kubeconfig with --kubeconfig", err)
	}
	config.Host, _, err = SplitServerURL(config.Host)
	if err != nil {
		return nil, err
	}
	config.Timeout = time.Minute
	return clients.NewSet(config)
}

// GetJSON reads one of the server's own reports.
func (p *Platform) GetJSON(ctx context.Context, path, accept string, into any) error {
	platform, err := p.Connect()
	if err != nil {
		return err
	}
	if err := clients.ReadJSON(ctx, platform.Kube.Discovery().RESTClient().Get().AbsPath(path).SetHeader("Accept", accept), into); err != nil {
		return fmt.Errorf("asking the server, which takes a platform grant to get %s: %w", path, err)
	}
	return nil
}
