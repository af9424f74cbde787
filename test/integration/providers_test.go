package integration_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	providers   = "/apis/tenantplane.io/v1alpha1/providers"
	enrollments = "/apis/tenantplane.io/v1alpha1/enrollments"
	offers      = "/apis/tenantplane.io/v1alpha1/offers"
	enrollment  = enrollments + "/certs"

	certsRules = `[{apiGroups: [example.com], resources: ["*"], verbs: ["*"]},
  {apiGroups: [""], resources: [secrets], verbs: ["*"], selector: {matchLabels: {shared: "yes"}}}]`
	enrollInCerts = "{apiVersion: tenantplane.io/v1alpha1, kind: Enrollment, metadata: {name: certs}}"
)

func providerManifest(name, spec string) string {
	return fmt.Sprintf("{apiVersion: tenantplane.io/v1alpha1, kind: Provider, metadata: {name: %s}, spec: {%s}}", name, spec)
}

// startCerts registers the provider certs, whose home is vendor. It returns its service account's client at the platform.
func startCerts(s *harness.Server, spec string) *harness.Client {
	home := s.Organization("vendor", "carol").Project("vendor")
	s.Admin.Create(providers, providerManifest("certs", "home: vendor, subjects: [{kind: ServiceAccount, namespace: default, name: controller}], "+spec))
	home.Create(serviceAccounts, named("controller"))
	return s.As(home.Create(serviceAccounts+"/controller/token", "spec: {}").Field("status", "token"))
}

func sharedSecret(name string) string {
	return fmt.Sprintf(`metadata: {name: %s, labels: {shared: "yes"}}`, name)
}

func TestOfferedGroupsAreOnlyForTheProvidersProjects(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string][]string{"filter off": nil, "filter on": {harness.FilterOn}} {
		t.Run(name, func(t *testing.T) {
			s := harness.Start(t, flags...)
			widgets, acme := defineWidgets(s), s.Organization("acme", "alice")
			enrolled, other, early := acme.Project("enrolled"), acme.Project("other"), acme.Project("early")
			early.Create(widgets, widget("name: old"))
			certs := startCerts(s, "offers: [example.com], rules: "+certsRules)
			enrolled.Create(enrollments, enrollInCerts)

			surfaces := []string{"/apis", "/apis/example.com", "/apis/example.com/v1", "/openapi/v2", "/openapi/v3", "/openapi/v3/apis/example.com/v1", harness.CRDs}
			for _, c := range []*harness.Client{enrolled, early, s.As("carol").InProject("vendor")} {
				for _, path := range surfaces {
					c.AwaitBody(path, "example.com")
				}
				c.Get(widgets)
			}
			for _, c := range []*harness.Client{other, acme, s.As("bob").InProject("enrolled"), certs.InProject("other")} {
				for _, path := range append(surfaces, widgets) {
					response := c.Do(http.MethodGet, path, "")
					if response.Code == http.StatusOK {
						assert.Empty(t, regexp.MustCompile(`[^\\]"(Widget"|(apis/)?example.com["/])`).FindString(response.Body), path)
					}
				}
				assert.NotContains(t, aggregated(c).Get("/apis").Body, "example.com")
			}
			other.Want(http.StatusNotFound, http.MethodPost, widgets, widget("name: w"))
			s.Admin.InProject("other").Want(http.StatusNotFound, http.MethodPost, widgets, widget("name: w"))
			assert.Equal(t, []string{"old"}, early.Get(widgets).Names())
			certs.InProject("early").Want(http.StatusForbidden, http.MethodGet, widgets, "")
			assert.Contains(t, aggregated(certs).Get("/apis").Body, "widgets", "its client finds its kinds at the platform")

			for project, why := range map[string]string{"other": "only its home", "enrolled": "has enabled it", "early": "for as long as it holds", "vendor": "is its home"} {
				result := apiserver(t, "policy", "explain", "widgets", "--project", project, "--kubeconfig", s.Kubeconfig())
				assert.Contains(t, result.Stdout, why)
				assert.Equal(t, project == "other", result.Code == 1, project)
			}

			enrolled.Create(widgets, widget("name: w"))
			enrolled.Want(http.StatusForbidden, http.MethodPatch, widgets+"/w/status", "status: {phase: Faked}")
			assert.Equal(t, "Up", certs.InProject("enrolled").Patch(widgets+"/w/status", "status: {phase: Up}").Field("status", "phase"))
		})
	}
}

