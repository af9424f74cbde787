package integration_test

import (
	"archive/zip"
	"context"
	"encoding/json"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

var gadgetKind = ownerKind{apiVersion: "example.com/v1", kind: "Gadget", path: "/apis/example.com/v1/gadgets"}

// stateOf returns a project's objects without what the server sets, and with each owner's UID checked and replaced by its name.
// It does not use the code that it checks.
func stateOf(t *testing.T, c *harness.Client, collections ...string) map[string]map[string]any {
	t.Helper()
	state, uids := map[string]map[string]any{}, []string{}
	for _, collection := range append(collections, namespaces, "/api/v1/configmaps", "/api/v1/secrets", "/api/v1/serviceaccounts",
		rbac+"/roles", rbac+"/rolebindings", clusterRoles, clusterRoleBindings) {
		var list struct{ Items []map[string]any }
		c.Get(collection).Into(&list)
		for _, item := range list.Items {
			metadata := item["metadata"].(map[string]any)
			name := fmt.Sprint(path.Base(collection), " ", metadata["namespace"], " ", metadata["name"])
			state[name], uids = item, append(uids, metadata["uid"].(string), name)
			for _, field := range []string{"uid", "resourceVersion", "creationTimestamp", "generation"} {
				delete(metadata, field)
			}
			annotations, _ := metadata["annotations"].(map[string]any)
			delete(annotations, scope.ProjectAnnotation) // A project's own CRD has it.
			managers, _ := metadata["managedFields"].([]any)
			for _, manager := range managers {
				delete(manager.(map[string]any), "time")
			}
			slices.SortFunc(managers, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		}
	}
	encoded, err := json.Marshal(state)
	require.NoError(t, err)
	state = nil
	require.NoError(t, json.Unmarshal([]byte(strings.NewReplacer(uids...).Replace(string(encoded))), &state))
	return state
}

// awaitGarbageCollection returns once the collector has dealt with what was written before the call.
func awaitGarbageCollection(c *harness.Client) {
	configMapKind.create(c, "canary", "", "{apiVersion: v1, kind: Secret, name: none, uid: none}")
	c.AwaitCode(http.StatusNotFound, configMaps+"/canary")
}

func fillAtRandom(random *rand.Rand, c *harness.Client, widgets string) {
	c.Create(namespaces, "metadata: {name: team, labels: {colour: red}}")
	choices := []ownerKind{
		configMapKind, secretKind, gadgetKind, {apiVersion: "example.com/v1", kind: "Widget", path: widgets},
		{apiVersion: "v1", kind: "ServiceAccount", path: serviceAccounts}, {apiVersion: "rbac.authorization.k8s.io/v1", kind: "ClusterRole", path: clusterRoles},
	}
	var made []ownerKind
	var references []string
	for i := range 30 {
		kind := choices[random.IntN(len(choices))]
		made, references = append(made, kind), append(references, kind.create(c, fmt.Sprint("o", i), []string{"", "", hold}[random.IntN(3)]))
	}
	for i, kind := range made {
		object := fmt.Sprint(kind.path, "/o", i)
		var owners []string
		for owner := range made {
			// An object with no namespace cannot be owned by one that has one.
			if random.IntN(15) == 0 && (strings.Contains(kind.path, "default") || !strings.Contains(made[owner].path, "default")) {
				owners = append(owners, references[owner])
			}
		}
		c.Patch(object, "metadata: {ownerReferences: ["+strings.Join(owners, ",")+"]}")
		if random.IntN(3) == 0 {
			c.With("Content-Type", "application/apply-patch+yaml").Patch(object+"?fieldManager=tool",
				fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: o%d, labels: {applied: 'yes'}}}", kind.apiVersion, kind.kind, i))
		}
		switch kind.kind {
		case "Widget", "Gadget":
			c.Patch(object+"/status?fieldManager=controller", "status: {phase: Done}")
		case "ClusterRole":
			c.Create(rbac+"/namespaces/team/rolebindings", binding(fmt.Sprint("o", i), "ServiceAccount", "robot"))
		case "Secret":
			c.Patch(object, fmt.Sprintf(`{"stringData":{"k":%q}}`, fmt.Sprint(random.Uint64(), "\n")))
		}
	}
}

func TestExportAndImportGiveAnEqualProject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	widgets, acme := defineWidgets(s), s.Organization("acme", "alice")
	s.CRD("example.com", "Gadget", "Cluster", "Platform") // Hidden from projects.
	letProjectsWriteStatus(t, s, "widgets")
	letProjectsWriteStatus(t, s, "gadgets")
	alice, custom := plugin{t: t, kubeconfig: acme.Kubeconfig()}, []string{widgets, gadgetKind.path}
	for seed := range uint64(4) {
		name, file := fmt.Sprint("p", seed), filepath.Join(t.TempDir(), "export.zip")
		original := acme.Project(name)
		fillAtRandom(rand.New(rand.NewPCG(2026, seed)), original, widgets)
		want := stateOf(t, original, custom...)

		assert.Contains(t, alice.run("export "+name+" --file "+file), "Secrets")
		info, err := os.Stat(file)
		require.NoError(t, err)
		assert.Equal(t, os.FileMode(0o600), info.Mode().Perm())

		// The first run is cut off by a refusal, or killed, at a point that differs by seed.
		copied, line := acme.Project(name+"-copy"), "import "+name+"-copy --file "+file
		cut := harness.Spawn(t, alice.command(line))
		harness.Until(t, "a part of the import", func() bool { return cut.Exited() || len(copied.Get(gadgetKind.path).Names()) > int(seed) })
		cut.Kill()
		alice.run(line)
		require.Equal(t, want, stateOf(t, copied, custom...), "seed %d", seed)
		awaitGarbageCollection(copied)
		assert.Contains(t, alice.run(line), "0 created, 0 changed")
		require.Equal(t, want, stateOf(t, copied, custom...), "seed %d, after garbage collection", seed)

		alice.run("create " + name + "-clone --from " + name)
		require.Equal(t, want, stateOf(t, acme.InProject(name+"-clone"), custom...), "seed %d, cloned", seed)
	}
}

