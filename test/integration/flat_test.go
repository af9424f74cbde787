package integration_test

import (
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/metadata/metadatainformer"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestAFlatClusterShowsItsProjectsAndItsHome(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	flat, acme := startFlat(t, s, flatSpec), s.Organization("acme", "alice")
	web, other, home := enrolledProject(acme, "web"), acme.Project("other"), s.As("carol").InProject("vendor")
	web.Patch(allNamespaces+"/default", "metadata: {labels: {tenantplane.io/project: vendor}}")
	for _, project := range []*harness.Client{web, other, home} {
		project.Create(configMaps, named("settings"))
	}
	inWeb, atHome := flat.nameOf("web", "default"), flat.nameOf("vendor", "default")
	assert.Regexp(t, "^web-default--[a-z2-7]{26}$", inWeb)
	assert.ElementsMatch(t, []string{inWeb, atHome}, flat.Get(allNamespaces).Names())
	assert.Equal(t, "acme", flat.Get(allNamespaces + "/" + inWeb).Object().Labels["tenantplane.io/organization"])
	assert.Len(t, flat.Get("/api/v1/configmaps").Names(), 2)
	flat.Want(http.StatusNotFound, http.MethodGet, configMaps+"/settings", "")
	flat.Want(http.StatusForbidden, http.MethodPost, allNamespaces, named("new"))
	flat.Want(http.StatusForbidden, http.MethodDelete, allNamespaces+"/"+inWeb, "")
	web.Create(allNamespaces, named("former"))
	former := flat.nameOf("web", "former")
	web.Delete(allNamespaces + "/former")
	web.AwaitCode(http.StatusNotFound, allNamespaces+"/former")
	for _, name := range []string{"new", former} {
		flat.With("Content-Type", "application/apply-patch+yaml").
			Want(http.StatusForbidden, http.MethodPatch, allNamespaces+"/"+name+"?fieldManager=x", "{apiVersion: v1, kind: Namespace, metadata: {name: "+name+"}}")
	}

	written := plugin{t: t, kubeconfig: home.Kubeconfig()}.run("kubeconfig --provider certs --flat")
	assert.Contains(t, written, "namespace: "+atHome)
	assert.Len(t, harness.FromKubeconfig(t, harness.WriteFile(t, "kubeconfig", written)).Get(allNamespaces).Names(), 2)

	s.Kill()
	s.Start()
	assert.Equal(t, inWeb, flat.nameOf("web", "default"), "a name never changes")
	everywhere, inOne := flat.Watch("/api/v1/configmaps"), coreIn(inWeb, "configmaps")
	everywhere.Next()
	everywhere.Next()
	web.Delete(enrollment + "?propagationPolicy=Foreground")
	web.AwaitCode(http.StatusNotFound, enrollment)
	gone := everywhere.Next()
	assert.Equal(t, "DELETED "+inWeb, gone.Type+" "+gone.Object.Namespace)
	flat.Want(http.StatusNotFound, http.MethodGet, inOne+"/settings", "")
	waiting := flat.Watch(inOne)
	web.Create(enrollments, enrollInCerts)
	assert.Equal(t, inWeb, waiting.Next().Object.Namespace)
	assert.Equal(t, inWeb, everywhere.Next().Object.Namespace)

	deleteProject(s, "web")
	assert.Equal(t, inWeb, everywhere.Next().Object.Namespace)
	enrolledProject(acme, "web").Create(configMaps, named("settings"))
	assert.NotEqual(t, inWeb, everywhere.Next().Object.Namespace)
	flat.Want(http.StatusNotFound, http.MethodGet, inOne+"/settings", "")
}

