package integration_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/client-go/discovery"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const premiumPolicy = `{projectSelector: {matchLabels: {tenantplane.io/tier: premium}}, rules: [{group: premium.example.com, resources: ["*"], contexts: [Project]}]}`

// sellGadgets returns a project that alone is shown the kind Gadget.
func sellGadgets(s *harness.Server, project string) *harness.Client {
	s.CRD("premium.example.com", "Gadget", "Namespaced", "Platform")
	s.Admin.Create("/apis/discovery.miloapis.com/v1alpha1/discoverycontextpolicies", policyManifest("premium", premiumPolicy))
	owner := s.Organization("real-org", "alice").Project(project)
	s.Admin.Patch(harness.Projects+"/"+project, "metadata: {labels: {tenantplane.io/tier: premium, tenantplane.io/own-apis: 'true'}}")
	owner.AwaitBody("/apis", "premium.example.com")
	return owner
}

type randomRequest struct{ method, path, body, accept string }

func newRandomRequest(random *rand.Rand) randomRequest {
	pick := func(from ...string) string { return from[random.IntN(len(from))] }
	groupVersion := pick("/api/v1", rbac, "/apis/premium.example.com/v1", "/apis/own.example.org/v1", "/apis/missing.example.com/v1",
		"/apis/resourcemanager.miloapis.com/v1alpha1", "/apis/tenantplane.io/v1alpha1", "/apis/apiextensions.k8s.io/v1", "/apis/admissionregistration.k8s.io/v1")
	resource := pick("secrets", "namespaces", "rolebindings", "gadgets", "things", "projects", "organizations", "members", "usages", "memberships",
		"customresourcedefinitions", "validatingadmissionpolicies")
	r := randomRequest{method: http.MethodGet, accept: pick("application/json", discovery.AcceptV2+",application/json")}
	const reviews = "/apis/authorization.k8s.io/v1/"
	switch random.IntN(4) {
	case 0:
		r.path = pick("/version", "/readyz", "/metrics", "/api", "/apis", "/openapi/v3", "/nothing", groupVersion, path.Dir(groupVersion), "/openapi/v3"+groupVersion)
	case 1:
		group := strings.TrimPrefix(strings.TrimPrefix(path.Dir(groupVersion), "/apis/"), "/api")
		asked := fmt.Sprintf("spec: {resourceAttributes: {verb: %s, group: %q, resource: %s, subresource: %q}}", pick("get", "create", "patch", "delete"), group, resource, pick("", "status"))
		review := [][2]string{{whoAmI, "{}"}, {reviews + "selfsubjectaccessreviews", asked}, {reviews + "selfsubjectrulesreviews", "spec: {namespace: default}"}}[random.IntN(3)]
		r.method, r.path, r.body = http.MethodPost, review[0], review[1]
	default:
		r.method, r.body = pick(http.MethodGet, http.MethodGet, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete), "{}"
		r.path = groupVersion + pick("/", "/namespaces/default/") + resource + pick("", "/x", "/x/status", "?watch=true", "?labelSelector=a")
	}
	return r
}

var varies = regexp.MustCompile(`real|fake|"(creationTimestamp|time)":"[^"]*"`)

// seenBy is all that a caller can observe of an answer.
func (r randomRequest) seenBy(c *harness.Client) string {
	response := c.With("Accept", r.accept).Do(r.method, r.path, r.body)
	if strings.HasSuffix(r.path, "rulesreviews") { // Upstream lists the rules in any order.
		response.Body = strings.Join(slices.Sorted(strings.SplitSeq(response.Body, `"`)), " ")
	}
	response.Header.Del("Audit-Id")
	response.Header.Del("Date")
	return varies.ReplaceAllString(fmt.Sprint(response.Code, response.Header, response.Body), "")
}

func TestAStrangerCannotTellWhetherATenantExists(t *testing.T) {
	t.Parallel()
	for name, gates := range map[string]string{"no filter": "", "filter": ",DiscoveryContextFilter=true", "enforcement": ",DiscoveryContextFilter=true,DiscoveryContextEnforcement=true"} {
		t.Run(name, func(t *testing.T) {
			s := harness.Start(t, "--feature-gates=ProjectAPIs=true"+gates)
			owner := sellGadgets(s, "real")
			owner.AwaitCode(http.StatusOK, admissionConfig+"validatingadmissionpolicies")
			owner.Create(harness.CRDs, harness.CRDManifest("own.example.org", "Thing", "Namespaced", ""))
			owner.AwaitBody("/apis", "own.example.org")
			owner.In(scope.ForOrganization("real-org")).Project("real-going").Create(configMaps, held("x"))
			s.Admin.Delete(harness.Projects + "/real-going")
			s.Admin.Create(suspensions, suspension("fraud", "real", "Fraud"))
			// The stranger is a customer too, and may sign up.
			s.Organization("other", "bob").Project("b")
			s.Admin.Create(clusterRoles, "{metadata: {name: sign-up}, rules: [{apiGroups: [resourcemanager.miloapis.com], resources: [organizations], verbs: [create]}]}")
			s.Admin.Create(clusterRoleBindings, binding("sign-up", "User", "bob"))
			s.As("bob").Await("/apis", "the grant", func(harness.Response) bool {
				return s.As("bob").Do(http.MethodPost, harness.Organizations+"?dryRun=All", harness.Manifest("Organization", "x")).Code == http.StatusCreated
			})

			random, stranger := rand.New(rand.NewPCG(22, 1)), s.As("bob")
			for _, pair := range [][2]scope.Scope{
				{scope.ForProject("real"), scope.ForProject("fake")}, {scope.ForProject("real-going"), scope.ForProject("fake-going")},
				{scope.ForOrganization("real-org"), scope.ForOrganization("fake-org")},
			} {
				exists, doesNot := stranger.In(pair[0]), stranger.In(pair[1])
				for range 200 {
					r := newRandomRequest(random)
					require.Equal(t, r.seenBy(doesNot), r.seenBy(exists), "%v in %s", r, pair[0])
				}
			}
			stranger.InProject("fake").Want(http.StatusForbidden, http.MethodGet, secrets+"/x", "")
			s.Admin.InProject("fake").Want(http.StatusNotFound, http.MethodGet, secrets, "")
		})
	}
}