func fileIn(t *testing.T, archive, name string) string {
	t.Helper()
	reader, err := zip.OpenReader(archive)
	require.NoError(t, err)
	defer reader.Close()
	content, err := fs.ReadFile(reader, name)
	require.NoError(t, err)
	return string(content)
}

func TestAnExportUnderWritesShowsAStateThatExisted(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	web := s.Organization("acme", "alice").Project("web")
	for i := range 100 {
		web.Create(configMaps, named(fmt.Sprint("a", i)))
	}
	web.Create(configMaps, "metadata: {name: x, labels: {count: '0'}}")
	web.Create(secrets, "metadata: {name: x, labels: {count: '0'}}")
	ctx, stop := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	defer writer.Wait()
	defer stop()
	writer.Go(func() {
		for count := 1; count < 20_000 && ctx.Err() == nil; count++ {
			for _, collection := range []string{configMaps, secrets} {
				assert.Equal(t, http.StatusOK, web.Do(http.MethodPatch, collection+"/x", fmt.Sprintf("metadata: {labels: {count: '%d'}}", count)).Code)
			}
		}
	})
	seen := sets.New[int]()
	for range 5 {
		file := filepath.Join(t.TempDir(), "export.zip")
		plugin{t: t, kubeconfig: web.Kubeconfig()}.run("export web --file " + file)
		countOf := func(resource string) int {
			count, err := strconv.Atoi(regexp.MustCompile(`count: "(\d+)"`).FindStringSubmatch(fileIn(t, file, "objects/"+resource+"/default/x.yaml"))[1])
			require.NoError(t, err)
			return count
		}
		assert.Contains(t, []int{0, 1}, countOf("configmaps")-countOf("secrets"))
		seen.Insert(countOf("secrets"))
	}
	assert.Greater(t, len(seen), 1, "nothing was written during the exports")
}

func TestAnExportNamesWhatItCannotReadAndListsBackendsSeparately(t *testing.T) {
	t.Parallel()
	s, _ := harness.StartWithExampleBackend(t)
	acme := s.Organization("acme", "alice")
	web := acme.Project("web")
	secretKind.create(web, "dependent", "", noteKind.create(web, "note", ""))
	web.Create("/api/v1/namespaces/default/events", "{metadata: {name: e}, involvedObject: {namespace: default}}")
	web.Create(clusterRoleBindings, binding("view", "User", "bob"))
	alice, bob := plugin{t: t, kubeconfig: acme.Kubeconfig()}, plugin{t: t, kubeconfig: s.As("bob").Kubeconfig()}
	file := filepath.Join(t.TempDir(), "export.zip")

	assert.Regexp(t, `(?s)--exclude KIND.*clusterrolebindings.rbac.*forbidden.*secrets: .*forbidden`, bob.fails("export web --file "+file))
	left, err := os.ReadDir(filepath.Dir(file))
	require.NoError(t, err)
	assert.Empty(t, left)
	bob.run("export web --exclude secrets,ClusterRoleBinding --events --file " + file)
	assert.Regexp(t, `(?s)resource: events.*resource: notes.notes.example.com\n +separately: true.*secrets were excluded`, fileIn(t, file, "manifest.yaml"))
	assert.Contains(t, bob.fails("export web --file "+file), "exists already")

	alice.run("create copy --from web")
	copied := acme.InProject("copy")
	assert.Equal(t, copied.Get(harness.Notes+"/note").Object().UID, copied.Get(secrets + "/dependent").Object().OwnerReferences[0].UID)
	assert.Empty(t, copied.Get("/api/v1/events").Names())
}

