package integration_test

import (
	"fmt"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestNoTenantCanFillEtcd(t *testing.T) {
	t.Parallel()
	const quota, large = 96 << 20, 300_000
	etcd, keys := harness.StartEtcd(t, 1, fmt.Sprint("--quota-backend-bytes=", quota)), t.TempDir()
	s := harness.Start(t, etcd.Flag(), "--pki-dir", keys)
	a, b := twoStrangers(s)
	rewrite := func(c *harness.Client, version int) harness.Response {
		return c.Do(http.MethodPut, configMaps+"/o0", holding("o0", large+version))
	}
	storeLarge(a, configMaps, 1, large)
	last := harness.Response{}
	for i := 0; i < 20 && last.Code != http.StatusTooManyRequests; i++ {
		last = rewrite(a, i)
	}
	assert.Contains(t, last.Body, fmt.Sprintf("its limit of %d bytes written each second", quota/4096))

	// Even with no limit on its rate, only the heaviest writer is refused.
	require.Zero(t, s.Stop())
	s.Start("--max-write-bytes-per-second=0")
	for i := 0; i < 3*quota/large/2; i++ {
		if response := rewrite(a, i); response.Code != http.StatusOK {
			require.Equal(t, http.StatusTooManyRequests, response.Code, response.Body)
			b.Create(configMaps, holding(fmt.Sprint("neighbour", i), 5000))
		}
	}
	harness.Until(t, "an early compaction", func() bool { return rewrite(a, 0).Code == http.StatusOK })

	for i := 0; last.Code != http.StatusInsufficientStorage; i++ {
		require.Less(t, i, 2*quota/large, "it was never refused")
		last = a.Do(http.MethodPost, configMaps, holding(fmt.Sprint("stored", i), large))
	}
	assert.Contains(t, last.Body, "full for Organization acme")
	b.Create(configMaps, holding("still", large))
	s.Admin.Create(suspensions, suspension("abuse", "a", "Abuse"))
	s.Admin.Patch(harness.Organizations+"/acme", "metadata: {annotations: {tenantplane.io/max-total-bytes: 1Mi}}")
	s.Admin.Delete(harness.Projects + "/a")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/a")
	alarms, err := etcd.Client.AlarmList(t.Context())
	require.NoError(t, err)
	assert.Empty(t, alarms.Alarms)
}

func TestIdleConnectionsCannotUseUpTheServersFiles(t *testing.T) {
	t.Parallel()
	const files = 256
	s := harness.New(t)
	server := s.Command()
	limited := exec.Command("sh", append([]string{"-c", fmt.Sprintf(`ulimit -n %d && exec "$@"`, files), "sh"}, server.Args...)...)
	limited.Env = server.Env
	s.Process = harness.Spawn(t, limited)
	s.AwaitReady()
	a := s.Organization("acme", "alice").Project("a")
	watch := a.OnOwnConnection().Watch(configMaps)

	for range 2 * files {
		idle, err := net.Dial("tcp", fmt.Sprint("127.0.0.1:", s.Port))
		require.NoError(t, err)
		t.Cleanup(func() { _ = idle.Close() })
	}
	for range files {
		s.As("bob").OnOwnConnection().Get("/apis")
	}
	a.OnOwnConnection().Create(configMaps, named("x"))
	assert.Equal(t, "ADDED x", watch.Next().String())
	assert.NotContains(t, s.Logs(), "too many open files")
	assert.Positive(t, s.Admin.Metric("tenantplane_connections_closed_total"))
}

func TestAStrangersTextIsBoundedBeforeItIsParsedOrLogged(t *testing.T) {
	t.Parallel()
	issuer := harness.StartIssuer(t)
	s := harness.Start(t, issuer.Flags()...)
	stranger, before := s.As(""), len(s.Logs())
	selector := func(bytes int) string { return configMaps + "?labelSelector=" + strings.Repeat("a,", bytes/2) + "(" }
	stranger.Want(http.StatusRequestURITooLong, http.MethodGet, selector(900_000), "")
	stranger.With("X-Padding", strings.Repeat("x", 900_000)).Want(http.StatusRequestHeaderFieldsTooLarge, http.MethodGet, configMaps, "")
	for range 50 {
		stranger.Want(http.StatusForbidden, http.MethodGet, selector(60_000), "")
	}
	assert.Less(t, len(s.Logs())-before, 50*60_000/3)

	var groups []string
	for i := range 2000 {
		groups = append(groups, fmt.Sprintf("%036d", i))
	}
	s.As(issuer.Token("many@example.com", time.Hour, groups...)).AwaitCode(http.StatusOK, "/apis")
}

func TestADryRunMeetsTheLimitsOfTheRealWrite(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn, "--max-objects-per-kind=2", "--max-project-bytes=100Ki", "--max-bindings-per-organization=2")
	a := s.Organization("acme", "alice").Project("a")
	optedIn(s, a)
	defineGizmos(a, "")
	acme, grants := a.In(scope.ForOrganization("acme")), rbac+"/namespaces/organization-acme/rolebindings"
	agree := func(code int, c *harness.Client, method, path, body string) {
		t.Helper()
		c.Want(code, method, path+"?dryRun=All", body)
		c.Want(code, method, path, body)
	}
	for i, code := range []int{http.StatusCreated, http.StatusCreated, http.StatusForbidden} {
		agree(code, a, http.MethodPost, configMaps, named(fmt.Sprint("o", i)))
		agree(code, a, http.MethodPost, gizmos, gizmo(fmt.Sprint("name: o", i), ""))
	}
	agree(http.StatusCreated, acme, http.MethodPost, grants, binding("view", "User", "bob"))
	agree(http.StatusForbidden, acme, http.MethodPost, grants, binding("view", "User", "carol"))
	agree(http.StatusOK, a, http.MethodPut, configMaps+"/o0", holding("o0", 90_000))
	agree(http.StatusOK, a, http.MethodPut, configMaps+"/o0", holding("o0", 91_000))
	agree(http.StatusForbidden, a, http.MethodPut, configMaps+"/o1", holding("o1", 20_000))
}

func TestDryRunsAndDeletedOrganizationsUseUpNoPatterns(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn)
	// Each of these counts as about 1,500 rules, of the 5,000 that an organization may add.
	costly := func(number int) string {
		return gizmoManifest(fmt.Sprintf("text: {type: string, pattern: 'n%d%s'}", number, strings.Repeat("a{1000}", 75)))
	}
	for life := range 2 {
		a := s.Organization("acme", "alice").Project("a")
		optedIn(s, a)
		for i := range 5 {
			a.Create(harness.CRDs+"?dryRun=All", costly(100*life+10+i))
		}
		for i := range 3 {
			a.Create(harness.CRDs, costly(100*life+i))
			a.Delete(gizmoCRD)
			a.AwaitCode(http.StatusNotFound, gizmoCRD)
		}
		assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPost, harness.CRDs, costly(100*life+3)).Body, "new patterns")
		s.Admin.Delete(harness.Organizations + "/acme")
		s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/acme")
	}
}
