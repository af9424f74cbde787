package integration_test

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	ownAPIsOn = enforcementOn + ",ProjectAPIs=true"
	optIn     = "metadata: {labels: {tenantplane.io/own-apis: 'true'}}"
	gizmoCRD  = harness.CRDs + "/gizmos.tenant.example"
	gizmos    = "/apis/tenant.example/v1/namespaces/default/gizmos"
)

// gizmoManifest defines Gizmo with these properties in its spec.
func gizmoManifest(properties string) string {
	return `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gizmos.tenant.example},
spec: {group: tenant.example, scope: Namespaced, names: {kind: Gizmo, plural: gizmos}, versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
schema: {openAPIV3Schema: {type: object, properties: {status: {type: object, properties: {phase: {type: string}}}, spec: {type: object, properties: {` + properties + `}}}}}}]}}`
}

func gizmo(metadata, spec string) string {
	return fmt.Sprintf("{apiVersion: tenant.example/v1, kind: Gizmo, metadata: {%s}, spec: {%s}}", metadata, spec)
}

// optedIn labels projects, and returns once they are served the kinds of definitions.
func optedIn(s *harness.Server, projects ...*harness.Client) {
	for _, c := range projects {
		s.Admin.Patch(harness.Projects+"/"+path.Base(path.Dir(c.Config.Host)), optIn)
		c.AwaitCode(http.StatusOK, admissionConfig+"validatingadmissionpolicies")
	}
}

func defineGizmos(c *harness.Client, properties string) {
	c.Create(harness.CRDs, gizmoManifest(properties))
	c.AwaitCode(http.StatusOK, gizmos)
}

func TestTwoProjectsDefineOneNameDifferently(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn)
	a, b := twoStrangers(s)
	plain := a.In(scope.ForOrganization("acme")).Project("plain")
	widgets := defineWidgets(s)
	a.Want(http.StatusForbidden, http.MethodPost, harness.CRDs, gizmoManifest(""))
	a.In(scope.ForOrganization("acme")).Want(http.StatusForbidden, http.MethodPatch, harness.Projects+"/a", optIn)
	optedIn(s, a, b)
	defineGizmos(a, "secretSize: {type: integer, default: 3, x-kubernetes-validations: [{rule: self < 10, message: too large for a}]}")
	defineGizmos(b, "colour: {type: string}")

	assert.Equal(t, "map[secretSize:3]", a.Create(gizmos, gizmo("name: x", "colour: red")).Field("spec"))
	assert.Equal(t, "map[colour:red]", b.Create(gizmos, gizmo("name: x", "colour: red, secretSize: 11")).Field("spec"))
	assert.Contains(t, a.Want(http.StatusUnprocessableEntity, http.MethodPost, gizmos, gizmo("name: large", "secretSize: 11")).Body, "too large for a")
	assert.Equal(t, []string{"gizmos.tenant.example", "widgets.example.com"}, a.Get(harness.CRDs).Names())
	assert.Equal(t, []string{"widgets.example.com"}, plain.Get(harness.CRDs).Names())
	assert.NotContains(t, s.Admin.Get(harness.CRDs).Body, "gizmos")
	assert.Len(t, s.Admin.In(scope.ForAllProjects()).Get(harness.CRDs).Names(), 2)
	a.Want(http.StatusForbidden, http.MethodDelete, harness.CRDs+"/widgets.example.com", "")
	a.Want(http.StatusForbidden, http.MethodPatch, harness.CRDs+"/widgets.example.com", "metadata: {labels: {a: b}}")
	a.Create(widgets, widget("name: w"))

	stranger := s.As("carol").InProject("a")
	for _, c := range []*harness.Client{plain, s.Admin, s.Admin.In(scope.ForAllProjects()), stranger} {
		c.Want(map[bool]int{false: http.StatusNotFound, true: http.StatusForbidden}[c == stranger], http.MethodGet, gizmos, "")
		c.Want(http.StatusNotFound, http.MethodGet, "/apis/tenant.example/v1", "")
		for _, document := range []string{"/apis", "/openapi/v2", "/openapi/v3"} {
			assert.NotContains(t, c.Get(document).Body, "tenant.example", "%s at %s", document, c.Config.Host)
		}
		assert.NotContains(t, aggregated(c).Get("/apis").Body, "tenant.example")
	}
	for _, document := range []string{"/openapi/v2", "/openapi/v3/apis/tenant.example/v1"} {
		assert.Contains(t, a.Get(document).Body, "secretSize")
		assert.NotContains(t, b.Get(document).Body, "secretSize")
	}
	assert.NotRegexp(t, `tenant\.example|gizmos`, s.Admin.Get("/metrics").Body)

	a.Create(roleBindings, binding("view", "User", "carol"))
	assert.Contains(t, aggregated(stranger).Get("/apis").Body, "gizmos")
	stranger.Get(gizmos)
	stranger.Want(http.StatusForbidden, http.MethodPost, gizmos, gizmo("name: z", ""))
	a.Create(roleBindings, binding("admin", "User", "carol"))
	stranger.Create(gizmos, gizmo("name: z", ""))
	stranger.Create(roleBindings, binding("edit", "User", "bob"))
	stranger.Want(http.StatusForbidden, http.MethodDelete, gizmoCRD, "")
	assert.NotContains(t, s.Admin.Get(clusterRoles).Body, "gizmos")

	watch, bystander := a.Watch(gizmos+"?resourceVersion="+a.Get(gizmos).List().ResourceVersion), b.Watch(gizmos)
	bystander.Next()
	a.Want(http.StatusOK, http.MethodPut, gizmoCRD, strings.Replace(gizmoManifest("colour: {type: string}"),
		"metadata: {", "metadata: {resourceVersion: '"+a.Get(gizmoCRD).Object().ResourceVersion+"', ", 1))
	assert.Empty(t, watch.Rest(), "it would go on with the old schema")
	assert.Equal(t, "map[colour:blue]", a.Patch(gizmos+"/x", "spec: {colour: blue}").Field("spec"))
	own := b.Get(gizmos + "/x").Object().UID
	b.Delete(gizmos + "/x")
	deleted := bystander.Next()
	assert.Equal(t, "DELETED "+string(own), deleted.Type+" "+string(deleted.Object.UID), "the two now share a handler")
}