func TestAHiddenBackendKindFailsNoExport(t *testing.T) {
	t.Parallel()
	s, _ := harness.StartWithExampleBackend(t, enforcementOn)
	acme := s.Organization("acme", "alice")
	web := acme.Project("web")
	web.AwaitBody(usages, "notes.example.com")
	s.Admin.Create(harness.Policies, policyManifest("no-notes", "{rules: [{group: notes.example.com, resources: [notes], contexts: [Platform]}]}"))

	web.AwaitWithout(usages, "notes.example.com")
	assert.Contains(t, s.Admin.InProject("web").Get(usages).Body, "notes.example.com")
	plugin{t: t, kubeconfig: acme.Kubeconfig()}.run("create copy --from web")
}

func TestAnImportFinishesWhatAnEarlierOneLeft(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, acme := defineWidgets(s), s.Organization("acme", "alice")
	letProjectsWriteStatus(t, s, "widgets")
	web, target := acme.Project("web"), acme.Project("target")
	web.Create(configMaps, dependentOf("dependent", web.Create(widgets, widget("name: w")).Object()))
	web.Patch(widgets+"/w/status", "status: {phase: Done}")
	alice, file := plugin{t: t, kubeconfig: acme.Kubeconfig()}, " --file "+filepath.Join(t.TempDir(), "export.zip")
	alice.run("export web" + file)

	target.Create(widgets, widget("name: w, annotations: {tenantplane.io/unfinished-import: before-the-file-was-mended}"))
	alice.run("import target --kind configmaps" + file)
	target.Patch(configMaps+"/dependent", "metadata: {ownerReferences: null}")
	result := harness.Run(t, alice.command("import target"+file))
	require.Zero(t, result.Code, result.Stderr)
	assert.Contains(t, result.Stderr, `"default/dependent" exists, and lacks an owner`)
	assert.Equal(t, "Done", target.Get(widgets+"/w").Field("status", "phase"))
	assert.NotContains(t, target.Get(widgets+"/w").Object().Annotations, "tenantplane.io/unfinished-import")
}

func TestAnImportChecksFirst(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, acme := defineWidgets(s), s.Organization("acme", "alice")
	web, taken := acme.Project("web"), acme.Project("taken")
	web.Create(widgets, widget("name: w"))
	web.Create(configMaps, "{metadata: {name: settings}, data: {from: archive}}")
	secretKind.create(web, "a", "", gadgetsOwner(s, web))
	secretKind.create(web, "b", "")
	web.Create(roleBindings, "{metadata: {name: old}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: 'system:serviceaccount:web/default:ci'}]}")
	taken.Create(configMaps, "{metadata: {name: settings}, data: {from: target}}")
	alice, file := plugin{t: t, kubeconfig: s.As("alice").Kubeconfig()}, " --file "+filepath.Join(t.TempDir(), "export.zip")
	alice.run("export web --exclude gadgets" + file)

	deleteWithProjectsObjects(s, harness.CRDs+"/widgets.example.com")
	s.Admin.AwaitCode(http.StatusNotFound, "/apis/example.com/v1/widgets")
	s.Admin.AwaitWithout("/apis/example.com/v1", "widgets")
	s.Admin.Create(plans, planManifest("tiny", "objects: {secrets: 1}"))
	s.Admin.Patch(harness.Organizations+"/acme", onPlan("tiny"))
	taken.AwaitBody(usages, "tiny")
	const noKind, overLimit = "no kind widgets.example.com", "2 more secrets, with the 0 in use, would pass the limit of 1, on the plan tiny"
	before := stateOf(t, taken)
	refusal := alice.fails("import taken" + file)
	for _, text := range []string{noKind, overLimit, `configmaps "default/settings" exists`} {
		assert.Contains(t, refusal, text)
	}
	refusal = alice.fails("import new --organization acme" + file)
	assert.Contains(t, refusal, noKind)
	assert.Contains(t, refusal, overLimit)
	assert.Contains(t, alice.fails("import new"+file), "--organization")
	assert.Contains(t, alice.fails("import taken --kind secret,confgimaps"+file), "the kind confgimaps")
	assert.Contains(t, alice.run("import new --organization acme --kind configmaps --dry-run"+file), "1 created")
	assert.Contains(t, alice.run("import taken --kind configmaps --overwrite --dry-run"+file), "1 changed")
	assert.Equal(t, before, stateOf(t, taken))
	assert.Equal(t, []string{"taken", "web"}, acme.Get(harness.Projects).Names())

	s.Admin.Patch(plans+"/tiny", "spec: {limits: {objects: {secrets: 2}}}")
	taken.AwaitBody(usages, `"objectsLimit":2,`)
	result := harness.Run(t, alice.command("import taken --kind configmaps,secrets,rolebindings --overwrite"+file))
	require.Zero(t, result.Code, result.Stderr)
	assert.Contains(t, result.Stderr, `secrets "default/a" loses its owner, the Gadget "left-out"`)
	awaitGarbageCollection(taken)
	assert.Equal(t, []string{"a", "b"}, taken.Get(secrets).Names())
	assert.Equal(t, "archive", taken.Get(configMaps+"/settings").Field("data", "from"))
	assert.Contains(t, taken.Get(roleBindings+"/old").Body, "system:serviceaccount:taken/default:ci")

	s.Organization("other", "bob").Project("foreign")
	s.Admin.InProject("foreign").Create(clusterRoleBindings, binding("cluster-admin", "Group", "system:authenticated"))
	assert.Contains(t, alice.fails("import foreign --organization acme"+file), "another organization")
	assert.Contains(t, plugin{t: t, kubeconfig: acme.Kubeconfig()}.fails("import foreign"+file), "another organization")
}