func TestNothingWidensUntilTheProjectAccepts(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, certs := defineWidgets(s), startCerts(s, "offers: [example.com], rules: "+certsRules).InProject("web")
	web := s.Organization("acme", "alice").Project("web")
	alice := plugin{t: t, kubeconfig: web.Kubeconfig()}
	web.Create(clusterRoleBindings, binding("admin", "User", "bob"))
	s.As("bob").InProject("web").AwaitCode(http.StatusOK, offers)
	harness.Until(t, "admin's right to enroll", func() bool {
		return strings.Contains(s.As("bob").InProject("web").Want(http.StatusForbidden, http.MethodPost, enrollments, enrollInCerts).Body, "not currently held")
	})

	assert.Contains(t, alice.fails("enable certs"), "nothing was changed")
	certs.Want(http.StatusForbidden, http.MethodGet, widgets, "")
	assert.Regexp(t, "(?s)Secrets labelled shared=yes.*example.com", alice.run("enable certs --yes"))
	certs.Get(widgets)
	assert.Regexp(t, `Provider\s+certs`, alice.run("members"))
	s.Admin.AwaitBody(providers+"/certs", `"projects":1`)

	s.Admin.Patch(providers+"/certs", `spec: {rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]}`)
	web.AwaitBody(enrollment, `"pending"`)
	assert.Contains(t, alice.run("providers"), "AsksForMore")
	certs.Want(http.StatusForbidden, http.MethodGet, configMaps, "")
	assert.Contains(t, alice.run("enable certs --yes"), "get tokens of the project's service accounts")
	certs.Get(configMaps)
	assert.NotContains(t, web.Get(enrollment).Body, `"pending"`)
	certs.Want(http.StatusForbidden, http.MethodPatch, enrollment, "metadata: {labels: {a: b}}")

	web.Create(widgets, widget("name: w"))
	assert.Contains(t, alice.fails("disable certs --yes"), "holds 1 widgets.example.com")
	assert.Contains(t, web.Want(http.StatusForbidden, http.MethodPatch, enrollment, "spec: {rules: []}").Body, "would take for deleted")
	alice.run("disable certs --yes --force")
	certs.Want(http.StatusForbidden, http.MethodGet, widgets, "")
	assert.Equal(t, []string{"w"}, web.Get(widgets).Names())
}

func TestAProvidersNamesGiveALaterOwnerNothing(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	certs, acme := startCerts(s, "rules: "+certsRules), s.Organization("acme", "alice")
	web := acme.Project("web")
	web.Create(enrollments, enrollInCerts)
	// A binding to the project's own account of the same name is not about the provider's.
	web.Create(clusterRoleBindings, binding("cluster-admin", "ServiceAccount", "controller"))
	certs.InProject("web").Want(http.StatusForbidden, http.MethodGet, configMaps, "")
	certs.In(scope.ForOrganization("acme")).Want(http.StatusUnauthorized, http.MethodGet, harness.Projects, "")

	s.Admin.Delete(providers + "/certs")
	s.Admin.Create(providers, providerManifest("certs", "subjects: [{kind: User, name: bob}], rules: "+certsRules))
	s.As("bob").InProject("web").Want(http.StatusForbidden, http.MethodGet, secrets, "")
	certs.InProject("web").Want(http.StatusUnauthorized, http.MethodGet, secrets, "")
	web.AwaitCode(http.StatusNotFound, enrollment)

	s.Admin.Create(providers, providerManifest("dns", "home: vendor, subjects: [{kind: ServiceAccount, namespace: default, name: controller}], rules: "+certsRules))
	web.Create(enrollments, strings.Replace(enrollInCerts, "certs", "dns", 1))
	certs.InProject("web").Get(secrets)
	assert.Contains(t, s.Admin.Delete(harness.Projects+"/vendor?dryRun=All").Header.Get("Warning"), "home of the provider dns")
	deleteProject(s, "vendor")
	assert.NotContains(t, acme.Project("late").Get(offers).Names(), "dns")
	s.FreeName("vendor")
	squatter := s.As(accountToken(acme.Project("vendor"), "controller", "view"))
	squatter.InProject("web").Want(http.StatusUnauthorized, http.MethodGet, secrets, "")
}

