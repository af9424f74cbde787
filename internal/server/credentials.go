package server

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

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/pki"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	frontProxyUser = "front-proxy-client"
	// defaultIssuer is the same on every replica, as it must be. Nothing is fetched from it.
	defaultIssuer = "https://tenantplane.invalid"
	demoName      = "demo"
)

// credentials are the files that stand in for whichever of upstream's flags were not given.
type credentials struct {
	dir    datadir.Dir
	shared pki.Shared
	hosts  []string
	url    string
	demo   bool
	// serverCA is what a kubeconfig trusts. It is empty if the built-in CA's clients are not accepted.
	serverCA string
}

func (c *credentials) leaf(name string) pki.Pair { return pki.Pair(c.dir.Join("certs", name)) }

func (c *credentials) kubeconfig(name string) string { return c.dir.Join(name + ".kubeconfig") }

// newCredentials points upstream's unset flags at files in dir. Call ensure to make them.
func newCredentials(o *options, dir datadir.Dir) *credentials {
	u := o.upstream
	hostname, _ := os.Hostname() // The other names are enough.
	c := &credentials{
		dir: dir, shared: pki.Shared(cmp.Or(o.pkiDir, dir.PKI())), demo: o.demo,
		url:   "https://" + net.JoinHostPort(o.localAddress().String(), strconv.Itoa(u.SecureServing.BindPort)),
		hosts: []string{"localhost", "127.0.0.1", "::1", o.localAddress().String(), u.GenericServerRunOptions.AdvertiseAddress.String()},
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
		c.serverCA = cmp.Or(serving.CertFile, c.shared.CA().Cert())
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

// ensure makes what is missing and renews what is due. Upstream reloads the files by itself.
func (c *credentials) ensure(now time.Time) error {
	ca, frontProxyCA, err := c.shared.Ensure(now)
	if err != nil {
		return err
	}
	err = errors.Join(
		ca.EnsureServing(c.leaf("serving"), c.hosts, now),
		frontProxyCA.EnsureClient(c.leaf(frontProxyUser), frontProxyUser, nil, now))
	if err != nil || c.serverCA == "" {
		return err
	}
	err = c.ensureKubeconfig(ca, "admin", []string{user.SystemPrivilegedGroup}, scope.ForPlatform(), now)
	if c.demo {
		err = errors.Join(err, c.ensureKubeconfig(ca, demoName, nil, scope.ForProject(demoName), now))
	}
	return err
}

// ensureKubeconfig keeps what people and the kubectl plugin have added to the file.
func (c *credentials) ensureKubeconfig(ca pki.Authority, name string, groups []string, s scope.Scope, now time.Time) error {
	if err := ca.EnsureClient(c.leaf(name), name, groups, now); err != nil {
		return err
	}
	caData, caErr := os.ReadFile(c.serverCA)
	certData, certErr := os.ReadFile(c.leaf(name).Cert())
	keyData, keyErr := os.ReadFile(c.leaf(name).Key())
	if err := errors.Join(caErr, certErr, keyErr); err != nil {
		return err
	}
	config, err := clientcmd.LoadFromFile(c.kubeconfig(name))
	if errors.Is(err, fs.ErrNotExist) {
		config = clientcmdapi.NewConfig()
	} else if err != nil {
		return fmt.Errorf("mend or delete %s: %w", c.kubeconfig(name), err)
	}
	entry := "tenantplane-" + name
	config.Clusters[entry] = &clientcmdapi.Cluster{Server: c.url + s.Prefix(), CertificateAuthorityData: caData}
	config.AuthInfos[entry] = &clientcmdapi.AuthInfo{ClientCertificateData: certData, ClientKeyData: keyData}
	if config.Contexts[entry] == nil {
		config.Contexts[entry] = &clientcmdapi.Context{Cluster: entry, AuthInfo: entry}
	}
	config.CurrentContext = cmp.Or(config.CurrentContext, entry)
	encoded, err := clientcmd.Write(*config)
	if err != nil {
		return err
	}
	return datadir.WriteFile(c.kubeconfig(name), encoded)
}

// trustOf fingerprints the keys that the flags make this replica accept.
func trustOf(o *options) (trust etcdclient.Trust, err error) {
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
	authentication := o.upstream.Authentication
	trust = etcdclient.Trust{
		ServiceAccountKeys: fingerprints(authentication.ServiceAccounts.KeyFiles...),
		ClientCAs:          fingerprints(authentication.ClientCert.ClientCA),
		FrontProxyCAs:      fingerprints(authentication.RequestHeader.ClientCAFile),
	}
	return trust, err
}
