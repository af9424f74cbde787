// Package credentials makes and renews the certificates and kubeconfigs that a server needs, where no flag names others.
package credentials

import (
	"cmp"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strconv"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"
	controlplaneoptions "k8s.io/kubernetes/pkg/controlplane/apiserver/options"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	frontProxyUser = "front-proxy-client"
	// defaultIssuer is the same on every replica, as it must be. Nothing is fetched from it.
	defaultIssuer = "https://tenantplane.invalid"
	// DemoName names the demo organization, project, user and kubeconfig.
	DemoName = "demo"
)

// Files stand in for whichever of upstream's flags were not given.
type Files struct {
	// URL is where this machine reaches the server.
	URL string
	// ServerCA is what a kubeconfig trusts. It is empty if the built-in CA's clients are not accepted.
	ServerCA string

	dir    datadir.Dir
	shared pki.Shared
	hosts  []string
	demo   bool
}

func (c *Files) leaf(name string) pki.Pair { return pki.Pair(c.dir.Join("certs", name)) }

// Kubeconfig returns the path of a user's kubeconfig.
func (c *Files) Kubeconfig(name string) string { return c.dir.Join(name + ".kubeconfig") }

// Options are tenantplane's own settings that bear on the files.
type Options struct {
	Dir datadir.Dir
	// PKIDir holds the keys that replicas share. If it is empty, they are in Dir.
	PKIDir string
	// LocalAddress is where this machine reaches the server.
	LocalAddress net.IP
	Demo         bool
}

// New points upstream's unset flags at files in the data directory. Call Ensure to make them.
func New(u *controlplaneoptions.Options, o Options) *Files {
	hostname, _ := os.Hostname() // The other names are enough.
	c := &Files{
		dir: o.Dir, shared: pki.Shared(cmp.Or(o.PKIDir, o.Dir.PKI())), demo: o.Demo,
		URL:   "https://" + net.JoinHostPort(o.LocalAddress.String(), strconv.Itoa(u.SecureServing.BindPort)),
		hosts: []string{"localhost", "127.0.0.1", "::1", o.LocalAddress.String(), u.GenericServerRunOptions.AdvertiseAddress.String()},
	}
	for _, name := range []string{hostname, u.GenericServerRunOptions.ExternalHost} {
		if host, _, err := net.SplitHostPort(name); err == nil {
			name = host
		}
		if name != "" {
			c.hosts = append(c.hosts, name)
		}
	}

	serving := &u.SecureServing.ServerCert.CertKey
	if u.Authentication.ClientCert.ClientCA == "" {
		u.Authentication.ClientCert.ClientCA = c.shared.CA().Cert()
		c.ServerCA = cmp.Or(serving.CertFile, c.shared.CA().Cert())
	}
	if serving.CertFile == "" && serving.KeyFile == "" {
		serving.CertFile, serving.KeyFile = c.leaf("serving").Cert(), c.leaf("serving").Key()
	}

	proxy := u.Authentication.RequestHeader
	if proxy.ClientCAFile == "" && u.ProxyClientCertFile == "" {
		proxy.ClientCAFile, proxy.AllowedNames = c.shared.FrontProxyCA().Cert(), append(proxy.AllowedNames, frontProxyUser)
		u.ProxyClientCertFile, u.ProxyClientKeyFile = c.leaf(frontProxyUser).Cert(), c.leaf(frontProxyUser).Key()
	}
	// The aggregator sends these, so they must be among the headers that are stripped from clients.
	proxy.UsernameHeaders = including(proxy.UsernameHeaders, "X-Remote-User")
	proxy.UIDHeaders = including(proxy.UIDHeaders, "X-Remote-Uid")
	proxy.GroupHeaders = including(proxy.GroupHeaders, "X-Remote-Group")
	proxy.ExtraHeaderPrefixes = including(proxy.ExtraHeaderPrefixes, "X-Remote-Extra-")

	accounts := u.Authentication.ServiceAccounts
	if len(accounts.Issuers) == 0 {
		accounts.Issuers = []string{defaultIssuer}
	}
	if u.ServiceAccountSigningEndpoint == "" {
		u.ServiceAccountSigningKeyFile = cmp.Or(u.ServiceAccountSigningKeyFile, c.shared.ServiceAccountKey())
		accounts.KeyFiles = including(accounts.KeyFiles, u.ServiceAccountSigningKeyFile)
	}
	return c
}

func including(values []string, value string) []string {
	if slices.Contains(values, value) {
		return values
	}
	return append(values, value)
}

// Ensure makes what is missing and renews what is due. Upstream reloads the files by itself.
func (c *Files) Ensure(now time.Time) error {
	ca, frontProxyCA, err := c.shared.Ensure(now)
	if err != nil {
		return err
	}
	err = errors.Join(
		ca.EnsureServing(c.leaf("serving"), c.hosts, now),
		frontProxyCA.EnsureClient(c.leaf(frontProxyUser), frontProxyUser, nil, now))
	if err != nil || c.ServerCA == "" {
		return err
	}
	err = c.ensureKubeconfig(ca, "admin", []string{user.SystemPrivilegedGroup}, scope.ForPlatform(), now)
	if c.demo {
		err = errors.Join(err, c.ensureKubeconfig(ca, DemoName, nil, scope.ForProject(DemoName), now))
	}
	return err
}

// ensureKubeconfig keeps what people and the kubectl plugin have added to the file.
func (c *Files) ensureKubeconfig(ca pki.Authority, name string, groups []string, s scope.Scope, now time.Time) error {
	if err := ca.EnsureClient(c.leaf(name), name, groups, now); err != nil {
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
	entry := "tenantplane-" + name
	config.Clusters[entry] = &clientcmdapi.Cluster{Server: c.URL + s.Prefix(), CertificateAuthorityData: caData}
	config.AuthInfos[entry] = &clientcmdapi.AuthInfo{ClientCertificateData: certData, ClientKeyData: keyData}
	if config.Contexts[entry] == nil {
		config.Contexts[entry] = &clientcmdapi.Context{Cluster: entry, AuthInfo: entry}
	}
	config.CurrentContext = cmp.Or(config.CurrentContext, entry)
	encoded, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return datadir.WriteFile(c.Kubeconfig(name), encoded)
}

// TrustOf fingerprints the keys that the flags make this replica accept.
func TrustOf(u *controlplaneoptions.Options) (trust etcdclient.Trust, err error) {
	fingerprints := func(files ...string) (prints []string) {
		for _, file := range files {
			if file == "" {
				continue
			}
			keys, readErr := keyutil.PublicKeysFromFile(file)
			err = errors.Join(err, readErr)
			for _, key := range keys {
				der, marshalErr := x509.MarshalPKIXPublicKey(crypto.PublicKey(key))
				err = errors.Join(err, marshalErr)
				prints = append(prints, fmt.Sprintf("%x", sha256.Sum256(der)))
			}
		}
		return prints
	}
	authentication := u.Authentication
	trust = etcdclient.Trust{
		ServiceAccountKeys: fingerprints(authentication.ServiceAccounts.KeyFiles...),
		ClientCAs:          fingerprints(authentication.ClientCert.ClientCA),
		FrontProxyCAs:      fingerprints(authentication.RequestHeader.ClientCAFile),
	}
	return trust, err
}
