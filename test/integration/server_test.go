package integration_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// Not parallel: upstream gives a shutdown two seconds, and logs an error on a machine too busy for that.
func TestFirstStart(t *testing.T) {
	s := harness.Start(t, "--demo")

	for _, text := range []string{s.Admin.Config.Host, s.Kubeconfig(), "Discovery filter:  off", "Try:"} {
		assert.Contains(t, s.Logs(), text)
	}
	info, err := os.Stat(s.Dir)
	require.NoError(t, err)
	assert.Equal(t, os.FileMode(0o700), info.Mode().Perm())

	demo := harness.FromKubeconfig(t, filepath.Join(s.Dir, "demo.kubeconfig"))
	demo.Create(configMaps, named("kept"))
	assert.Regexp(t, `^v1\.\d+\.\d+\+tenantplane$`, demo.Get("/version").Field("gitVersion"))
	assert.Empty(t, version.MustParseSemantic(demo.Get("/version").Field("gitVersion")).PreRelease())

	second := harness.Run(t, s.Command("--secure-port", strconv.Itoa(harness.FreePort(t))))
	assert.Equal(t, 1, second.Code)
	assert.Contains(t, second.Stderr, "in use by another process")

	// As a load balancer's check would.
	silent, err := net.Dial("tcp", strings.TrimPrefix(s.Admin.Config.Host, "https://"))
	require.NoError(t, err)
	defer silent.Close()
	watch := demo.Watch(configMaps)
	assert.Zero(t, s.Stop())
	assert.Equal(t, []string{"ADDED kept"}, watch.Rest())
	assert.Empty(t, s.Errors())

	s.Start()
	demo.Get(configMaps + "/kept") // With the credentials from before the restart.
}

func TestListensOnlyOnItsOwnLoopbackPort(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	proc := filepath.Join("/proc", strconv.Itoa(s.PID()))
	descriptors, err := filepath.Glob(proc + "/fd/*")
	if err != nil || len(descriptors) == 0 {
		t.Skip("this needs Linux's /proc")
	}
	own := sets.New[string]()
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(descriptor)
		own.Insert(target)
	}
	var listening []string
	for _, table := range []string{"/net/tcp", "/net/tcp6"} {
		sockets, _ := os.ReadFile(proc + table)
		for line := range strings.Lines(string(sockets)) {
			if f := strings.Fields(line); f[3] == "0A" && own.Has("socket:["+f[9]+"]") {
				listening = append(listening, f[1])
			}
		}
	}
	assert.Equal(t, []string{fmt.Sprintf("0100007F:%04X", s.Port)}, listening)
}

func TestBadFlagsAreAllReported(t *testing.T) {
	t.Parallel()
	bad := harness.WriteFile(t, "bad.yaml", strings.Replace(hideLeases, "Platform", "Platforms", 1))
	s := harness.New(t, "--discovery-policy", bad, "--peer-ca-file=x", "--max-objects-per-kind=0", "--feature-gates=DiscoveryContextEnforcement=true")
	result := harness.Run(t, s.Command())

	assert.Equal(t, 1, result.Code)
	for _, text := range []string{bad + ":4: spec.rules[0].contexts[0]", `"Platforms"`, `"Organization"`, "--peer-ca-file", "--max-objects-per-kind", "needs the DiscoveryContextFilter"} {
		assert.Contains(t, result.Stderr, text)
	}
	assert.NoDirExists(t, s.Dir)
}

