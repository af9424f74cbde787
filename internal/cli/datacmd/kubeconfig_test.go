package datacmd

import (
	"io/fs"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	"github.com/tenantplane/tenantplane/internal/datadir/pki"
)

func TestAMistypedDirectoryGetsNoNewAuthority(t *testing.T) {
	dir := t.TempDir()
	_, err := adminKubeconfig(pki.Shared(dir).CA(), "https://api.example.com", time.Now(), time.Hour)
	require.ErrorIs(t, err, fs.ErrNotExist)
	assert.NoFileExists(t, pki.Shared(dir).CA().Key())
}

func TestAnAdministratorsCertificateLastsAsLongAsWasAsked(t *testing.T) {
	shared, now := pki.Shared(t.TempDir()), time.Now()
	_, _, err := shared.Ensure(now)
	require.NoError(t, err)
	encoded, err := adminKubeconfig(shared.CA(), "https://api.example.com", now, time.Hour)
	require.NoError(t, err)
	config, err := clientcmd.RESTConfigFromKubeConfig(encoded)
	require.NoError(t, err)
	certs, err := certutil.ParseCertsPEM(config.CertData)
	require.NoError(t, err)
	assert.Equal(t, pki.AdminUser, certs[0].Subject.CommonName)
	assert.WithinDuration(t, now.Add(time.Hour), certs[0].NotAfter, time.Second)
}
