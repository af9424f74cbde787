package integration_test

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/kustomize/api/krusty"
	"sigs.k8s.io/kustomize/api/resource"
	"sigs.k8s.io/kustomize/kyaml/filesys"
	"sigs.k8s.io/yaml"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func manifests(t *testing.T) []*resource.Resource {
	built, err := krusty.MakeKustomizer(krusty.MakeDefaultOptions()).Run(filesys.MakeFsOnDisk(), harness.Root("config/deploy"))
	require.NoError(t, err)
	return built.Resources()
}

func readFile(t *testing.T, path string) string {
	content, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(content)
}

func TestKubernetesAcceptsTheManifests(t *testing.T) {
	t.Parallel()
	cluster := harness.StartKubeAPIServer(t).Admin
	cluster.Create(namespaces, "metadata: {name: tenantplane, labels: {pod-security.kubernetes.io/warn: restricted}}")
	for _, object := range manifests(t) {
		plural, _ := meta.UnsafeGuessKindToResource(schema.FromAPIVersionAndKind(object.GetApiVersion(), object.GetKind()))
		path := servedResource{
			GroupVersionResource: plural, namespaced: object.GetNamespace() != "",
		}.collection(object.GetNamespace()) + "/" + object.GetName()
		response := cluster.With("Content-Type", "application/apply-patch+yaml").
			Do(http.MethodPatch, path+"?dryRun=All&fieldManager=test&fieldValidation=Strict", object.MustYaml())
		assert.Contains(t, []int{http.StatusOK, http.StatusCreated}, response.Code, response.Body)
		assert.Empty(t, warnings(response))
	}
}

// The arguments are the manifest's, to the letter. They take their paths and addresses
// from the container's environment, and only that differs here.
func TestTheManifestsArgumentsStartTheServer(t *testing.T) {
	t.Parallel()
	var deployment appsv1.Deployment
	var policy corev1.ConfigMap
	for _, object := range manifests(t) {
		switch {
		case object.GetKind() == "Deployment":
			require.NoError(t, yaml.Unmarshal([]byte(object.MustYaml()), &deployment))
		case strings.HasPrefix(object.GetName(), "tenantplane-policy"):
			require.NoError(t, yaml.Unmarshal([]byte(object.MustYaml()), &policy))
		}
	}
	require.Equal(t, "tenantplane-policy", policy.Name, "a hash in the name would restart the Pods for a policy change")
	container, root := deployment.Spec.Template.Spec.Containers[0], t.TempDir()
	keys, etcdKeys := filepath.Join(root, "pki"), filepath.Join(root, "etcd")
	require.Zero(t, apiserver(t, "init-pki", keys).Code)
	require.NoError(t, os.Mkdir(filepath.Join(root, "policy"), 0o700))
	for name, content := range policy.Data {
		require.NoError(t, os.WriteFile(filepath.Join(root, "policy", name), []byte(content), 0o600))
	}

	s := harness.New(t)
	environment := map[string]string{
		"CONFIG": root, "DATA_DIR": s.Dir, "BIND_ADDRESS": "127.0.0.1", "PORT": fmt.Sprint(s.Port),
		"EXTERNAL_HOSTNAME": "api.example.com", "ETCD_SERVERS": harness.StartEtcdWithTLS(t, etcdKeys).Endpoints[0],
		"HISTORY_DATABASE": harness.StartPostgres(t).URL,
	}
	var args []string
	for _, arg := range container.Args {
		args = append(args, regexp.MustCompile(`\$\(\w+\)`).ReplaceAllStringFunc(arg, func(reference string) string {
			name := strings.Trim(reference, "$()")
			require.True(t, slices.ContainsFunc(container.Env, func(v corev1.EnvVar) bool { return v.Name == name }), "%s is not set", name)
			return environment[name]
		}))
	}
	s.Process = harness.Spawn(t, exec.Command(harness.Binary(t, "cmd/apiserver"), args...))
	s.AwaitReady()
	for _, probe := range []*corev1.Probe{container.StartupProbe, container.ReadinessProbe, container.LivenessProbe} {
		s.As("").Get(probe.HTTPGet.Path)
	}
	assert.Contains(t, s.Logs(), "Discovery filter:  on")

	// An operator cannot read a Pod's own admin.kubeconfig.
	printed := apiserver(t, "admin-kubeconfig", "--pki-dir", keys, "--server", s.Admin.Config.Host)
	require.Zero(t, printed.Code, printed.Stderr)
	operator := harness.FromKubeconfig(t, harness.WriteFile(t, "kubeconfig", printed.Stdout))
	operator.Create(harness.Organizations, harness.Manifest("Organization", "acme"))
	assert.NotEmpty(t, activityOf(operator.In(scope.ForOrganization("acme")), "verb=create"))
	assert.Equal(t, 1, apiserver(t, "admin-kubeconfig", "--pki-dir", keys+"-mistyped", "--server", s.Admin.Config.Host).Code)
	assert.NoDirExists(t, keys+"-mistyped")
}

func TestAlertsDashboardAndDocsNameRealMetrics(t *testing.T) {
	t.Parallel()
	m := newMockBackend(t, "any")
	s := harness.Start(t, "--feature-gates=DiscoveryContextFilter=true,BackendReadCache=true", m.flag(), "--backup-dir", t.TempDir())
	s.Admin.AwaitBody("/metrics", "tenantplane_backup_age_seconds")
	// A metric with labels is exported only once it has a series.
	m.register(s, "tenantplane.io/read-cache: 'true'")
	s.Admin.Get(m.root())
	s.Admin.Do(http.MethodGet, m.things(), "")
	a, hidden := s.Organization("acme", "alice").Project("a"), s.CRD("example.com", "Widget", "Cluster", "Platform")
	// A request is counted only once the catalog has heard of its kind.
	s.Admin.Await("/metrics", "a hidden request", func(r harness.Response) bool {
		return a.Get(hidden).Code == http.StatusOK && strings.Contains(r.Body, "tenantplane_hidden_requests_total")
	})
	exported := s.Admin.AwaitBody("/metrics", "tenantplane_oldest_deletion_age_seconds").Body

	metricName := regexp.MustCompile(`\b(tenantplane|apiserver|process|go)_[a-z_]+`)
	for _, file := range []string{"config/monitoring/alerts.yaml", "config/monitoring/dashboard.json", "docs/reference.md"} {
		content := readFile(t, harness.Root(file))
		names := metricName.FindAllString(content, -1)
		assert.GreaterOrEqual(t, len(names), 5, file)
		for _, name := range names {
			assert.True(t, regexp.MustCompile(`(?m)^`+name+`[ {]`).MatchString(exported), "%s names %s", file, name)
		}
		if !strings.HasSuffix(file, ".md") {
			_, err := yaml.YAMLToJSONStrict([]byte(content))
			require.NoError(t, err, file)
		}
	}
	for _, name := range regexp.MustCompile(`(?m)^tenantplane_\w+`).FindAllString(exported, -1) {
		assert.Contains(t, readFile(t, harness.Root("docs/reference.md")), name)
	}
}
