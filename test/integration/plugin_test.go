package integration_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// plugin runs kubectl-project with one kubeconfig.
type plugin struct {
	t          *testing.T
	kubeconfig string
}

func (p plugin) command(line string) *exec.Cmd {
	command := exec.Command(harness.Binary(p.t, "cmd/kubectl-project"), strings.Fields(line)...)
	command.Env = append(os.Environ(), "KUBECONFIG="+p.kubeconfig)
	return command
}

func (p plugin) run(line string) string {
	p.t.Helper()
	result := harness.Run(p.t, p.command(line))
	require.Zero(p.t, result.Code, "%s: %s%s", line, result.Stderr, result.Stdout)
	return result.Stdout
}

func (p plugin) fails(line string) string {
	p.t.Helper()
	result := harness.Run(p.t, p.command(line))
	require.Equal(p.t, 1, result.Code, "%s: %s", line, result.Stdout)
	return result.Stderr
}

func TestPluginCreatesEntersAndDeletes(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	acme := s.Organization("acme", "alice")
	p := plugin{t: t, kubeconfig: s.As("alice").Kubeconfig()}

	assert.Contains(t, p.fails("create web"), "--organization")
	assert.Empty(t, p.run("list"))
	assert.Contains(t, p.run("create web --organization acme -o yaml"), "type: Ready")
	assert.Regexp(t, `NAME +ORGANIZATION +STATUS +AGE +PLAN\nweb +acme +Ready`, p.run("list --organization acme"))

	assert.Contains(t, p.fails("use -"), "nowhere")
	assert.Contains(t, p.fails("use nope"), "not found")
	for _, step := range [][2]string{
		{"--organization acme", "organization/acme"}, {"web", "project/web"}, {"-", "organization/acme"}, {"-", "project/web"},
		{"--platform", "platform"}, {"-", "project/web"},
	} {
		p.run("use " + step[0])
		assert.Equal(t, step[1]+"\n", p.run("current -o name"))
	}
	web := harness.FromKubeconfig(t, p.kubeconfig)
	web.Create(configMaps, held("blocker"))
	acme.InProject("web").Get(configMaps + "/blocker")

	p.run("use --organization acme")
	assert.Contains(t, p.run("create db"), "db created")
	assert.Equal(t, "project.resourcemanager.miloapis.com/db\nproject.resourcemanager.miloapis.com/web\n", p.run("list -o name"))
	assert.Equal(t, "db web", p.run("list -o jsonpath={.items[*].metadata.name}"))
	completer := p.command("use w")
	completer.Args[0] = filepath.Join("/anywhere", "kubectl_complete-project")
	assert.Equal(t, "web\n:4\n", harness.Run(t, completer).Stdout)

	deleting := harness.Spawn(t, p.command("delete web"))
	harness.Until(t, "the blocker to be shown", func() bool { return strings.Contains(deleting.Logs(), "default/blocker (finalizers: "+hold) })
	web.Patch(configMaps+"/blocker", release)
	harness.Until(t, "the command to end", deleting.Exited)
	assert.Contains(t, deleting.Logs(), "Project web is deleted.")
}

func TestPluginGrantsAccess(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	web := s.Organization("acme", "alice").Project("web")
	p, bob, carol := plugin{t: t, kubeconfig: s.As("alice").Kubeconfig()}, s.As("bob").InProject("web"), s.As("carol").InProject("web")
	require.NotContains(t, web.Get("/apis").Body, "rbac")

	assert.Contains(t, p.fails("grant edit user bob"), "not in a project")
	p.run("use web")
	for c, grant := range map[*harness.Client]string{bob: "edit user bob", carol: "view group auditors --organization acme"} {
		p.run("grant " + grant)
		p.run("grant " + grant)
		c.AwaitCode(http.StatusOK, configMaps)
		p.run("revoke " + grant)
		c.AwaitCode(http.StatusForbidden, configMaps)
		assert.Contains(t, p.fails("revoke "+grant), "there is no grant")
	}
	web.Create(roleBindings, "{metadata: {name: both}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: bob}, {kind: User, name: carol}]}")
	bob.AwaitCode(http.StatusOK, configMaps)
	p.run("revoke view user bob -n default")
	bob.AwaitCode(http.StatusForbidden, configMaps)
	carol.Get(configMaps)
	assert.Contains(t, p.fails("grant veiw user bob"), "there is no such role")

	printed := p.run("kubeconfig operator --role edit")
	assert.NotContains(t, printed, "alice")
	operator := harness.FromKubeconfig(t, harness.WriteFile(t, "operator", printed))
	operator.AwaitCode(http.StatusOK, leases)
	assert.Equal(t, "system:serviceaccount:web/default:operator", operator.Create(whoAmI, "{}").Field("status", "userInfo", "username"))
}

func TestPluginKeepsWhatItDoesNotOwn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web := acme.Project("web")
	acme.Project("db")
	web.Create(namespaces, named("app"))

	proxy := httptest.NewServer(tunnel(t, strings.TrimPrefix(s.Admin.Config.Host, "https://")))
	t.Cleanup(proxy.Close)
	p := plugin{t: t, kubeconfig: s.As("alice").Kubeconfig()}
	load := func(path string) (*clientcmdapi.Config, *clientcmdapi.Context) {
		config, err := clientcmd.LoadFromFile(path)
		require.NoError(t, err)
		return config, config.Contexts[config.CurrentContext]
	}
	config, context := load(p.kubeconfig)
	context.Namespace = "app"
	// Only the proxy leads to the server.
	cluster := config.Clusters[context.Cluster]
	cluster.Server, cluster.ProxyURL, cluster.TLSServerName = fmt.Sprint("https://127.0.0.1:", harness.FreePort(t)), proxy.URL, "localhost"
	require.NoError(t, clientcmd.WriteToFile(*config, p.kubeconfig))

	p.run("use web")
	printed := harness.WriteFile(t, "ci", p.run("kubeconfig ci --role view"))
	web.Get(namespaces + "/app/serviceaccounts/ci")
	harness.FromKubeconfig(t, printed).Get(configMaps)
	for _, path := range []string{p.kubeconfig, printed} {
		_, context = load(path)
		assert.Equal(t, "app", context.Namespace)
	}

	assert.Contains(t, harness.Run(t, p.command("use db")).Stderr, "no namespace app")
	p.run("use db -n other")
	_, context = load(p.kubeconfig)
	assert.Equal(t, "other", context.Namespace)
	assert.Contains(t, p.fails("members --token bob"), `User "bob" cannot`)
}

func TestPluginWarnsOfWhatCannotBeUsedAndDoesNotPoll(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	acme.Project("web").Create(configMaps, held("blocker"))
	alice, bob := plugin{t: t, kubeconfig: acme.Kubeconfig()}, plugin{t: t, kubeconfig: s.As("bob").Kubeconfig()}
	assert.Contains(t, bob.fails("use web"), "or you have no role in it")
	assert.Empty(t, harness.Run(t, plugin{t: t, kubeconfig: s.Admin.Kubeconfig()}.command("use web")).Stderr)

	asked := s.Admin.LateMetric("apiserver_request_total", `resource="projects"`, `verb="GET"`)
	before := asked()
	assert.Contains(t, alice.fails("delete web --timeout 5s"), "blocker")
	assert.Less(t, asked()-before, 10.0, "the server's own lookups of a project that is being deleted count too")
	assert.Contains(t, harness.Run(t, alice.command("use web")).Stderr, "is being deleted")
}
