package integration_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAReplicaThatIsBehindLetsNobodyIn(t *testing.T) {
	t.Parallel()
	etcd, keys, m := harness.StartEtcd(t, 1), t.TempDir(), newMockBackend(t, "stale")
	proxy := harness.StartEtcdProxy(t, etcd.Endpoints[0])
	ahead, behind := harness.Start(t, etcd.Flag(), "--pki-dir", keys, m.flag()), harness.Start(t, proxy.Flag(), "--pki-dir", keys, m.flag())
	for _, list := range []string{m.things(), m.root() + "/things"} {
		m.answers(list, http.StatusOK, `{"apiVersion":"stale.mock.dev/v1","kind":"ThingList","items":[]}`)
	}
	m.register(ahead, openToProjects)
	acme, other := ahead.Organization("acme", "alice"), ahead.Organization("other", "bob")
	acme.Project("web").Get(secrets)
	acme.Project("kept").Create(clusterRoleBindings, binding("view", "User", "carol"))
	alice, carol := behind.As("alice").InProject("web"), behind.As("carol").InProject("kept")
	carol.AwaitCode(http.StatusOK, configMaps)
	alice.AwaitCode(http.StatusOK, m.things())
	alices, carols := alice.Watch(secrets), carol.Watch(configMaps)

	proxy.HoldsWatches.Store(true)
	acme.Delete(harness.Projects + "/web")
	acme.AwaitCode(http.StatusNotFound, harness.Projects+"/web")
	ahead.FreeName("web")
	second := other.Project("web")
	second.Create(secrets, named("private"))
	for _, request := range [][3]string{
		{http.MethodGet, secrets + "/private"}, {http.MethodPost, configMaps, named("planted")}, {http.MethodGet, m.things()},
		{http.MethodPatch, secrets + "/private", "type: Opaque"}, {http.MethodDelete, secrets + "/private"}, {http.MethodGet, secrets},
	} {
		response := alice.Do(request[0], request[1], request[2])
		assert.GreaterOrEqual(t, response.Code, http.StatusNotFound, "%v: %s", request, response.Body)
	}
	assert.Empty(t, second.Get(configMaps).Names())
	second.Get(secrets + "/private")

	acme.InProject("kept").Delete(clusterRoleBindings + "/view-carol")
	behind.Admin.AwaitCode(http.StatusInternalServerError, "/readyz/current")
	carol.Want(http.StatusServiceUnavailable, http.MethodGet, configMaps+anyVersion, "")
	assert.Empty(t, append(alices.Rest(), carols.Rest()...))
	assert.Zero(t, behind.Admin.Metric("tenantplane_mirror_current"))

	proxy.HoldsWatches.Store(false)
	behind.Admin.AwaitCode(http.StatusOK, "/readyz")
	carol.Want(http.StatusForbidden, http.MethodGet, configMaps, "")
	behind.As("bob").InProject("web").AwaitCode(http.StatusOK, secrets+"/private")
}

func TestARestoreIsNoticedHoweverFarEtcdHasGoneSince(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, etcd.Flag())
	a := s.Organization("acme", "alice").Project("a")
	a.Create(configMaps, named("kept"))
	snapshot := etcd.Snapshot()
	a.Create(clusterRoleBindings, binding("edit", "User", "bob"))
	s.Admin.Create(clusterRoleBindings, binding("edit", "User", "carol"))
	lost := s.As("bob").InProject("a").Create(configMaps, named("lost")).Object().ResourceVersion
	s.As("carol").InProject("a").AwaitCode(http.StatusOK, configMaps)

	s.Signal(syscall.SIGSTOP)
	reached := etcd.Revision()
	etcd.Restore(snapshot)
	for etcd.Revision() <= reached {
		etcd.Put("elsewhere", "")
	}
	s.Signal(syscall.SIGCONT)
	a.AwaitWithout(configMaps+anyVersion, "lost")
	for _, revoked := range []string{"bob", "carol"} {
		s.As(revoked).InProject("a").AwaitCode(http.StatusForbidden, configMaps+anyVersion)
	}
	assert.Equal(t, http.StatusGone, a.Watch(resumeFrom(configMaps, lost)).Next().Code)

	// An etcd that comes back empty is not taken for one whose every tenant was deleted.
	etcd.Restore("")
	harness.Until(t, "a word about the loss", func() bool { return strings.Contains(s.Logs(), "has lost everything") })
	a.AwaitCode(http.StatusServiceUnavailable, configMaps)
	etcd.Restore(snapshot)
	a.AwaitBody(configMaps, "kept")
}

func TestAnEtcdWhoseWatchesLoseWritesIsRefused(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	old := harness.StartEtcdProxy(t, etcd.Endpoints[0])
	old.Version.Store(new("3.4.16"))
	assert.Contains(t, harness.New(t).Refuses(etcd.Flag()+","+old.Endpoint), old.Endpoint+` has version "3.4.16"`)

	old.Version.Store(new("3.5.13"))
	s := harness.Start(t, old.Flag())
	old.Version.Store(new("3.5.12"))
	harness.Until(t, "the server to stop", s.Exited)
	assert.Contains(t, s.Logs(), `has version "3.5.12"`)
}

func TestGoodCredentialsNeverGet401WhileTheServerStarts(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	a := s.Organization("acme", "alice").Project("a")
	callers := []*harness.Client{s.As(accountToken(a, "robot", "view")).InProject("a"), s.As(accountToken(s.Admin, "robot", "view")), a}
	s.Kill()
	s.Launch()
	var asking sync.WaitGroup
	for _, c := range callers {
		asking.Go(func() {
			for code := 0; code != http.StatusOK && !s.Exited(); time.Sleep(time.Millisecond) {
				code = c.Do(http.MethodGet, configMaps, "").Code
				if !assert.Contains(t, []int{0, http.StatusServiceUnavailable, http.StatusOK}, code) {
					return
				}
			}
		})
	}
	asking.Wait()
}

func TestATokenThatCannotBeCheckedGets503(t *testing.T) {
	t.Parallel()
	away := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	t.Cleanup(away.Close)
	webhook := harness.NewClient(t, &rest.Config{Host: away.URL}).Kubeconfig()
	s := harness.Start(t, "--authentication-token-webhook-config-file", webhook)
	s.As("known-only-to-the-webhook").Want(http.StatusServiceUnavailable, http.MethodGet, "/apis", "")
}
