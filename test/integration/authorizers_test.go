package integration_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// authorizationWebhook lets carol do anything in project a, and keeps everyone from Secrets there.
func authorizationWebhook(t *testing.T) (kubeconfig string) {
	return webhookConfig(t, func(review *authorizationv1.SubjectAccessReview) {
		inA := fmt.Sprint(review.Spec.Extra["iam.miloapis.com/parent-name"]) == "[a]"
		review.Status.Denied = inA && review.Spec.ResourceAttributes != nil && review.Spec.ResourceAttributes.Resource == "secrets"
		review.Status.Allowed = inA && review.Spec.User == "carol" && !review.Status.Denied
	})
}

func webhookConfig(t *testing.T, decide func(*authorizationv1.SubjectAccessReview)) (kubeconfig string) {
	webhook := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var review authorizationv1.SubjectAccessReview
		assert.NoError(t, json.NewDecoder(req.Body).Decode(&review))
		decide(&review)
		assert.NoError(t, json.NewEncoder(w).Encode(review))
	}))
	t.Cleanup(webhook.Close)
	return harness.WriteFile(t, "webhook.yaml", fmt.Sprintf(`--- # A kubeconfig.
{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}],
  clusters: [{name: c, cluster: {server: %q, insecure-skip-tls-verify: true}}]}`, webhook.URL))
}

func TestAnAuthorizationWebhookWorksBesideRBAC(t *testing.T) {
	t.Parallel()
	config := authorizationWebhook(t)
	for modes, ownerGetsSecrets := range map[string]int{"Webhook,RBAC": http.StatusForbidden, "RBAC,Webhook": http.StatusOK} {
		s := harness.Start(t, "--authorization-mode", modes, "--authorization-webhook-config-file", config, "--authorization-webhook-version=v1")
		acme, carol := s.Organization("acme", "alice"), s.As("carol")
		acme.Project("a").Want(ownerGetsSecrets, http.MethodGet, secrets, "")
		acme.Project("b").Get(secrets)
		carol.InProject("a").Get(configMaps)
		carol.InProject("b").Want(http.StatusForbidden, http.MethodGet, configMaps, "")
		carol.InProject("a").Want(http.StatusNotFound, http.MethodGet, "/metrics", "")
		require.Equal(t, http.StatusForbidden, carol.InProject("a").With("Impersonate-User", "alice").Do(http.MethodGet, configMaps, "").Code)
	}
}

func TestTheAuthorizationConfigReloads(t *testing.T) {
	t.Parallel()
	const rbac = "{type: RBAC, name: rbac}"
	webhook := fmt.Sprintf(`{type: Webhook, name: hook, webhook: {timeout: 30s, failurePolicy: Deny, subjectAccessReviewVersion: v1,
  connectionInfo: {type: KubeConfigFile, kubeConfigFile: %q}}}`, authorizationWebhook(t))
	listing := func(authorizers ...string) string {
		return "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthorizationConfiguration\nauthorizers: [" + strings.Join(authorizers, ", ") + "]"
	}
	file := harness.WriteFile(t, "authorization.yaml", listing(rbac))
	change := func(authorizers ...string) {
		require.NoError(t, os.WriteFile(file, []byte(listing(authorizers...)), 0o600))
	}
	s := harness.Start(t, "--authorization-config", file, "-v=2")
	owner, carol := s.Organization("acme", "alice").Project("a"), s.As("carol").InProject("a")
	carol.Want(http.StatusForbidden, http.MethodGet, configMaps, "")

	change(rbac, webhook, "{type: AlwaysDeny, name: alwaysdeny}")
	carol.AwaitCode(http.StatusOK, configMaps)
	owner.Get(secrets)

	change(webhook, rbac)
	owner.AwaitCode(http.StatusForbidden, secrets)
	owner.Get(configMaps)

	change(webhook)
	harness.Until(t, "upstream's report of the refusal", func() bool { return strings.Contains(s.Logs(), "missing required types") })
	// Upstream's chain reads the file on its own, and decides no request.
	harness.Until(t, "our own chain's refusal", func() bool { return strings.Contains(s.Logs(), "Keeping the last good authorizers") })
	owner.Get(configMaps)

	change(rbac)
	carol.AwaitCode(http.StatusForbidden, configMaps)
	owner.Get(secrets)
}