func TestAFlatClusterIsOnlyForItsProviderAsThat(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	flat, acme := startFlat(t, s, `rules: [{apiGroups: [""], resources: [secrets], verbs: ["*"], selector: {matchLabels: {shared: "yes"}}},
{apiGroups: [""], resources: [namespaces], verbs: [list]}]`), s.Organization("acme", "alice")
	web := enrolledProject(acme, "web")
	web.Create(secrets, sharedSecret("shared"))
	web.Create(secrets, named("private"))
	acme.Project("other").Create(secrets, sharedSecret("not-enrolled"))
	s.As("carol").InProject("vendor").Create(secrets, named("own"))
	inWeb := flat.nameOf("web", "default")
	for _, path := range []string{"/api", "/api/v1/secrets", coreIn(inWeb, "secrets"), coreIn("default", "secrets")} {
		for _, caller := range []*harness.Client{s.Admin, s.As("alice"), s.As("carol")} {
			flatClientOf(t, caller, "certs").Want(http.StatusForbidden, http.MethodGet, path, "")
			flatClientOf(t, caller, "absent").Want(http.StatusForbidden, http.MethodGet, path, "")
		}
	}

	// bob's own grants must add nothing there.
	s.Admin.Patch(providers+"/certs", "spec: {subjects: [{kind: User, name: bob}]}")
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "User", "bob"))
	s.As("bob").InProject("other").AwaitCode(http.StatusOK, secrets)
	bob := flatClientOf(t, s.As("bob"), "certs")
	assert.ElementsMatch(t, []string{"shared", "own"}, bob.Get("/api/v1/secrets").Names())
	bob.Want(http.StatusNotFound, http.MethodGet, coreIn(inWeb, "secrets/private"), "")
	assert.Contains(t, bob.Want(http.StatusForbidden, http.MethodGet, coreIn(inWeb, "configmaps"), "").Field("message"), inWeb)
	bob.Want(http.StatusForbidden, http.MethodGet, harness.Projects, "")
	bob.Want(http.StatusForbidden, "IMPERSONATE", "/apis", "")

	open := bob.Watch("/api/v1/secrets?fieldSelector=metadata.name=squatters")
	deleteProject(s, "vendor")
	s.FreeName("vendor")
	acme.Project("vendor").Create(secrets, named("squatters"))
	assert.Empty(t, open.Rest())
	assert.Contains(t, bob.Want(http.StatusForbidden, http.MethodGet, "/api/v1/secrets", "").Body, "home project")
}

func TestAFlatClusterHasItsProvidersKinds(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, enforcementOn)
	flat := startFlat(t, s, flatSpec)
	s.CRD("other.example.com", "Gadget", "Namespaced", "")
	for _, isLegacy := range []bool{false, true} {
		client := discovery.NewDiscoveryClientForConfigOrDie(flat.Config)
		client.UseLegacyDiscovery = isLegacy
		lists, err := client.ServerPreferredResources()
		require.NoError(t, err)
		var names []string
		for _, list := range lists {
			for _, resource := range list.APIResources {
				names = append(names, resource.Name)
			}
		}
		assert.ElementsMatch(t, strings.Fields(`configmaps secrets events events namespaces leases widgets pods ingresses
			customresourcedefinitions selfsubjectreviews selfsubjectaccessreviews selfsubjectrulesreviews`), names)
	}
	for _, path := range []string{"/openapi/v2", "/openapi/v3"} {
		assert.NotContains(t, flat.AwaitBody(path, "apis/example.com/v1").Body, "apis/other.example.com")
	}
	assert.Contains(t, flat.Get("/openapi/v3/apis/example.com/v1?hash=stale").Body, `"Widget"`)
	assert.Contains(t, flat.Get(harness.CRDs).Names(), "widgets.example.com")
	flat.Want(http.StatusForbidden, http.MethodDelete, harness.CRDs+"/widgets.example.com", "")

	typed := informers.NewSharedInformerFactory(flat.Kube(), 0).Core().V1().Pods().Informer()
	ingresses := networkingv1.SchemeGroupVersion.WithResource("ingresses")
	partial := metadatainformer.NewSharedInformerFactory(metadata.NewForConfigOrDie(flat.Config), 0).ForResource(ingresses).Informer()
	go typed.RunWithContext(t.Context())
	go partial.RunWithContext(t.Context())
	harness.Until(t, "the informers of empty kinds", func() bool { return typed.HasSynced() && partial.HasSynced() })
	s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPatch, providers+"/certs", "spec: {emptyKinds: [{apiVersion: apps, kind: Deployment, resource: deployments}]}")
	pods := coreIn(flat.nameOf("vendor", "default"), "pods")
	assert.Equal(t, "PodList", flat.Get(pods).Field("kind"))
	assert.Empty(t, flat.Watch(pods+"?timeoutSeconds=1").Rest())
	flat.Want(http.StatusNotFound, http.MethodGet, pods+"/x", "")
	assert.Contains(t, flat.Want(http.StatusForbidden, http.MethodPost, pods, named("x")).Body, "always empty")
	flat.Want(http.StatusNotFound, http.MethodGet, "/api/v1/services", "")
}

