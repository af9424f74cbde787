// Package credentials makes and renews the certificates and kubeconfigs that a server needs, where no flag names others.
package credentials

import (
	"cmp"
	"crypto"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"
	"k8s.io/client-go/util/keyutil"
	controlplaneoptions "k8s.io/kubernetes/pkg/controlplane/apiserver/options"
	"k8s.io/kubernetes/pkg/controlplane/controller/clusterauthenticationtrust"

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
	// serving is the certificate to keep for the server. It is not used if the operator has given one.
	serving pki.Pair
	// publishOwnProxyCA is true if backends are called with a certificate that the operator's front-proxy CA did not sign.
	publishOwnProxyCA bool
	demo              bool
	// issuing are the keys in use that have signed what clients hold. mustExist is true once they may have.
	issuing   []string
	mustExist bool
}

func (c *Files) leaf(name string) pki.Pair { return pki.Pair(filepath.Join(c.dir.Certs(), name)) }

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
	// HasData is true if the directory holds data, whose users trust its keys.
	HasData bool
}

// New points upstream's unset flags at files in the data directory. Call Ensure to make them.
func New(u *controlplaneoptions.Options, o Options) *Files {
	hostname, _ := os.Hostname() // The other names are enough.
	c := &Files{
		dir: o.Dir, shared: pki.Shared(cmp.Or(o.PKIDir, o.Dir.PKI())), demo: o.Demo, mustExist: o.HasData,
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
	c.serving = c.leaf("serving")
	if dir := u.SecureServing.ServerCert.CertDirectory; dir != "" && serving.CertFile == "" && serving.KeyFile == "" {
		// As kube-apiserver does, it serves a certificate that somebody else has put there.
		if pair := pki.Pair(filepath.Join(dir, u.SecureServing.ServerCert.PairName)); pair.IsForeign() {
			serving.CertFile, serving.KeyFile = pair.Cert(), pair.Key()
		} else {
			c.serving = pair
		}
	}
	if u.Authentication.ClientCert.ClientCA == "" {
		u.Authentication.ClientCert.ClientCA = c.shared.CA().Cert()
		c.issuing = append(c.issuing, c.shared.CA().Key())
		c.ServerCA = cmp.Or(serving.CertFile, c.shared.CA().Cert())
	}
	if serving.CertFile == "" && serving.KeyFile == "" {
		serving.CertFile, serving.KeyFile = c.serving.Cert(), c.serving.Key()
	}

	proxy := u.Authentication.RequestHeader
	if u.ProxyClientCertFile == "" {
		c.publishOwnProxyCA = proxy.ClientCAFile != ""
		if proxy.ClientCAFile == "" {
			proxy.ClientCAFile, proxy.AllowedNames = c.shared.FrontProxyCA().Cert(), append(proxy.AllowedNames, frontProxyUser)
		}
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
	if u.ServiceAccountSigningKeyFile == c.shared.ServiceAccountKey() {
		c.issuing = append(c.issuing, c.shared.ServiceAccountKey())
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
	for _, key := range c.issuing {
		if _, err := os.Stat(key); err != nil && c.mustExist {
			return fmt.Errorf("the key %s is missing, and clients hold certificates or tokens that it signed: check --pki-dir, or put it back from a backup; "+
				"to make a new key and lock those clients out, remove its certificate, if any, and run `apiserver init-pki %s`", key, c.shared)
		}
	}
	ca, frontProxyCA, err := c.shared.Ensure(now)
	if err != nil {
		return err
	}
	c.mustExist = true
	err = errors.Join(
		ca.EnsureServing(c.serving, c.hosts, now),
		frontProxyCA.EnsureClient(c.leaf(frontProxyUser), frontProxyUser, nil, now))
	if err != nil || c.ServerCA == "" {
		return err
	}
	err = c.ensureKubeconfig(ca, "admin", user.DefaultInfo{Name: pki.AdminUser, Groups: []string{user.SystemPrivilegedGroup}}, scope.ForPlatform(), now)
	if c.demo {
		err = errors.Join(err, c.ensureKubeconfig(ca, DemoName, user.DefaultInfo{Name: DemoName}, scope.ForProject(DemoName), now))
	}
	return err
}

// Publish adds the server's own front-proxy CA to what backends are told to trust, if they need it. The server itself trusts no more for that.
func (c *Files) Publish(info *clusterauthenticationtrust.ClusterAuthenticationInfo) error {
	if !c.publishOwnProxyCA {
		return nil
	}
	own, err := dynamiccertificates.NewDynamicCAContentFromFile("own-front-proxy", c.shared.FrontProxyCA().Cert())
	if err != nil {
		return err
	}
	info.RequestHeaderCA = dynamiccertificates.NewUnionCAContentProvider(info.RequestHeaderCA, own)
	// An empty list allows any name.
	if names := info.RequestHeaderAllowedNames.Value(); len(names) > 0 {
		info.RequestHeaderAllowedNames = headerrequest.StaticStringSlice(including(slices.Clone(names), frontProxyUser))
	}
	return nil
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
