//go:build operators

package integration_test

import (
	"encoding/base64"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// These follow docs/tools.md. The project has a kind of the platform's, and the kubeconfig is that of a service account with edit.
const toolsPage = "docs/tools.md"

func deskForTools(t *testing.T, s *harness.Server, web *harness.Client) desk {
	defineWidgets(s)
	d := newDesk(t, map[string]string{"owner": web.Kubeconfig()})
	d.run("owner", blocksOf(t, toolsPage, "sh")[0])
	harness.FromKubeconfig(t, filepath.Join(d.dir, "web.kubeconfig")).AwaitCode(http.StatusOK, "/apis/example.com/v1/widgets")
	web.AwaitBody("/openapi/v2", "com.example.v1.Widget")
	return d
}

func TestRealToolOpenTofuConverges(t *testing.T) {
	t.Parallel()
	// conda-forge puts the provider beside the program, so nothing is downloaded.
	providers := filepath.Join(filepath.Dir(harness.Program(t, "tofu")), "..", "plugins")
	s := harness.Start(t, enforcementOn)
	web := s.Organization("acme", "alice").Project("web")
	d := deskForTools(t, s, web)
	configuration := blocksOf(t, toolsPage, "hcl")[0]
	d.save("main.tf", configuration)
	d.run("owner", "tofu init -plugin-dir "+providers)
	assert.Contains(t, d.run("owner", "tofu apply -auto-approve -no-color"), "4 added")
	d.run("owner", "tofu plan -detailed-exitcode")

	d.save("main.tf", strings.NewReplacer("size = 3", "size = 4", "blue", "red").Replace(configuration))
	assert.Contains(t, d.run("owner", "tofu apply -auto-approve -no-color"), "2 changed")
	d.run("owner", "tofu plan -detailed-exitcode")
	assert.Equal(t, "4", web.Get("/apis/example.com/v1/namespaces/default/widgets/first").Field("spec", "size"))
	assert.Contains(t, d.run("owner", "tofu destroy -auto-approve -no-color"), "4 destroyed")
}

func TestRealToolHelmInstallsTheAPIHalfOfCertManager(t *testing.T) {
	t.Parallel()
	harness.Program(t, "helm")
	_, source := buildCertManager(t)
	s := harness.Start(t, ownAPIsOn)
	web := s.Organization("acme", "alice").Project("web")
	optedIn(s, web)
	d := newDesk(t, map[string]string{"owner": web.Kubeconfig()})
	d.shells["owner"] = append(d.shells["owner"], "REPO="+harness.Root(), "CHART="+source+"/deploy/charts/cert-manager")
	assert.Contains(t, d.run("owner", blocksOf(t, toolsPage, "sh")[1]), "STATUS: deployed")

	createCertManager(web, "Issuer", "own", "selfSigned: {}")
	operator := harness.FromKubeconfig(t, filepath.Join(d.dir, "cert-manager.kubeconfig"))
	assert.Equal(t, []string{"own"}, operator.Get(certManagerAPI+"/issuers").Names())
	operator.Create("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", named("cert-manager-controller"))
	d.run("owner", `helm upgrade cert-manager "$CHART" --namespace cert-manager --reuse-values --no-hooks --post-renderer api-only`)
	web.Get(certManagerAPI + "/namespaces/default/issuers/own")
}

// Argo CD keeps its own objects in another project.
func TestRealToolArgoCDSyncsAProject(t *testing.T) {
	t.Parallel()
	program := harness.Program(t, "argocd")
	s := harness.Start(t, ownAPIsOn)
	acme := s.Organization("acme", "alice")
	web, home := acme.Project("web"), acme.Project("argo")
	optedIn(s, web, home)
	d := deskForTools(t, s, web)
	commit := func(size int) {
		d.run("owner", fmt.Sprintf(`git init -q repo && cd repo && echo '{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "first"}, "spec": {"size": %d}}' > widget.json
git add . && git -c user.name=test -c user.email=test@example.com commit -qm change`, size))
	}
	commit(3)

	const applications = "/apis/argoproj.io/v1alpha1/namespaces/default/applications"
	for _, kind := range []string{"Application", "AppProject"} {
		home.Create(harness.CRDs, fmt.Sprintf(`{metadata: {name: %ss.argoproj.io}, spec: {group: argoproj.io, scope: Namespaced, names: {kind: %s, plural: %[1]ss},
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, strings.ToLower(kind), kind))
	}
	recipe, account := blocksOf(t, toolsPage, "yaml"), harness.FromKubeconfig(t, filepath.Join(d.dir, "web.kubeconfig")).Config
	home.Create(configMaps, "metadata: {name: argocd-cm, labels: {app.kubernetes.io/part-of: argocd}}\n"+recipe[0]+"  cluster.inClusterEnabled: 'false'")
	home.Create(secrets, "{metadata: {name: argocd-secret, labels: {app.kubernetes.io/part-of: argocd}}, stringData: {server.secretkey: test}}")
	home.Create(secrets, strings.NewReplacer("SERVER", account.Host, "TOKEN", account.BearerToken, "CERTIFICATE", base64.StdEncoding.EncodeToString(account.CAData)).Replace(recipe[1]))
	home.Create("/apis/argoproj.io/v1alpha1/namespaces/default/appprojects",
		"{apiVersion: argoproj.io/v1alpha1, kind: AppProject, metadata: {name: default}, spec: {sourceRepos: ['*'], destinations: [{name: '*', namespace: '*'}]}}")
	home.Create(applications, fmt.Sprintf(`{apiVersion: argoproj.io/v1alpha1, kind: Application, metadata: {name: shop}, spec: {project: default,
  source: {repoURL: 'file://%s/repo', path: .}, destination: {name: web, namespace: default}, syncPolicy: {automated: {selfHeal: true}}}}`, d.dir))

	port := func() string { return strconv.Itoa(harness.FreePort(t)) }
	redis, repositories := port(), port()
	harness.Spawn(t, exec.Command(harness.Program(t, "redis-server"), "--bind", "127.0.0.1", "--port", redis, "--save", ""))
	start := func(part string, flags ...string) *harness.Process {
		command := exec.Command(program, append(flags, "--redis", "127.0.0.1:"+redis, "--metrics-port", port())...)
		scratch := t.TempDir()
		command.Env = append(os.Environ(), "ARGOCD_BINARY_NAME=argocd-"+part, "ARGOCD_GPG_ENABLED=false", "HOME="+scratch, "TMPDIR="+scratch, "ARGOCD_ASK_PASS_SOCK="+scratch+"/s")
		return harness.Spawn(t, command)
	}
	start("repo-server", "--address", "127.0.0.1", "--metrics-address", "127.0.0.1", "--port", repositories, "--disable-tls")
	controller := start("application-controller", "--kubeconfig", home.Kubeconfig(), "--namespace", "default", "--repo-server", "127.0.0.1:"+repositories, "--repo-server-plaintext")
	t.Cleanup(func() {
		if t.Failed() {
			t.Log(controller.Logs())
		}
	})

	const synced = "/apis/example.com/v1/namespaces/default/widgets/first"
	web.AwaitBody(synced, `"size":3`)
	home.AwaitBody(applications+"/shop", `"status":"Synced"`)
	web.Patch(synced, "spec: {size: 9}")
	web.AwaitBody(synced, `"size":3`)
	commit(4)
	home.Patch(applications+"/shop", "metadata: {annotations: {argocd.argoproj.io/refresh: hard}}")
	web.AwaitBody(synced, `"size":4`)
}