func TestWhatAProjectsCRDMayNotDo(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn, "--max-crds-per-project=3")
	a, _ := twoStrangers(s)
	optedIn(s, a)
	s.CRD("hidden.example", "Secret", "Cluster", "Platform")
	numbered := func(count int, format string) string {
		items := make([]string, count)
		for i := range items {
			items[i] = fmt.Sprintf(format, i)
		}
		return strings.Join(items, ",")
	}
	nested := "{type: string, default: x}"
	for range 12 {
		nested = "{type: array, default: [{}, {}, {}, {}], items: {type: object, properties: {p: " + nested + "}}}"
	}
	for refusal, manifest := range map[string]string{
		"platform serves the group hidden.example":   harness.CRDManifest("hidden.example", "Other", "Cluster", ""),
		"platform serves the group tenantplane.io":   harness.CRDManifest("tenantplane.io", "Other", "Cluster", ""),
		"platform serves the group coordination.k8s": harness.CRDManifest("coordination.k8s.io", "Other", "Cluster", ""),
		"platform serves the group resourcemanager":  harness.CRDManifest("resourcemanager.miloapis.com", "Project", "Cluster", ""),
		"calls no address that a tenant chose":       strings.Replace(gizmoManifest(""), "spec: {", "spec: {conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: 'https://127.0.0.1:1'}}}, ", 1),
		"an eighth of the project's":                 gizmoManifest("a: {type: string, description: " + strings.Repeat("x", 1<<20) + "}"),
		"a quarter of the project's":                 gizmoManifest("a: {type: integer, x-kubernetes-validations: [" + numbered(2000, "{rule: self != %d}") + "]}"),
		"must be a string literal":                   gizmoManifest("a: {type: string, x-kubernetes-validations: [{rule: self.matches(self)}]}"),
		"with no union":                              strings.Replace(gizmoManifest(""), "served: true", `served: true, additionalPrinterColumns: [{name: a, type: string, jsonPath: ".spec['a','a']"}]`, 1),
		"its defaults could add":                     gizmoManifest("a: " + nested),
	} {
		assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPost, harness.CRDs+"?dryRun=All", manifest).Body, refusal)
	}

	defineGizmos(a, "")
	a.Create(harness.CRDs, strings.Replace(harness.CRDManifest("tenant.example", "Rival", "Cluster", ""), "kind: Rival", "kind: Gizmo, singular: rival", 1))
	const rival = harness.CRDs + "/rivals.tenant.example"
	a.AwaitBody(rival, "KindConflict")
	a.Patch(rival+"/status", "status: {acceptedNames: {plural: rivals, kind: Gizmo}, conditions: [{type: Established, status: 'True'}]}")
	a.Want(http.StatusNotFound, http.MethodGet, "/apis/tenant.example/v1/rivals", "")
	a.AwaitBody(rival, "NotAccepted")

	a.Create(harness.CRDs, harness.CRDManifest("tenant.example", "Third", "Cluster", ""))
	fourth := harness.CRDManifest("tenant.example", "Fourth", "Cluster", "")
	assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPost, harness.CRDs, fourth).Body, "its limit is 3")
	s.Admin.Create(plans, planManifest("roomy", "crds: 4, objects: {gizmos.tenant.example: 1}"))
	s.Admin.Patch(harness.Projects+"/a", onPlan("roomy"))
	a.AwaitBody("/apis/tenantplane.io/v1alpha1/usages/a", "roomy")
	a.Create(harness.CRDs, fourth)
	a.Create(gizmos, gizmo("name: x", ""))
	assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPost, gizmos, gizmo("name: z", "")).Body, "limit of 1 gizmos.tenant.example")

	a.Delete(gizmoCRD)
	assert.Empty(t, a.AwaitCode(http.StatusOK, "/apis/tenant.example/v1/rivals").Names(), "its name has come free")
}

