package integration_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"reflect"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const shopsGizmos, everyGizmo = "/apis/tenant.example/v1/namespaces/shop/gizmos", "/apis/tenant.example/v1/gizmos"

// shop is a project with its own APIs, and the namespace shop.
type shop struct {
	*harness.Client
	t            *testing.T
	name         string
	server       *harness.Server
	organization *harness.Client
	owner        plugin
}

func newShop(t *testing.T) shop {
	s := harness.Start(t, ownAPIsOn)
	acme := s.Organization("acme", "alice")
	s.Admin.Patch(harness.Organizations+"/acme", optIn)
	return shop{t: t, server: s, organization: acme, owner: plugin{t: t, kubeconfig: acme.Kubeconfig()}}.another("web")
}

// another defines gizmos, whose size v1 limits to 100, and v1beta1 does not.
func (s shop) another(name string) shop {
	s.Client, s.name = s.organization.Project(name), name
	s.AwaitCode(http.StatusOK, validatingPolicies)
	s.Create(namespaces, named("shop"))
	s.Create(harness.CRDs, gizmosUpTo(100))
	s.AwaitCode(http.StatusOK, gizmos)
	return s
}

func gizmosUpTo(size int) string {
	version := func(name string, limit int) string {
		return fmt.Sprintf(`{name: %s, served: true, storage: %t, subresources: {status: {}}, schema: {openAPIV3Schema: {type: object, properties: {
status: {type: object, properties: {phase: {type: string}}},
spec: {type: object, properties: {size: {type: integer, maximum: %d}, plants: {type: array, items: {type: string}}}}}}}}`, name, name == "v1", limit)
	}
	return fmt.Sprintf(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: gizmos.tenant.example},
spec: {group: tenant.example, scope: Namespaced, names: {kind: Gizmo, plural: gizmos}, versions: [%s, %s]}}`, version("v1", size), version("v1beta1", 1000))
}

func (s shop) addGizmo(name, version string, size int) harness.Response {
	return s.Create(strings.Replace(shopsGizmos, "v1", version, 1), strings.Replace(gizmo("name: "+name, fmt.Sprint("plants: [bean], size: ", size)), "v1", version, 1))
}

func (s shop) tighten(size int) {
	s.Patch(harness.CRDs+"/gizmos.tenant.example", gizmosUpTo(size))
}

// needParameter refuses gizmos while the namespace lacks a Secret, which an import comes to after them.
func (s shop) needParameter() {
	s.Create(namespaces+"/shop/secrets", named("zz-parameter"))
	s.Create(validatingPolicies, "{metadata: {name: needs}, spec: {paramKind: {apiVersion: v1, kind: Secret}, "+matching("gizmos")+", validations: [{expression: 'true'}]}}")
	s.Create(validatingBindings, `{metadata: {name: needs}, spec: {policyName: needs, validationActions: [Deny], paramRef: {name: zz-parameter, parameterNotFoundAction: Deny},
matchResources: {resourceRules: [{apiGroups: ['*'], apiVersions: ['*'], resources: [gizmos], operations: [CREATE]}]}}}`)
}

// plantMarigolds adds one to a gizmo at each of the operations.
func (s shop) plantMarigolds(operations string) {
	s.Create(mutatingPolicies, fmt.Sprintf(`{metadata: {name: marigolds}, spec: {%s, reinvocationPolicy: Never,
mutations: [{patchType: JSONPatch, jsonPatch: {expression: "[JSONPatch{op: 'add', path: '/spec/plants/-', value: 'marigold'}]"}}]}}`,
		strings.Replace(matching("gizmos"), "operations: ['*']", "operations: ["+operations+"]", 1)))
	s.Create(mutatingBindings, "{metadata: {name: marigolds}, spec: {policyName: marigolds}}")
}

// exportAndLose returns the state before the namespace is deleted, and the command that brings it back.
func (s shop) exportAndLose() (want map[string]map[string]any, undo string) {
	want, file := stateOf(s.t, s.Client, everyGizmo), archiveFlag(s.t)
	s.owner.run("export " + s.name + file)
	s.Delete(namespaces + "/shop")
	s.AwaitCode(http.StatusNotFound, namespaces+"/shop")
	return want, "import " + s.name + " --namespace shop" + file
}

// meddled is the owner's plugin, beside a controller that sees each gizmo before the plugin hears that it is created.
func (s shop) meddled(created func(project *harness.Client, gizmo string)) plugin {
	target, err := url.Parse(s.server.Admin.Config.Host)
	require.NoError(s.t, err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport, err = rest.TransportFor(s.server.As("alice").Config)
	require.NoError(s.t, err)
	proxy.ModifyResponse = func(response *http.Response) error {
		in, _, err := scope.ParsePath(response.Request.URL.Path)
		if response.StatusCode != http.StatusCreated || !strings.HasSuffix(response.Request.URL.Path, "/gizmos") {
			return err
		}
		var body bytes.Buffer
		var object metav1.PartialObjectMetadata
		err = json.NewDecoder(io.TeeReader(response.Body, &body)).Decode(&object)
		response.Body = io.NopCloser(io.MultiReader(&body, response.Body))
		created(s.organization.In(in), object.Name)
		return err
	}
	gateway := httptest.NewServer(proxy)
	s.t.Cleanup(gateway.Close)
	return plugin{t: s.t, kubeconfig: harness.NewClient(s.t, &rest.Config{Host: gateway.URL}).In(scope.ForOrganization("acme")).Kubeconfig()}
}

func TestAnObjectThatIsDeletedMeanwhileCostsNoOtherItsStatus(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	for i := range 81 {
		s.addGizmo(fmt.Sprintf("g%02d", i), "v1", 1)
		s.Patch(fmt.Sprintf("%s/g%02d/status", shopsGizmos, i), "status: {phase: Done}")
	}
	want, undo := s.exportAndLose()
	refusal := s.meddled(func(project *harness.Client, name string) {
		if name == "g00" {
			project.Delete(shopsGizmos + "/g00")
		}
	}).fails(undo)
	assert.Equal(t, []string{"gizmos shop g00"}, namedIn(refusal))
	assert.Equal(t, 80, strings.Count(s.Get(shopsGizmos).Body, `"Done"`))

	// Release 2 left objects like this one.
	s.Patch(shopsGizmos+"/g01/status", "status: null")
	s.owner.run(undo)
	assert.Equal(t, want, stateOf(t, s.Client, everyGizmo))
}

func TestAControllerThatTakesAnObjectOverFailsNoImport(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.addGizmo("g", "v1", 1)
	_, undo := s.exportAndLose()
	said := s.meddled(func(project *harness.Client, _ string) {
		project.Patch(shopsGizmos+"/g", "metadata: {finalizers: [example.com/mine]}")
		project.Patch(shopsGizmos+"/g/status", "status: {phase: Seen}")
	}).warns(undo)
	assert.Contains(t, said, `"shop/g" has been changed since it was written`)
	assert.Regexp(t, `example.com/mine.*Seen`, s.Get(shopsGizmos+"/g").Body)
}

func TestAnImportTriesAgainInAnotherOrder(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.needParameter()
	for i := range 150 {
		s.addGizmo(fmt.Sprint("g", i), "v1", 1)
	}
	want, undo := s.exportAndLose()
	s.owner.run(undo)
	assert.Equal(t, want, stateOf(t, s.Client, everyGizmo))
}

func TestRefusedObjectsKeepNoOthersOut(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	for i := range 150 {
		s.addGizmo(fmt.Sprint("g", i), "v1", 50)
	}
	s.Create(namespaces+"/shop/secrets", named("key"))
	s.Create(rbac+"/namespaces/shop/rolebindings", binding("edit", "ServiceAccount", "robot"))
	s.tighten(10)
	_, undo := s.exportAndLose()
	assert.Len(t, namedIn(s.owner.fails(undo)), 150)
	s.Get(namespaces + "/shop/secrets/key")
	s.Get(rbac + "/namespaces/shop/rolebindings/edit-robot")
}

func TestAMutatingPolicyDoesNotRunTwiceInSilence(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.plantMarigolds("CREATE")
	s.addGizmo("g", "v1", 1)
	want, undo := s.exportAndLose()
	s.owner.run(undo)
	assert.Equal(t, "[bean marigold]", s.Get(shopsGizmos+"/g").Field("spec", "plants"))
	assert.Equal(t, want, stateOf(t, s.Client, everyGizmo))

	// No write gets past this one.
	s = s.another("always")
	s.plantMarigolds("CREATE, UPDATE")
	s.addGizmo("g", "v1", 1)
	_, undo = s.exportAndLose()
	assert.Contains(t, s.owner.fails(undo), `"shop/g" was changed by the server's admission: spec.plants differs`)
	assert.Contains(t, s.owner.fails(undo), "spec.plants differs")
}

