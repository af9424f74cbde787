package integration_test

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// startTwoReplicas gives them one set of keys.
func startTwoReplicas(t *testing.T, flags ...string) (one, two *harness.Server) {
	keys := t.TempDir()
	require.Zero(t, apiserver(t, "init-pki", keys).Code)
	flags = append(flags, "--pki-dir", keys)
	return harness.Start(t, flags...), harness.Start(t, flags...)
}

func TestReplicas(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	one, two := startTwoReplicas(t, harness.FilterOn, etcd.Flag())

	acme := one.Organization("acme", "alice")
	for i := range 20 {
		name := fmt.Sprint("p", i)
		acme.Project(name)
		two.As("alice").InProject(name).Create(configMaps, named("first"))
	}
	token := accountToken(acme.InProject("p0"), "robot", "cluster-admin")
	two.As(token).InProject("p0").AwaitCode(http.StatusOK, configMaps)

	for _, path := range []string{"/api", "/apis", "/api/v1", "/openapi/v2", "/openapi/v3", "/openapi/v3/api/v1"} {
		for _, accept := range []string{discovery.AcceptV2 + ",*/*", discovery.AcceptV1} {
			first, second := one.As(token).InProject("p0").With("Accept", accept).Get(path), two.As(token).InProject("p0").With("Accept", accept).Get(path)
			assert.Equal(t, first.Header.Get("ETag"), second.Header.Get("ETag"), path)
			assert.Equal(t, sha256.Sum256([]byte(first.Body)), sha256.Sum256([]byte(second.Body)), path)
		}
	}

	stranger := harness.Run(t, harness.New(t, etcd.Flag()).Command())
	assert.Equal(t, 1, stranger.Code)
	for _, text := range []string{"service-account key", "client CA", "front-proxy CA", "--pki-dir"} {
		assert.Contains(t, stranger.Stderr, text)
	}

	assert.InDelta(t, 1, one.Admin.Metric("tenantplane_controller_leader"), 0)
	assert.Zero(t, two.Admin.Metric("tenantplane_controller_leader"))
	require.Zero(t, one.Stop())
	two.Organization("later", "bob").Project("later").Get(configMaps)
}
