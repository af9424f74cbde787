package pki_test

import (
	"crypto/x509"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	certutil "k8s.io/client-go/util/cert"

	"github.com/tenantplane/tenantplane/internal/datadir/pki"
)

func TestCertificatesAreKeptAndThenRenewed(t *testing.T) {
	const day = 24 * time.Hour
	shared, start := pki.Shared(t.TempDir()), time.Now()
	serving := pki.Pair(filepath.Join(t.TempDir(), "serving"))
	at := func(age time.Duration, hosts ...string) (authority, leaf *x509.Certificate) {
		ca, _, err := shared.Ensure(start.Add(age))
		require.NoError(t, err)
		require.NoError(t, ca.EnsureServing(serving, hosts, start.Add(age)))
		authorities, err := certutil.CertsFromFile(shared.CA().Cert())
		require.NoError(t, err)
		leaves, err := certutil.CertsFromFile(serving.Cert())
		require.NoError(t, err)
		return authorities[0], leaves[0]
	}
	firstCA, first := at(0, "localhost")

	_, kept := at(200*day, "localhost")
	assert.Equal(t, first.Raw, kept.Raw)

	sameCA, renewed := at(300*day, "localhost")
	assert.Equal(t, firstCA.Raw, sameCA.Raw)
	assert.WithinDuration(t, start.Add(665*day), renewed.NotAfter, time.Minute)

	_, widened := at(300*day, "localhost", "192.0.2.1")
	require.NoError(t, widened.VerifyHostname("192.0.2.1"))

	renewedCA, late := at(8*365*day, "localhost")
	assert.Greater(t, renewedCA.NotAfter, firstCA.NotAfter)
	oldRoots := x509.NewCertPool()
	oldRoots.AddCert(firstCA)
	_, err := late.Verify(x509.VerifyOptions{Roots: oldRoots, CurrentTime: start.Add(8 * 365 * day)})
	assert.NoError(t, err, "a client with the old CA certificate still trusts the server")
}

func TestACertificateFromTheFutureIsReplaced(t *testing.T) {
	shared, now := pki.Shared(t.TempDir()), time.Now()
	serving := pki.Pair(filepath.Join(t.TempDir(), "serving"))
	other := pki.Shared(t.TempDir())
	_, _, err := other.Ensure(now)
	require.NoError(t, err)
	for _, clock := range []time.Time{now.AddDate(0, 1, 0), now} {
		ca, _, err := shared.Ensure(clock)
		require.NoError(t, err)
		require.NoError(t, ca.EnsureServing(serving, []string{"localhost"}, clock))
		if clock != now {
			own, ownErr := os.ReadFile(shared.CA().Cert())
			added, addedErr := os.ReadFile(other.CA().Cert())
			require.NoError(t, errors.Join(ownErr, addedErr, os.WriteFile(shared.CA().Cert(), append(own, added...), 0o600)))
		}
	}
	roots, err := certutil.NewPool(shared.CA().Cert())
	require.NoError(t, err)
	leaves, err := certutil.CertsFromFile(serving.Cert())
	require.NoError(t, err)
	_, err = leaves[0].Verify(x509.VerifyOptions{Roots: roots, CurrentTime: now})
	require.NoError(t, err)
	bundle, err := certutil.CertsFromFile(shared.CA().Cert())
	require.NoError(t, err)
	assert.Len(t, bundle, 2, "the operator's second CA is kept")
}