func TestWhatWasBeingDeletedStaysDeleted(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	secretKind.create(s.Client, "dependent", "", configMapKind.create(s.Client, "going", hold))
	s.Create(namespaces+"/shop/configmaps", "metadata: {name: stuck, finalizers: ["+hold+"]}")
	s.Create(configMaps, named("staying"))
	s.Delete(configMaps + "/going")
	s.Delete(namespaces + "/shop")
	assert.Contains(t, s.owner.warns("copy web --to-name copied"), `configmaps "default/going" was being deleted, and is left out`)
	copied := s.organization.InProject("copied")
	assert.Equal(t, []string{"staying"}, copied.Get("/api/v1/configmaps").Names())
	assert.Empty(t, copied.Get(secrets).Names())
	assert.Equal(t, []string{"default"}, copied.Get(namespaces).Names())
}

func TestAnObjectThatOnlyItsOwnVersionAcceptsIsCloned(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.addGizmo("large", "v1beta1", 500)
	s.Patch(strings.Replace(shopsGizmos, "v1", "v1beta1", 1)+"/large/status", "status: {phase: Done}")
	s.owner.run("create clone --from web")
	assert.Equal(t, stateOf(t, s.Client, everyGizmo), stateOf(t, s.organization.InProject("clone"), everyGizmo))
}

