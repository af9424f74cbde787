package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
)

// Platform finds the platform, for a command that an operator runs against a server.
type Platform struct {
	kubeconfig, local string
}

// AddPlatformFlag adds --kubeconfig. Without it or $KUBECONFIG, the command uses local.
func AddPlatformFlag(command *cobra.Command, local string) *Platform {
	p := &Platform{local: local}
	command.Flags().StringVar(&p.kubeconfig, "kubeconfig", "", "A kubeconfig for the platform. (default $KUBECONFIG, or else "+local+")")
	return p
}

// Client returns a client at the platform, even if the kubeconfig points into a tenant.
func (p *Platform) Client() (*kubernetes.Clientset, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = p.kubeconfig
	if os.Getenv(clientcmd.RecommendedConfigPathEnvVar) == "" {
		rules.ExplicitPath = cmp.Or(p.kubeconfig, p.local)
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
	return kubernetes.NewForConfig(config)
}

// GetJSON reads one of the server's own reports.
func (p *Platform) GetJSON(ctx context.Context, path string, into any) error {
	client, err := p.Client()
	if err != nil {
		return err
	}
	result := client.RESTClient().Get().AbsPath(path).Do(ctx)
	if err := result.Error(); err != nil {
		return fmt.Errorf("asking the server, which takes a platform grant to get %s: %w", path, err)
	}
	body, _ := result.Raw() // Its error is the one above.
	return json.Unmarshal(body, into)
}