func TestAProviderFinishesInAProjectThatIsBeingDeleted(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, certs := defineWidgets(s), startCerts(s, "offers: [example.com], rules: "+certsRules)
	web := s.Organization("acme", "alice").Project("web")
	web.Create(enrollments, enrollInCerts)
	web.Create(widgets, widget("name: w, finalizers: ["+hold+"]"))
	web.Create(secrets, `metadata: {name: key, labels: {shared: "yes"}, finalizers: [`+hold+`]}`)
	projects := certs.Watch(harness.Projects)

	s.Admin.Delete(harness.Projects + "/web")
	for _, path := range []string{widgets + "/w", secrets + "/key"} {
		certs.InProject("web").AwaitBody(path, "deletionTimestamp")
		certs.InProject("web").Patch(path, release)
	}
	s.Admin.AwaitCode(http.StatusNotFound, harness.Projects+"/web")
	for event := projects.Next(); event.Type != "DELETED"; event = projects.Next() {
		assert.Equal(t, "web", event.Object.Name)
	}
}

func TestAProviderAndItsCustomersHaveBudgetsApart(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--max-watches-per-project=2")
	certs, web := startCerts(s, "rules: "+certsRules), s.Organization("acme", "alice").Project("web")
	web.Create(enrollments, enrollInCerts)
	s.Admin.Patch(providers+"/certs", `metadata: {annotations: {tenantplane.io/max-watches: "3"}}`)

	web.Watch(secrets)
	certs.InProject("web").Watch(secrets)
	certs.In(scope.ForAllProjects()).Watch("/api/v1/secrets")
	web.Watch(secrets)
	web.Want(http.StatusTooManyRequests, http.MethodGet, secrets+"?watch=true", "")
	certs.Watch(harness.Projects)
	assert.Contains(t, certs.InProject("web").Want(http.StatusTooManyRequests, http.MethodGet, secrets+"?watch=true", "").Body, "Provider certs has reached its limit of 3")
}

func TestAnAutomaticProviderFollowsItsSelector(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	web := acme.Project("web")
	certs := startCerts(s, "enrollment: Automatic, projectSelector: {matchLabels: {tenantplane.io/tier: gold}}, rules: "+certsRules)
	assert.Empty(t, web.Get(offers).Names())
	assert.Contains(t, web.Want(http.StatusForbidden, http.MethodPost, enrollments, enrollInCerts).Body, "no provider of that name is open")

	s.Admin.Patch(harness.Organizations+"/acme", "metadata: {labels: {tenantplane.io/tier: gold}}")
	certs.InProject("web").AwaitCode(http.StatusOK, secrets)
	acme.Project("db").AwaitCode(http.StatusOK, enrollment)
	web.Want(http.StatusForbidden, http.MethodDelete, enrollment+"?gracePeriodSeconds=0", "")
	web.Want(http.StatusForbidden, http.MethodPatch, enrollment, "metadata: {finalizers: [example.com/hold]}")
	plugin{t: t, kubeconfig: acme.Kubeconfig()}.run("create clone --from web --with-members")

	s.Admin.Patch(providers+"/certs", `spec: {rules: [{apiGroups: [""], resources: [configmaps], verbs: [list]}]}`)
	certs.InProject("web").AwaitCode(http.StatusOK, configMaps)
	assert.Contains(t, s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPatch, providers+"/certs", "spec: {enrollment: Consent}").Body, "never consented")
	s.Admin.Patch(harness.Organizations+"/acme", "metadata: {labels: {tenantplane.io/tier: null}}")
	certs.InProject("web").AwaitCode(http.StatusForbidden, configMaps)
}