func TestAChangeToACRDGetsPastNoLimit(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn, "--max-crd-bytes-per-project=160k")
	a, _ := twoStrangers(s)
	optedIn(s, a)
	padding := strings.Repeat("x", 12_000)
	defineGizmos(a, "text: {type: string, description: "+padding+"}")
	a.Create(gizmos, gizmo("name: x", "text: "+strings.Repeat(padding, 20)))
	change := func(code int, subresource, operations string) string {
		return a.With("Content-Type", "application/json-patch+json").Want(code, http.MethodPatch, gizmoCRD+subresource, "["+operations+"]").Body
	}
	const text = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/text"

	// Upstream would put the description back.
	assert.Contains(t, change(http.StatusForbidden, "/status",
		"{op: remove, path: "+text+"}, {op: add, path: /status/conditions/-, value: {type: Padding, status: 'True', message: "+padding+"}}"), "an eighth")
	assert.Contains(t, change(http.StatusForbidden, "", "{op: add, path: "+text+"/pattern, value: '(abcdefgh){1000}'}"), "and one has 24")

	// The server puts the condition back, and either refusal will do.
	change(http.StatusOK, "/status", "{op: replace, path: /status/conditions, value: []}")
	assert.Regexp(t, "cannot change once|immutable", a.Do(http.MethodPatch, gizmoCRD, "spec: {scope: Cluster}").Body)
}

func TestAProjectKeepsItsKindsWhateverThePlatformDoes(t *testing.T) {
	t.Parallel()
	s := harness.New(t)
	s.Start(ownAPIsOn)
	a, b := twoStrangers(s)
	optedIn(s, a)
	defineGizmos(a, "size: {type: integer}")
	a.Create(gizmos, gizmo("name: x", "size: 1"))

	installed := s.Admin.Create(harness.CRDs, gizmoManifest("colour: {type: string}"))
	assert.Contains(t, installed.Header.Get("Warning"), "they keep the group")
	a.AwaitBody(gizmoCRD, "PlatformServesGroup")
	s.Admin.AwaitBody(clusterRoles+"/admin", "gizmos")
	b.Create(gizmos, gizmo("name: of-b", "colour: red"))
	assert.Equal(t, []string{"of-b"}, s.Admin.In(scope.ForAllProjects()).Get(gizmos).Names())
	assert.NotContains(t, a.Get(harness.CRDs).Body+a.Get("/openapi/v2").Body, "colour")
	deleteWithProjectsObjects(s, gizmoCRD)
	a.AwaitWithout(gizmoCRD, "PlatformServesGroup")

	isFrozen := func() {
		assert.Equal(t, "map[size:1]", a.Get(gizmos+"/x").Field("spec"))
		assert.Contains(t, a.Get("/apis").Body, "apiextensions.k8s.io")
		harness.Until(t, "a new CRD to be refused", func() bool {
			return strings.Contains(a.Do(http.MethodPost, harness.CRDs+"?dryRun=All", harness.CRDManifest("tenant.example", "Other", "Cluster", "")).Body, "not create or change")
		})
		a.Want(http.StatusForbidden, http.MethodPatch, gizmoCRD, "spec: {names: {shortNames: [g]}}")
	}
	s.Admin.Patch(harness.Projects+"/a", "metadata: {labels: {tenantplane.io/own-apis: null}}")
	isFrozen()
	s.Admin.Patch(harness.Projects+"/a", optIn)
	require.Zero(t, s.Stop())
	s.Start(enforcementOn)
	isFrozen()
	assert.Equal(t, []string{"gizmos.tenant.example"}, s.Admin.In(scope.ForAllProjects()).Get(harness.CRDs).Names())
	a.Delete(gizmoCRD)
	a.AwaitWithout(harness.CRDs, "gizmos")
	a.Want(http.StatusForbidden, http.MethodPost, harness.CRDs, harness.CRDManifest("tenant.example", "Other", "Cluster", ""))
}

