package integration_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

func TestOnlyThePlatformWritesAGuardedStatus(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	widgets, web := defineWidgets(s), s.Organization("acme", "alice").Project("web")
	const crd = harness.CRDs + "/widgets.example.com"
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "User", "carol"))
	web.Create(widgets, widget("name: order"))
	web.Want(http.StatusForbidden, http.MethodPatch, widgets+"/order/status", "status: {phase: Free}")
	s.Admin.Patch(crd, "metadata: {annotations: {tenantplane.io/status-writers: project}}")
	harness.Until(t, "the annotation", func() bool {
		return web.Do(http.MethodPatch, widgets+"/order/status", "status: {phase: Free}").Code == http.StatusOK
	})

	s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPatch, crd, "metadata: {annotations: {tenantplane.io/status-writers: platforms}}")
	s.Admin.Patch(crd, "metadata: {annotations: {tenantplane.io/status-writers: platform}}")
	harness.Until(t, "a refusal", func() bool {
		return web.Do(http.MethodPatch, widgets+"/order/status", "status: {phase: Free}").Code == http.StatusForbidden
	})
	web.Want(http.StatusForbidden, http.MethodPut, widgets+"/order/status", web.Get(widgets+"/order/status").Body)
	s.As("carol").InProject("web").Patch(widgets+"/order/status", "status: {phase: Paid}")
	assert.Equal(t, "Paid", web.Patch(widgets+"/order", "{spec: {size: 2}, status: {phase: Shipped}}").Field("status", "phase"))

	s.Admin.With("Content-Type", jsonPatch).Patch(crd, `[{"op":"remove","path":"/spec/versions/0/subresources"}]`)
	web.AwaitCode(http.StatusNotFound, widgets+"/order/status")
	patched := web.Patch(widgets+"/order", "status: {phase: Shipped}")
	assert.Equal(t, "Paid", patched.Field("status", "phase"))
	assert.Contains(t, warnings(patched), "only the platform")
}

func TestTheUserContextHoldsOnlyTheUsersOwn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	const tickets = "/apis/example.com/v1/tickets"
	s.Admin.Create(harness.CRDs, `{metadata: {name: tickets.example.com, annotations: {tenantplane.io/user-field: .spec.user}},
  spec: {group: example.com, scope: Cluster, names: {kind: Ticket, plural: tickets}, versions: [{name: v1, served: true, storage: true,
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	s.Admin.Want(http.StatusUnprocessableEntity, http.MethodPatch, harness.CRDs+"/tickets.example.com", "metadata: {annotations: {tenantplane.io/user-field: 'spec[0]'}}")
	s.Admin.Create(clusterRoleBindings, binding("cluster-admin", "User", "alice"))
	ticket := func(name, user string) string {
		return fmt.Sprintf("{apiVersion: example.com/v1, kind: Ticket, metadata: {name: %s}, spec: {user: %s}}", name, user)
	}
	alice := s.As("alice").In(scope.ForUser("alice-uid"))
	alice.AwaitCode(http.StatusOK, tickets)
	watch := alice.Watch(tickets)
	s.Admin.Create(tickets, ticket("bobs", "bob-uid"))
	alice.Create(tickets, ticket("mine", "alice-uid"))

	assert.Equal(t, "ADDED mine", watch.Next().String())
	for _, query := range []string{"", "?resourceVersion=0", "?limit=1"} {
		assert.Equal(t, []string{"mine"}, alice.Get(tickets+query).Names())
	}
	assert.Empty(t, alice.Get(tickets+"?fieldSelector=metadata.name=bobs").Names())
	for _, method := range []string{http.MethodGet, http.MethodPatch, http.MethodDelete} {
		alice.Want(http.StatusNotFound, method, tickets+"/bobs", "{}")
	}
	alice.Want(http.StatusForbidden, http.MethodPost, tickets, ticket("forged", "bob-uid"))
	alice.Want(http.StatusForbidden, http.MethodPatch, tickets+"/mine", "spec: {user: bob-uid}")
	alice.Delete(tickets)
	assert.Equal(t, []string{"bobs"}, s.Admin.Get(tickets).Names())
}