func TestAProviderComesWithACloneOnlyIfMembersDo(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, certs, acme := defineWidgets(s), startCerts(s, "offers: [example.com], rules: "+certsRules), s.Organization("acme", "alice")
	web, alice := acme.Project("web"), plugin{t: t, kubeconfig: acme.Kubeconfig()}
	web.Create(enrollments, enrollInCerts)

	assert.Contains(t, alice.warns("create plain --from web"), "the provider certs is not enabled")
	certs.InProject("plain").Want(http.StatusForbidden, http.MethodGet, secrets, "")
	web.Create(widgets, widget("name: w"))
	assert.Contains(t, alice.fails("create refused --from web"), "have enabled the provider certs")
	assert.Contains(t, alice.warns("create refused --from web --with-members"), "enables the provider certs", "the refusal left no project behind")
	assert.Equal(t, []string{"w"}, certs.InProject("refused").Get(widgets).Names())
}

func TestAnArchiveDoesNotEnableALaterProviderOfTheSameName(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	startCerts(s, "rules: "+certsRules)
	web, file := s.Organization("acme", "alice").Project("web"), archiveFlag(t)
	web.Create(enrollments, enrollInCerts)
	owner := plugin{t: t, kubeconfig: s.As(accountToken(web, "robot", "tenantplane:owner")).InProject("web").Kubeconfig()}
	owner.warns("export web" + file)

	s.Admin.Delete(providers + "/certs")
	web.AwaitCode(http.StatusNotFound, enrollment)
	s.Admin.Create(providers, providerManifest("certs", "subjects: [{kind: User, name: bob}], rules: "+certsRules))
	assert.Contains(t, owner.fails("import web --with-members"+file), "is not the one of that name")
	s.As("bob").InProject("web").Want(http.StatusForbidden, http.MethodGet, secrets, "")
}

func TestAProviderCannotDeleteByNamingAnOwner(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	certs := startCerts(s, `rules: [{apiGroups: [""], resources: [secrets, configmaps], verbs: [patch]}, {apiGroups: [""], resources: [configmaps], verbs: [delete]}]`)
	web := s.Organization("acme", "alice").Project("web")
	web.Create(enrollments, enrollInCerts)
	const doom = "metadata: {ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: gone, uid: 11111111-1111-1111-1111-111111111111}]}"
	for collection, code := range map[string]int{secrets: http.StatusForbidden, configMaps: http.StatusOK} {
		web.Create(collection, named("x"))
		certs.InProject("web").Patch(collection+"/x", "metadata: {labels: {a: b}}")
		certs.InProject("web").Want(code, http.MethodPatch, collection+"/x", doom)
	}
}

func TestAProviderIsShownNothingOfThePastOrOfWhatItHasLost(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	certs, web := startCerts(s, "rules: "+certsRules), s.Organization("acme", "alice").Project("web")
	all, one := certs.In(scope.ForAllProjects()), certs.InProject("web")
	const everywhere = "/api/v1/secrets"
	before := web.Create(secrets, sharedSecret("gone")).Object().ResourceVersion
	web.Delete(secrets + "/gone")
	web.Create(secrets, sharedSecret("kept"))
	web.Create(enrollments, enrollInCerts)

	assert.Empty(t, all.Get(everywhere+"?resourceVersionMatch=Exact&resourceVersion="+before).Names())
	one.Want(http.StatusGone, http.MethodGet, secrets+"?resourceVersionMatch=Exact&resourceVersion="+before, "")
	assert.Equal(t, http.StatusGone, one.Watch(secrets+"?resourceVersion="+before).Next().Code)
	resumed, inOne := all.Watch(everywhere+"?resourceVersion="+before), one.Watch(secrets)
	assert.Equal(t, "ADDED kept", resumed.Next().String())
	assert.Equal(t, "ADDED kept", inOne.Next().String())

	during := web.Create(secrets, sharedSecret("later")).Object().ResourceVersion
	web.Delete(enrollment)
	web.Create(secrets, sharedSecret("after"))
	assert.Equal(t, []string{"ADDED later", "ERROR "}, inOne.Rest())
	assert.Equal(t, []string{"ADDED later", "DELETED kept", "DELETED later"}, []string{resumed.Next().String(), resumed.Next().String(), resumed.Next().String()})
	assert.Empty(t, all.Get(everywhere+"?resourceVersionMatch=Exact&resourceVersion="+during).Names())
	assert.Equal(t, http.StatusGone, all.Watch(everywhere+"?resourceVersion="+during).Next().Code)
}
