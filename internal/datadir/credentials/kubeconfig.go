package credentials

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/url"
	"os"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ensureKubeconfig keeps what people and the kubectl plugin have added to the file. It sets
// only the server's own address and credentials, and does not write the file unless those have changed.
func (c *Files) ensureKubeconfig(ca pki.Authority, name string, holder user.DefaultInfo, s scope.Scope, now time.Time) error {
	if err := ca.EnsureClient(c.leaf(name), holder.Name, holder.Groups, now); err != nil {
		return err
	}
	caData, caErr := os.ReadFile(c.ServerCA)
	certData, certErr := os.ReadFile(c.leaf(name).Cert())
	keyData, keyErr := os.ReadFile(c.leaf(name).Key())
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return err
	}
	config, err := clientcmd.LoadFromFile(c.Kubeconfig(name))
	if errors.Is(err, fs.ErrNotExist) {
		config = clientcmdapi.NewConfig()
	} else if err != nil {
		return fmt.Errorf("mend or delete %s: %w", c.Kubeconfig(name), err)
	}
	before, entry := config.DeepCopy(), "tenantplane-"+name
	cluster, user := cmp.Or(config.Clusters[entry], clientcmdapi.NewCluster()), cmp.Or(config.AuthInfos[entry], clientcmdapi.NewAuthInfo())
	config.Clusters[entry], config.AuthInfos[entry] = cluster, user
	if !isNamedByOperator(cluster.Server) {
		cluster.Server = c.URL + s.Prefix()
	}
	// A kubeconfig may not have both a file and its data.
	if cluster.CertificateAuthority == "" && !cluster.InsecureSkipTLSVerify {
		cluster.CertificateAuthorityData = caData
	}
	if user.ClientCertificate == "" && user.ClientKey == "" {
		user.ClientCertificateData, user.ClientKeyData = certData, keyData
	}
	if config.Contexts[entry] == nil {
		config.Contexts[entry] = &clientcmdapi.Context{Cluster: entry, AuthInfo: entry}
	}
	config.CurrentContext = cmp.Or(config.CurrentContext, entry)
	if equality.Semantic.DeepEqual(before, config) {
		return nil
	}
	encoded, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return datadir.WriteFile(c.Kubeconfig(name), encoded)
}

// isNamedByOperator reports whether a URL has a host name. The server itself writes only an address.
func isNamedByOperator(server string) bool {
	parsed, err := url.Parse(server)
	return err == nil && parsed.Hostname() != "" && parsed.Hostname() != "localhost" && net.ParseIP(parsed.Hostname()) == nil
}