func TestAFlatClustersReviewsAgreeWithItsAnswers(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	flat, acme := startFlat(t, s, flatSpec), s.Organization("acme", "alice")
	enrolledProject(acme, "web")
	enrolledProject(acme, "frozen").Create(configMaps, named("kept"))
	acme.Project("wary").Create(enrollments, `{apiVersion: tenantplane.io/v1alpha1, kind: Enrollment, metadata: {name: certs},
spec: {rules: [{apiGroups: [""], resources: [namespaces], verbs: [list]}]}}`)
	plugin{t: t, kubeconfig: s.Kubeconfig()}.run("suspend frozen --reason Administrative")
	web, frozen, wary, home := flat.nameOf("web", "default"), flat.nameOf("frozen", "default"), flat.nameOf("wary", "default"), flat.nameOf("vendor", "default")

	for namespace, code := range map[string]int{web: http.StatusCreated, home: http.StatusCreated, frozen: http.StatusForbidden, wary: http.StatusForbidden} {
		flat.Want(code, http.MethodPost, coreIn(namespace, "configmaps"), named("new"))
	}
	assert.ElementsMatch(t, []string{"kept", "new", "new"}, flat.Get("/api/v1/configmaps").Names())
	for asked, isAllowed := range map[string]bool{
		"verb: create, resource: configmaps, namespace: " + web:                          true,
		"verb: create, resource: configmaps, namespace: " + frozen:                       false,
		"verb: create, resource: configmaps, namespace: " + wary:                         false,
		"verb: update, group: coordination.k8s.io, resource: leases, namespace: " + home: true,
		"verb: update, group: coordination.k8s.io, resource: leases, namespace: " + web:  false,
		"verb: watch, resource: secrets":                                                 true,
		"verb: list, resource: serviceaccounts":                                          false,
		"verb: get, resource: namespaces, name: " + web:                                  true,
		"verb: delete, resource: namespaces, name: " + web:                               false,
		"verb: list, resource: pods":                                                     true,
		"verb: create, resource: pods":                                                   false,
	} {
		review := flat.Create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "spec: {resourceAttributes: {"+asked+"}}")
		assert.Equal(t, strconv.FormatBool(isAllowed), review.Field("status", "allowed"), asked)
	}
	const rules = "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews"
	assert.Contains(t, flat.Create(rules, "spec: {namespace: "+web+"}").Body, "configmaps")
	assert.NotContains(t, flat.Create(rules, "spec: {namespace: "+wary+"}").Body, "configmaps")
}

func TestAWriteToAFlatClusterIsItsProjectsOwn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	flat, acme := startFlat(t, s, flatSpec), s.Organization("acme", "alice")
	web := enrolledProject(acme, "web")
	s.Admin.Create("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies", `{metadata: {name: echo}, spec: {
matchConstraints: {resourceRules: [{apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE]}]},
validations: [{expression: "object.metadata.name != 'echo'", messageExpression: "'saw ' + request.namespace + ' ' + object.spec.ref.namespace"}]}}`)
	s.Admin.Create("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings", "{metadata: {name: echo}, spec: {policyName: echo, validationActions: [Deny]}}")
	web.Create(allNamespaces, named(longNamespace))
	inWeb, long, home := flat.nameOf("web", "default"), flat.nameOf("web", longNamespace), flat.nameOf("vendor", "default")

	harness.Until(t, "the policy", func() bool {
		answer := flat.Do(http.MethodPost, widgetsIn(inWeb)+"?dryRun=All", widgetWith("echo", "ref: {namespace: "+long+"}"))
		return strings.Contains(answer.Body, "saw default "+longNamespace)
	})
	flat.Create(widgetsIn(inWeb), widgetWith("w", "targets: [{namespace: "+inWeb+"}, {namespace: "+long+"}]"))
	assert.NotContains(t, web.Get(widgetsIn("default")+"/w").Body, "--")
	for _, elsewhere := range []string{home, "default"} {
		flat.Want(http.StatusUnprocessableEntity, http.MethodPatch, widgetsIn(inWeb)+"/w", "spec: {ref: {namespace: "+elsewhere+"}}")
	}
	flat.With("Content-Type", "application/json-patch+json").Want(http.StatusUnprocessableEntity, http.MethodPatch, widgetsIn(inWeb)+"/w",
		`[{"op": "copy", "from": "/spec/targets/0/namespace", "path": "/spec/note"}]`)

	// An operator must be able to write back whatever it has been shown, or its finalizer would stay.
	web.Patch(widgetsIn("default")+"/w", `spec: {ref: {namespace: "No/Such*Name"}}`)
	web.Delete(allNamespaces + "/" + longNamespace)
	web.AwaitCode(http.StatusNotFound, allNamespaces+"/"+longNamespace)
	shown := flat.Get(widgetsIn(inWeb) + "/w")
	assert.Equal(t, shown.Body, flat.Want(http.StatusOK, http.MethodPut, widgetsIn(inWeb)+"/w", shown.Body).Body)
	flat.Want(http.StatusBadRequest, http.MethodDelete, widgetsIn(inWeb)+"?fieldSelector=spec.ref.namespace!="+shown.Field("spec", "ref", "namespace"), "")
	web.Patch(widgetsIn("default")+"/w", "spec: {ref: null}")
	flat.Want(http.StatusConflict, http.MethodPut, widgetsIn(inWeb)+"/w", shown.Body)

	// What an operator has written must not lock the customer out of their own object.
	flat.Patch(widgetsIn(inWeb)+"/w/status", "status: {phase: waiting for "+home+"}")
	web.Patch(widgetsIn("default")+"/w", "spec: {size: 2, note: mine is "+inWeb+"}")
	web.Want(http.StatusForbidden, http.MethodPatch, widgetsIn("default")+"/w", "spec: {note: "+home+"}")
	assert.Contains(t, web.Want(http.StatusForbidden, http.MethodPatch, widgetsIn("default")+"/w", "spec: {ref: {namespace: "+inWeb+"}}").Body, "spec.ref.namespace holds")
	// Nor must it keep the project from being copied, or aim the operator from the copy.
	assert.Contains(t, plugin{t: t, kubeconfig: s.Kubeconfig()}.warns("create clone --organization acme --from web --with-members"), "loses its suffix")
	cloned := s.Admin.InProject("clone").Get(widgetsIn("default") + "/w")
	assert.Equal(t, "mine is web-default, waiting for vendor-default", cloned.Field("spec", "note")+", "+cloned.Field("status", "phase"))

	flat.Create(events, "{metadata: {name: about-all}, involvedObject: {kind: ClusterIssuer, name: ca}}")
	assert.Equal(t, []string{"about-all"}, s.As("carol").InProject("vendor").Get(events).Names())
}

