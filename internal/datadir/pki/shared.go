package pki

import (
	"path/filepath"
	"time"
)

// Shared is the directory of keys that every replica must have.
type Shared string

// CA signs the serving certificate and users' client certificates.
func (s Shared) CA() Pair { return Pair(filepath.Join(string(s), "ca")) }

// FrontProxyCA signs the certificate that backends know the server by. It is apart from
// CA, since whoever holds one of its certificates can claim to be anyone.
func (s Shared) FrontProxyCA() Pair { return Pair(filepath.Join(string(s), "front-proxy-ca")) }

// ServiceAccountKey signs tokens.
func (s Shared) ServiceAccountKey() string { return filepath.Join(string(s), "service-account.key") }

// Files lists everything in the directory.
func (s Shared) Files() []string {
	return []string{s.CA().Cert(), s.CA().Key(), s.FrontProxyCA().Cert(), s.FrontProxyCA().Key(), s.ServiceAccountKey()}
}

// Ensure makes whatever is missing, and renews whatever is due.
func (s Shared) Ensure(now time.Time) (ca, frontProxyCA Authority, err error) {
	ca, err = EnsureAuthority(s.CA(), "tenantplane-ca", now)
	if err != nil {
		return ca, frontProxyCA, err
	}
	frontProxyCA, err = EnsureAuthority(s.FrontProxyCA(), "tenantplane-front-proxy-ca", now)
	if err != nil {
		return ca, frontProxyCA, err
	}
	_, err = EnsureKey(s.ServiceAccountKey())
	return ca, frontProxyCA, err
}