func TestACustomerReadsNoHiddenSchemaAtThePlatform(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, harness.FilterOn)
	sellGadgets(s, "a")
	s.Admin.Create(clusterRoles, "{metadata: {name: sign-up}, rules: [{apiGroups: [resourcemanager.miloapis.com], resources: [organizations], verbs: [create]}]}")
	s.Admin.Create(clusterRoleBindings, binding("sign-up", "Group", "system:authenticated"))
	customer := s.As("bob")
	customer.AwaitBody("/apis/resourcemanager.miloapis.com/v1alpha1", "organizations")
	for _, document := range []string{"/apis", "/openapi/v2", "/openapi/v3"} {
		s.Admin.AwaitBody(document, "premium")
		assert.NotContains(t, customer.Get(document).Body, "premium", document)
	}
	customer.Want(http.StatusNotFound, http.MethodGet, "/openapi/v3/apis/premium.example.com/v1", "")
	assert.NotContains(t, customer.In(scope.ForAllProjects()).Get("/apis").Body, "premium")
	var usable []string
	for _, r := range discover(t, customer) {
		usable = append(usable, r.Resource)
	}
	assert.ElementsMatch(t, []string{"organizations", "organizations/status", "memberships", "selfsubjectreviews", "selfsubjectaccessreviews", "selfsubjectrulesreviews"}, usable)

	s.Admin.Create(roleBindings, binding("view", "User", "bob"))
	customer.AwaitBody("/apis", "premium")
}

func TestWhomAWebhookLetsInKeepsTheirDiscovery(t *testing.T) {
	t.Parallel()
	config := webhookConfig(t, func(review *authorizationv1.SubjectAccessReview) {
		asked, in := review.Spec.ResourceAttributes, fmt.Sprint(review.Spec.Extra["iam.miloapis.com/parent-name"])
		review.Status.Allowed = asked != nil && asked.Resource == "gadgets" &&
			(review.Spec.User == "carol" && in == "[a]" && asked.Namespace == "default" || review.Spec.User == "user-1" && in == "[]")
	})
	s := harness.Start(t, harness.FilterOn, "--authorization-mode=RBAC,Webhook", "--authorization-webhook-config-file", config, "--authorization-webhook-version=v1")
	sellGadgets(s, "a")
	assert.Contains(t, s.As("carol").InProject("a").Get("/apis").Body, "premium")
	assert.Contains(t, s.As("user-1").Get("/apis").Body, "premium")
	assert.NotContains(t, s.As("bob").InProject("a").Get("/apis").Body, "premium")
	assert.NotContains(t, s.As("carol").Get("/apis").Body, "premium")
}

func TestTheAuditLogSaysAllowOnlyForAGrant(t *testing.T) {
	t.Parallel()
	log := filepath.Join(t.TempDir(), "audit.log")
	s := harness.Start(t, "--audit-log-path", log, "--audit-policy-file", harness.WriteFile(t, "audit.yaml", auditEverything))
	s.Organization("acme", "alice").Project("a").Create(clusterRoleBindings, binding("view", "User", "bob"))
	for code, response := range map[int32]harness.Response{
		http.StatusForbidden: s.As("bob").InProject("missing").Do(http.MethodGet, secrets, ""),
		http.StatusNotFound:  s.As("bob").InProject("a").Do(http.MethodGet, "/apis/missing.example.com/v1/things", ""),
	} {
		require.EqualValues(t, code, response.Code)
		var event auditv1.Event
		harness.Until(t, "the record", func() bool {
			for line := range strings.Lines(readFile(t, log)) {
				if strings.Contains(line, response.Header.Get("Audit-Id")) {
					return json.Unmarshal([]byte(line), &event) == nil
				}
			}
			return false
		})
		assert.Equal(t, "forbid", event.Annotations["authorization.k8s.io/decision"])
		assert.Equal(t, code, event.ResponseStatus.Code)
	}
}