func TestAnOwnerInAFlatClusterMustBeInItsDependentsProject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	gadgets := s.CRD("example.com", "Gadget", "Cluster", "")
	flat, web := startFlat(t, s, flatSpec), enrolledProject(s.Organization("acme", "alice"), "web")
	inWeb := flat.nameOf("web", "default")
	ownedBy := func(owner metav1.PartialObjectMetadata) string {
		return fmt.Sprintf("metadata: {name: owned, ownerReferences: [{apiVersion: %s, kind: %s, name: %s, uid: %s}]}", owner.APIVersion, owner.Kind, owner.Name, owner.UID)
	}
	gadget := flat.Create(gadgets, "{apiVersion: example.com/v1, kind: Gadget, metadata: {name: g}}").Object()
	assert.Contains(t, flat.Want(http.StatusForbidden, http.MethodPost, coreIn(inWeb, "configmaps"), ownedBy(gadget)).Body, "cannot own")
	flat.Create(coreIn(flat.nameOf("vendor", "default"), "configmaps"), ownedBy(gadget))

	assert.Equal(t, inWeb, flat.Create(coreIn(inWeb, "configmaps"), ownedBy(flat.Get(allNamespaces+"/"+inWeb).Object())).Object().OwnerReferences[0].Name)
	assert.Equal(t, inWeb, flat.Get(coreIn(inWeb, "configmaps/owned")).Object().OwnerReferences[0].Name)
	assert.Equal(t, "default", web.Get(configMaps + "/owned").Object().OwnerReferences[0].Name)
}

func TestAReviewOfAnotherUserIsAnsweredInTheNamespacesProject(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	flat := startFlat(t, s, `rules: [{apiGroups: ["", authorization.k8s.io], resources: [namespaces, subjectaccessreviews], verbs: [list, create]}]`)
	enrolledProject(s.Organization("acme", "alice"), "web")
	for user, isAllowed := range map[string]string{"alice": "true", "carol": "false"} {
		for _, resource := range []string{"secrets", "signers, group: example.com"} {
			asked := fmt.Sprintf("spec: {user: %s, resourceAttributes: {verb: get, resource: %s, namespace: %s}}", user, resource, flat.nameOf("web", "default"))
			assert.Equal(t, isAllowed, flat.Create("/apis/authorization.k8s.io/v1/subjectaccessreviews", asked).Field("status", "allowed"), asked)
		}
	}
}

func TestAnObjectThatCannotBeReadStopsAFlatClusterForNobodyElse(t *testing.T) {
	t.Parallel()
	etcd := harness.StartEtcd(t, 1)
	s := harness.Start(t, etcd.Flag())
	flat, acme := startFlat(t, s, flatSpec), s.Organization("acme", "alice")
	enrolledProject(acme, "broken")
	web := enrolledProject(acme, "web")
	web.Create(widgetsIn("default"), widgetWith("first", ""))
	etcd.Put("/registry/example.com/widgets/broken/default/bad", "not an object")

	assert.Equal(t, []string{"first"}, flat.Get(allWidgets).Names())
	open := flat.Watch(allWidgets)
	etcd.Put("/registry/example.com/widgets/broken/default/bad", "nor is this")
	web.Create(widgetsIn("default"), widgetWith("second", ""))
	assert.Equal(t, []string{"ADDED first", "ADDED second"}, []string{open.Next().String(), open.Next().String()})
}