func TestOwnKindsAreCleanedUp(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, ownAPIsOn, etcd.Flag())
	a, b := twoStrangers(s)
	optedIn(s, a, b)
	defineWidgets(s)
	for _, c := range []*harness.Client{a, b} {
		defineGizmos(c, "")
		owner := c.Create(gizmos, gizmo("name: owner", "")).Object()
		c.Create(configMaps, dependentOf("of-gizmo", owner))
		c.Create(configMaps, dependentOf("of-crd", c.Get(gizmoCRD).Object()))
		c.Create(configMaps, dependentOf("of-platforms-crd", c.Get(harness.CRDs+"/widgets.example.com").Object()))
		uid := c.Create(secrets, named("owner")).Object().UID
		c.Create(gizmos, gizmo("name: dependent, ownerReferences: [{apiVersion: v1, kind: Secret, name: owner, uid: "+string(uid)+"}]", ""))
		c.Create(gizmos, gizmo("name: held, finalizers: ["+hold+"]", ""))
		c.Create(namespaces, named("brief"))
		c.Create(strings.Replace(gizmos, "default", "brief", 1), gizmo("name: x", ""))
	}

	a.Delete(secrets + "/owner")
	a.AwaitCode(http.StatusNotFound, gizmos+"/dependent")
	a.Delete(namespaces + "/brief")
	a.AwaitCode(http.StatusNotFound, namespaces+"/brief")
	assert.Equal(t, []string{"held", "owner"}, a.Get("/apis/tenant.example/v1/gizmos").Names())
	assert.Len(t, a.Get(configMaps).Names(), 3)

	a.Delete(harness.CRDs) // The collection, which also lists the platform's.
	a.AwaitBody(gizmoCRD, hold)
	a.Patch(gizmoCRD, release)
	a.Want(http.StatusForbidden, http.MethodPost, gizmos, gizmo("name: late", ""))
	a.Patch(gizmos+"/held", release)
	a.AwaitCode(http.StatusNotFound, gizmoCRD)
	a.AwaitWithout(configMaps, "of-gizmo")
	assert.Equal(t, []string{"of-platforms-crd"}, a.AwaitWithout(configMaps, `"of-crd"`).Names())
	assert.Len(t, b.Get("/apis/tenant.example/v1/gizmos").Names(), 4)

	// A CRD that cannot be read troubles only its own project, and can be deleted.
	defineGizmos(a, "")
	a.Create(gizmos, gizmo("name: stranded", ""))
	etcd.Put("/registry/_own/a/apiextensions.k8s.io/customresourcedefinitions/gizmos.tenant.example", garbage)
	assert.Contains(t, a.AwaitCode(http.StatusInternalServerError, gizmos).Body, "gizmos.tenant.example cannot be read")
	a.Get(configMaps)
	b.Get(gizmos)

	for _, name := range []string{"a", "b"} {
		s.Admin.Delete(harness.Projects + "/" + name)
	}
	s.Admin.AwaitBody(harness.Projects+"/b", hold)
	b.Patch(gizmos+"/held", release)
	for _, name := range []string{"a", "b"} {
		s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/"+name)
	}
	assert.NotContains(t, operate(t, s, 0, "storage status").Stdout, "ownkinds")
	s.Admin.Get(harness.CRDs + "/widgets.example.com")
}

