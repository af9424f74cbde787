package credentials

import (
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	controlplaneoptions "k8s.io/kubernetes/pkg/controlplane/apiserver/options"

	"github.com/tenantplane/tenantplane/internal/datadir"
)

func newFiles(t *testing.T, hasData bool) *Files {
	loopback, upstream := net.IPv4(127, 0, 0, 1), controlplaneoptions.NewOptions()
	upstream.SecureServing.ServerCert.CertDirectory, upstream.GenericServerRunOptions.AdvertiseAddress = "", loopback
	return New(upstream, Options{Dir: datadir.Dir(t.TempDir()), LocalAddress: loopback, HasData: hasData})
}

func TestKeysThatClientsTrustAreNeverReplaced(t *testing.T) {
	require.ErrorContains(t, newFiles(t, true).Ensure(time.Now()), "is missing")

	files := newFiles(t, false)
	require.NoError(t, files.Ensure(time.Now()))
	require.NoError(t, os.Remove(files.shared.ServiceAccountKey()))
	assert.ErrorContains(t, files.Ensure(time.Now()), "service-account.key is missing")
}

func TestOnlyAnAddressThatTheServerWroteIsWrittenAgain(t *testing.T) {
	for server, isKept := range map[string]bool{"https://api.example.com": true, "https://10.0.0.1:1": false, "https://localhost:1": false, "": false} {
		assert.Equal(t, isKept, isNamedByOperator(server), server)
	}
}