func TestOverwritingANamespaceConverges(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	s.Create(namespaces, "{metadata: {name: team, labels: {lost: soon}}, spec: {finalizers: [kubernetes, example.com/first]}}")
	s.Patch(namespaces+"/default", "metadata: {finalizers: ["+hold+"]}")
	s.owner.run("copy web --to-name copied")
	copied := s.organization.InProject("copied")
	assert.Equal(t, "[kubernetes example.com/first]", copied.Get(namespaces+"/team").Field("spec", "finalizers"))

	s.Patch(namespaces+"/team", "metadata: {labels: {lost: null}, finalizers: ["+hold+"]}")
	s.Want(http.StatusOK, http.MethodPut, namespaces+"/team/finalize", strings.Replace(s.Get(namespaces+"/team").Body, `"example.com/first"`, `"example.com/second"`, 1))
	assert.Contains(t, s.owner.fails("copy web --to-name copied"), "metadata.labels.lost is added")
	s.owner.run("copy web --to-name copied --overwrite")
	assert.Equal(t, stateOf(t, s.Client), stateOf(t, copied))
}

// namedIn returns the objects that a failed import names, as stateOf does.
func namedIn(refusal string) (names []string) {
	for _, match := range regexp.MustCompile(`(?m)^  (\w+)\S* "(\w+)/([\w-]+)"`).FindAllStringSubmatch(refusal, -1) {
		names = append(names, strings.Join(match[1:], " "))
	}
	return names
}

func TestEveryImportEndsEqualOrNamesExactlyWhatDiffers(t *testing.T) {
	t.Parallel()
	first, outcomes := newShop(t), sets.New[int]()
	for seed := range uint64(12) {
		random, s := rand.New(rand.NewPCG(2026, seed)), first.another(fmt.Sprint("p", seed))
		oneIn := func(n int) bool { return random.IntN(n) == 0 }
		if oneIn(2) {
			s.needParameter()
		}
		if oneIn(2) {
			s.plantMarigolds([]string{"CREATE", "CREATE", "CREATE, UPDATE"}[random.IntN(3)])
		}
		// deletions says how often a controller deletes each gizmo.
		var deletions sync.Map
		for i := range 8 {
			name, version, size := fmt.Sprint("g", i), "v1", 1+random.IntN(20)
			if oneIn(4) {
				version, size = "v1beta1", 1+random.IntN(300)
			}
			created, path := s.addGizmo(name, version, size).Object(), strings.Replace(shopsGizmos, "v1", version, 1)+"/"+name
			if oneIn(2) {
				s.Patch(path+"/status?fieldManager=controller", "status: {phase: Done}")
			}
			switch {
			case oneIn(4):
				s.Create(namespaces+"/shop/secrets", dependentOf(name, created))
			case oneIn(6):
				deletions.Store(name, []int{1, 1, 100}[random.IntN(3)])
			}
		}
		if oneIn(3) {
			s.tighten(15)
		}
		want, command := s.exportAndLose()
		target := s.Client
		if oneIn(2) {
			command, target = "import "+s.name+"-copy --file"+strings.Split(command, "--file")[1], s.organization.InProject(s.name+"-copy")
		}
		result := harness.Run(t, s.meddled(func(project *harness.Client, name string) {
			if left, isDue := deletions.Load(name); isDue && left.(int) > 0 {
				deletions.Store(name, left.(int)-1)
				project.Delete(shopsGizmos + "/" + name)
			}
		}).command(command))

		got, different := stateOf(t, target, everyGizmo), []string{}
		for name := range sets.KeySet(want).Union(sets.KeySet(got)) {
			if !reflect.DeepEqual(want[name], got[name]) {
				different = append(different, name)
			}
		}
		require.ElementsMatch(t, different, namedIn(result.Stderr), "seed %d: %s", seed, result.Stderr)
		require.Equal(t, min(len(different), 1), result.Code, "seed %d: %s", seed, result.Stderr)
		outcomes.Insert(result.Code)
	}
	assert.Len(t, outcomes, 2, "some runs should end equal, and some not")
}