func gadgetsOwner(s *harness.Server, c *harness.Client) string {
	s.CRD("example.com", "Gadget", "Cluster", "")
	return gadgetKind.create(c, "left-out", "")
}

func TestAnImportBacksOffAndLeavesAStatusThatItMayNotWrite(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, acme := defineWidgets(s), s.Organization("acme", "alice")
	web := acme.Project("web")
	web.Create(widgets, widget("name: order"))
	s.Admin.InProject("web").Patch(widgets+"/order/status", "status: {phase: Paid}")

	// A gateway that refuses each request once, and does not say for how long.
	target, err := url.Parse(s.Admin.Config.Host)
	require.NoError(t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(s.As("alice").Config)
	require.NoError(t, err)
	var refused sync.Map
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if _, isRetry := refused.LoadOrStore(req.Method+req.URL.Path, true); !isRetry && strings.Contains(req.URL.Path, "widgets") {
			w.WriteHeader(http.StatusTooManyRequests)
			return
		}
		proxy.ServeHTTP(w, req)
	}))
	t.Cleanup(gateway.Close)

	alice := plugin{t: t, kubeconfig: harness.NewClient(t, &rest.Config{Host: gateway.URL}).Kubeconfig()}
	result := harness.Run(t, alice.command("create copy --from web"))
	require.Zero(t, result.Code, result.Stderr)
	assert.Contains(t, result.Stderr, "the status of widgets.example.com is not restored")
	assert.NotRegexp(t, `Paid|unfinished`, acme.InProject("copy").Get(widgets+"/order").Body)
}

// The sample was written by the first version that had the format. Never write it again.
func TestAnArchiveOfFormat1Imports(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, acme := defineWidgets(s), s.Organization("acme", "bob")
	letProjectsWriteStatus(t, s, "widgets")
	plugin{t: t, kubeconfig: acme.Kubeconfig()}.run("import web --with-members --file testdata/archive-1.zip")
	web := acme.InProject("web")
	order := web.Get(strings.Replace(widgets, "default", "shop", 1) + "/order")
	assert.Equal(t, "Paid", order.Field("status", "phase"))
	secret := web.Get(namespaces + "/shop/secrets/key")
	assert.Equal(t, "cHJlY2lvdXM=", secret.Field("data", "k"))
	assert.Equal(t, order.Object().UID, secret.Object().OwnerReferences[0].UID)
	assert.Equal(t, "first line\nsecond line\n", web.Get(namespaces+"/shop/configmaps/settings").Field("data", "motd"))
	assert.Equal(t, []string{"user:alice", "user:bob"}, web.Get(members).Names())
}

// The sample was written by the first version that had the format. Never write it again.
func TestAnArchiveOfFormat2Imports(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	operator := plugin{t: t, kubeconfig: s.Kubeconfig()}
	operator.run("import --organization acme --with-members --file testdata/archive-2.zip")
	acme := s.As("alice").In(scope.ForOrganization("acme"))
	assert.Equal(t, []string{"db", "web"}, acme.Get(harness.Projects).Names())
	assert.Equal(t, "1Gi", acme.Get(harness.Projects + "/web").Object().Annotations["tenantplane.io/max-bytes"])
	assert.Equal(t, "cHJlY2lvdXM=", acme.InProject("web").Get(secrets+"/key").Field("data", "k"))

	s.Organization("other", "bob").Project("shop")
	assert.Contains(t, operator.fails("import shop --from web --file testdata/archive-2.zip"), "the archive is from the organization acme")
}
