// Package pki makes a server's keys and certificates, and renews them before they expire.
//
// A renewal keeps the key. So only one file changes, and whatever the old certificate of
// an authority verified, the new one does too.
package pki

import (
	"crypto"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"

	"github.com/tenantplane/tenantplane/internal/datadir"
)

const (
	authorityLifetime = 10 * 365 * 24 * time.Hour
	leafLifetime      = 365 * 24 * time.Hour
	// backdate lets a client whose clock is behind accept a new certificate.
	backdate = time.Hour

	servingName = "tenantplane"
)

// Pair is the path of a certificate and its key, without the extension.
type Pair string

// Cert is the certificate's path.
func (p Pair) Cert() string { return string(p) + ".crt" }

// Key is the private key's path.
func (p Pair) Key() string { return string(p) + ".key" }

// IsForeign reports whether there is a certificate that is not one of those that EnsureServing makes.
func (p Pair) IsForeign() bool {
	cert, err := readCert(p)
	return err != nil || cert != nil && cert.Subject.CommonName != servingName
}

// Authority signs certificates.
type Authority struct {
	cert *x509.Certificate
	key  crypto.Signer
}

// EnsureKey reads a private key, or makes one if the file does not exist.
func EnsureKey(path string) (crypto.Signer, error) {
	encoded, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		encoded, err = keyutil.MakeEllipticPrivateKeyPEM()
		if err == nil {
			err = datadir.WriteFile(path, encoded)
		}
	}
	if err != nil {
		return nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(encoded)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return key.(crypto.Signer), nil
}

// EnsureAuthority reads, makes or renews a self-signed authority.
func EnsureAuthority(pair Pair, name string, now time.Time) (Authority, error) {
	existing, err := readCert(pair)
	if err != nil {
		return Authority{}, err
	}
	if _, err := os.Stat(pair.Key()); existing != nil && err != nil {
		return Authority{}, fmt.Errorf("%s needs its key: %w: put the key back or, to make a new authority, remove the certificate too", pair.Cert(), err)
	}
	key, err := EnsureKey(pair.Key())
	if err != nil {
		return Authority{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	if existing != nil {
		if !belongsTo(existing, key) {
			return Authority{}, fmt.Errorf("%s is not the key of %s", pair.Key(), pair.Cert())
		}
		// One that an outside issuer signed is that issuer's to renew.
		if selfSigned := existing.CheckSignatureFrom(existing) == nil; !selfSigned || !isDue(existing, now) {
			return Authority{cert: existing, key: key}, nil
		}
		template.RawSubject, template.SubjectKeyId = existing.RawSubject, existing.SubjectKeyId
	}
	issued, err := Authority{cert: template, key: key}.issue(pair, template, key, now, authorityLifetime)
	if err != nil && existing != nil && now.Before(existing.NotAfter) {
		return Authority{cert: existing, key: key}, nil // A mounted Secret is read-only, and still good.
	}
	return Authority{cert: issued, key: key}, err
}

// EnsureServing keeps a certificate for host names and addresses.
func (a Authority) EnsureServing(pair Pair, hosts []string, now time.Time) error {
	template := &x509.Certificate{
		Subject:  pkix.Name{CommonName: servingName},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			template.IPAddresses = append(template.IPAddresses, ip)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return a.ensureLeaf(pair, template, hosts, now)
}

// EnsureClient keeps a certificate that authenticates a user.
func (a Authority) EnsureClient(pair Pair, user string, groups []string, now time.Time) error {
	return a.ensureLeaf(pair, clientTemplate(user, groups), nil, now)
}

// AdminUser is the holder of an administrator's certificate. The server takes this name from nobody outside system:masters.
const AdminUser = "system:tenantplane:admin"

// NewClient returns a new certificate and key, in PEM, that authenticate a user. It stores neither.
func (a Authority) NewClient(user string, groups []string, now time.Time, lifetime time.Duration) (certPEM, keyPEM []byte, err error) {
	keyPEM, err = keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return nil, nil, err
	}
	key, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, nil, err
	}
	_, certPEM, err = a.sign(clientTemplate(user, groups), key.(crypto.Signer), now, lifetime)
	return certPEM, keyPEM, err
}

func clientTemplate(user string, groups []string) *x509.Certificate {
	return &x509.Certificate{
		Subject:  pkix.Name{CommonName: user, Organization: groups},
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
}

func (a Authority) ensureLeaf(pair Pair, template *x509.Certificate, hosts []string, now time.Time) error {
	// A key or a certificate that cannot be read is simply made again.
	if _, err := keyutil.PrivateKeyFromFile(pair.Key()); err != nil {
		_ = os.Remove(pair.Key()) // There may be none.
	}
	key, err := EnsureKey(pair.Key())
	if err != nil {
		return err
	}
	existing, _ := readCert(pair)
	if existing != nil && !isDue(existing, now) && belongsTo(existing, key) && existing.CheckSignatureFrom(a.cert) == nil &&
		existing.Subject.CommonName == template.Subject.CommonName &&
		!slices.ContainsFunc(hosts, func(host string) bool { return existing.VerifyHostname(host) != nil }) {
		return nil
	}
	_, err = a.issue(pair, template, key, now, leafLifetime)
	return err
}

func (a Authority) issue(pair Pair, template *x509.Certificate, key crypto.Signer, now time.Time, lifetime time.Duration) (*x509.Certificate, error) {
	issued, encoded, err := a.sign(template, key, now, lifetime)
	if err != nil {
		return nil, err
	}
	// An operator may have added others after the first, such as a second CA to trust.
	if existing, err := os.ReadFile(pair.Cert()); err == nil {
		if first, added := pem.Decode(existing); first != nil {
			encoded = append(encoded, added...)
		}
	}
	return issued, datadir.WriteFile(pair.Cert(), encoded)
}

func (a Authority) sign(template *x509.Certificate, key crypto.Signer, now time.Time, lifetime time.Duration) (*x509.Certificate, []byte, error) {
	template.NotBefore, template.NotAfter = now.Add(-backdate), now.Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, nil, err
	}
	issued, err := x509.ParseCertificate(der)
	if err != nil {
		return nil, nil, err
	}
	encoded, err := certutil.EncodeCertificates(issued)
	return issued, encoded, err
}

// readCert returns nil if there is no certificate yet.
func readCert(pair Pair) (*x509.Certificate, error) {
	certs, err := certutil.CertsFromFile(pair.Cert())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return certs[0], nil
}

// isDue is true once two thirds of a certificate's life have passed, and also before it begins, as after a start with a wrong clock.
func isDue(cert *x509.Certificate, now time.Time) bool {
	return now.Before(cert.NotBefore) || cert.NotAfter.Sub(now) < cert.NotAfter.Sub(cert.NotBefore)/3
}

func belongsTo(cert *x509.Certificate, key crypto.Signer) bool {
	public, ok := key.Public().(interface{ Equal(crypto.PublicKey) bool })
	return ok && public.Equal(cert.PublicKey)
}