func TestOwnKindsAreMigrated(t *testing.T) {
	t.Parallel()
	encryptAll := func(keys ...string) string {
		flag := harness.EncryptWith(t, keys...)
		_, file, _ := strings.Cut(flag, "=")
		content, err := os.ReadFile(file)
		require.NoError(t, err)
		require.NoError(t, os.WriteFile(file, bytes.Replace(content, []byte("[secrets]"), []byte(`["*.tenant.example", "*.admissionregistration.k8s.io"]`), 1), 0o600))
		return flag
	}
	s := harness.New(t, ownAPIsOn)
	s.Start(encryptAll("old"))
	a, b := twoStrangers(s)
	optedIn(s, a, b)
	for _, c := range []*harness.Client{a, b} {
		defineGizmos(c, "size: {type: integer, x-kubernetes-validations: [{rule: self != oldSelf}]}")
		c.Create(gizmos, gizmo("name: x", "size: 1"))
	}
	forbid(a, "never", "secrets", "false")
	a.AwaitBody(validatingPolicies+"/never", `"observedGeneration":1`)
	a.With("Content-Type", "application/json-patch+json").Patch(gizmoCRD, `[{op: copy, from: /spec/versions/0, path: /spec/versions/-},
{op: replace, path: /spec/versions/1/name, value: v2}, {op: replace, path: /spec/versions/0/storage, value: false}]`)
	assert.Contains(t, a.Want(http.StatusForbidden, http.MethodPatch, gizmoCRD+"/status", "status: {storedVersions: [v2]}").Body, "kubectl replace")

	require.Zero(t, s.Stop())
	s.Start(encryptAll("new", "old"))
	assert.Regexp(t, `ownkinds.tenantplane.io +v1 +aesgcm/old \(old\) +4`, operate(t, s, 0, "storage status").Stdout)
	assert.Equal(t, "Migrated 2 gizmos.tenant.example.\n", operate(t, s, 0, "migrate gizmos.tenant.example").Stdout)
	assert.Equal(t, "[v2]", a.Get(gizmoCRD).Field("status", "storedVersions"))
	assert.Equal(t, "[v1]", b.Get(gizmoCRD).Field("status", "storedVersions"))
	operate(t, s, 0, "migrate ownkinds.tenantplane.io")
	assert.NotContains(t, operate(t, s, 0, "storage status").Stdout, "aesgcm/old")
}

func TestOwnAPIsAreExportedAndImported(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, ownAPIsOn)
	defineWidgets(s)
	acme := s.Organization("acme", "alice")
	a, plain := acme.Project("a"), acme.Project("plain")
	optedIn(s, a)
	defineGizmos(a, "size: {type: integer}")
	a.Create(configMaps, dependentOf("dependent", a.Create(gizmos, gizmo("name: x", "size: 1")).Object()))
	a.Patch(gizmos+"/x/status", "status: {phase: Done}")
	forbid(a, "no-more", "configmaps", "false")
	collections := []string{"/apis/tenant.example/v1/gizmos"}
	want := stateOf(t, a, collections...)

	run, exported, extracted, backup := plugin{t: t, kubeconfig: acme.Kubeconfig()}, filepath.Join(t.TempDir(), "a.zip"), filepath.Join(t.TempDir(), "b.zip"), filepath.Join(t.TempDir(), "backup.zip")
	run.run("export a --file " + exported)
	assert.Contains(t, run.fails("import plain --file "+exported), "you cannot create customresourcedefinitions")
	assert.Empty(t, plain.Get(configMaps).Names())
	require.Zero(t, apiserver(t, "backup", backup, "--data-dir", s.Dir).Code)
	result := apiserver(t, "export", "--backup", backup, "--project", "a", "--file", extracted)
	require.Zero(t, result.Code, result.Stderr)

	s.Admin.Patch(harness.Organizations+"/acme", optIn)
	plain.AwaitCode(http.StatusOK, admissionConfig+"validatingadmissionpolicies")
	for name, command := range map[string]string{
		"imported": "import imported --organization acme --file " + exported,
		"undone":   "import undone --organization acme --file " + extracted,
		"cloned":   "create cloned --organization acme --from a",
	} {
		run.run(command)
		copied := acme.InProject(name)
		assert.Equal(t, want, stateOf(t, copied, collections...), name)
		assert.Contains(t, copied.Want(http.StatusUnprocessableEntity, http.MethodPost, configMaps, named("more")).Body, "no-more")
		assert.Contains(t, run.run("import "+name+" --file "+exported), "0 created, 0 changed")
	}
	run.run("import plain --kind gizmos --file " + exported)
	assert.Equal(t, []string{"x"}, plain.Get(gizmos).Names())

	// The platform's controller of that name must not be handed the project's objects.
	s.Admin.Create(harness.CRDs, gizmoManifest("size: {type: integer}"))
	late := acme.Project("late")
	late.AwaitCode(http.StatusOK, gizmos)
	for _, part := range []string{"", " --kind gizmos"} {
		assert.Contains(t, run.fails("import late --file "+exported+part), "the platform serves the group tenant.example")
	}
	assert.Empty(t, late.Get(gizmos).Names())
}