func TestNamesAndPrefixes(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	s.Organization("acme", "alice").Project("a").Create(configMaps, named("x"))
	bob, anonymous := s.As("bob"), s.As("")

	s.Admin.Get("/projects/a/control-plane" + configMaps + "/x")
	for path, code := range map[string]int{
		"/projects/A_/control-plane/api":                         http.StatusBadRequest,
		"/projects/a%2Fb/control-plane/api":                      http.StatusBadRequest,
		"/projects/_platform/control-plane" + configMaps:         http.StatusBadRequest,
		"/projects/a/control-plane/api/v1/../../metrics":         http.StatusBadRequest,
		"/projects/nope/control-plane/api":                       http.StatusNotFound,
		"/projects/nope/control-plane" + configMaps:              http.StatusNotFound,
		scope.ForOrganization("nope").Prefix() + "/apis":         http.StatusNotFound,
		"/projects/a/control-plane/projects/a/control-plane/api": http.StatusNotFound,
	} {
		assert.Equal(t, "Status", s.Admin.Want(code, http.MethodGet, path, "").Field("kind"), path)
		if code != http.StatusNotFound { // A stranger is not told what is missing.
			assert.Equal(t, "Status", bob.Want(code, http.MethodGet, path, "").Field("kind"), path)
		}
	}
	s.Admin.InProject("nope").Want(http.StatusNotFound, http.MethodPost, namespaces, named("n"))
	assert.Equal(t, []string{"default"}, s.Admin.In(scope.ForAllProjects()).Get(namespaces).Names())

	for _, in := range []scope.Scope{scope.ForPlatform(), scope.ForProject("a"), scope.ForProject("nope"), scope.ForOrganization("acme"), scope.ForUser("x")} {
		for path, code := range map[string]int{"/version": 200, "/readyz": 200, "/livez": 200, "/apis": 403, "/metrics": 403, configMaps: 403} {
			anonymous.In(in).Want(code, http.MethodGet, path, "")
		}
	}
}

func TestAuditNamesTheScope(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "audit.log")
	policy := harness.WriteFile(t, "audit.yaml", auditEverything)
	s := harness.Start(t, harness.FilterOn, "--audit-log-path", log, "--audit-policy-file", policy)
	project := s.Organization("acme", "alice").Project("a")
	s.CRD("example.com", "Widget", "Cluster", "Platform")

	forged := s.Admin.With("Impersonate-User", "alice", "Impersonate-Extra-Tenantplane.io%2forganization", "forged")
	assert.Equal(t, "[acme]", forged.InProject("a").Create(whoAmI, "{}").Field("status", "userInfo", "extra", scope.OrganizationExtra))
	assert.NotContains(t, forged.Create(whoAmI, "{}").Body, "forged")

	inProject := []string{`"platform.miloapis.com/scope.type":"Project"`, `"platform.miloapis.com/scope.name":"a"`, `"tenantplane.io/organization":"acme"`}
	for _, test := range []struct {
		response harness.Response
		code     int
		want     []string
	}{
		{project.Do(http.MethodGet, configMaps, ""), 200, inProject},
		{s.As("bob").InProject("a").Do(http.MethodGet, configMaps, ""), 403, inProject},
		{s.As("wrong").InProject("a").Do(http.MethodGet, configMaps, ""), 401, inProject},
		{s.Admin.Do(http.MethodGet, configMaps, ""), 200, []string{`"platform.miloapis.com/scope.type":"global"`}},
		{project.Do(http.MethodGet, "/apis/example.com/v1/widgets", ""), 200, []string{`"discovery.miloapis.com/hidden":"true"`}},
	} {
		require.Equal(t, test.code, test.response.Code)
		harness.Eventually(t, func(t *assert.CollectT) {
			records, err := os.ReadFile(log)
			require.NoError(t, err)
			record := regexp.MustCompile(".*" + test.response.Header.Get("Audit-Id") + ".*").Find(records)
			for _, text := range test.want {
				assert.Contains(t, string(record), text)
			}
		})
	}
}

func TestOfflineCatalogMatchesTheServer(t *testing.T) {
	t.Parallel()
	var listed, served []string
	for _, r := range catalog.BuiltIn() {
		listed = append(listed, r.String())
	}
	for _, r := range discover(t, harness.Start(t).Admin) {
		if !strings.Contains(r.Resource, "/") {
			served = append(served, r.String())
		}
	}
	assert.ElementsMatch(t, served, listed)
}

func TestTheAuditLogShowsWhenAWatchEnds(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "audit.log")
	policy := harness.WriteFile(t, "audit.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Metadata, users: [alice], verbs: [watch]}]")
	project := harness.Start(t, "--audit-log-path", log, "--audit-policy-file", policy).Organization("acme", "alice").Project("a")
	stages := func() []string { return regexp.MustCompile(`"stage":"\w+"`).FindAllString(readFile(t, log), -1) }

	watch := project.Watch(configMaps)
	project.Create(configMaps, named("x"))
	watch.Next()
	assert.Equal(t, []string{`"stage":"RequestReceived"`, `"stage":"ResponseStarted"`}, stages())
	watch.Stop()
	harness.Until(t, "the watch's end", func() bool { return len(stages()) == 3 })
}
