package integration_test

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// holdsNothing is smaller than any object.
const holdsNothing = "--mirror-bytes=1Ki"

func TestClientsCannotTellThatValuesWereDropped(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--mirror-bytes=64Ki")
	a, b := twoStrangers(s)
	fill := func(c *harness.Client) {
		for i := range 120 {
			c.Create(configMaps, fmt.Sprintf("{metadata: {name: c%03d, labels: {odd: '%d'}}, data: {k: %s}}", i, i%2, strings.Repeat("x", 1000+i)))
		}
	}
	start := a.Get(configMaps).List().ResourceVersion
	fill(a)
	odd, all := a.Watch(configMaps+"?labelSelector=odd=1&resourceVersion="+start), s.Admin.In(scope.ForAllProjects())
	fill(b)
	harness.Eventually(t, func(t *assert.CollectT) {
		assert.Greater(t, s.Admin.Metric("tenantplane_mirror_dropped_bytes_total"), 200_000.0)
	})

	for _, query := range []string{"", "?resourceVersion=0", "?limit=500"} {
		var list corev1.ConfigMapList
		a.Get(configMaps + query).Into(&list)
		require.Len(t, list.Items, 120)
		for i, item := range list.Items {
			require.Len(t, item.Data["k"], 1000+i)
		}
	}
	assert.Len(t, all.Get("/api/v1/configmaps?labelSelector=odd=1").Names(), 120)
	assert.Len(t, a.Get(configMaps+"/c000?resourceVersion=0").Field("data", "k"), 1000)
	resumed, informer := a.Watch(configMaps+"?resourceVersion="+start), a.Watch(configMaps)
	for i := range 120 {
		added := fmt.Sprintf("ADDED c%03d", i)
		require.Equal(t, []string{added, added}, []string{resumed.Next().String(), informer.Next().String()})
		if i%2 == 1 {
			require.Equal(t, added, odd.Next().String())
		}
	}

	b.Get(configMaps)
	a.Patch(configMaps+"/c001", "metadata: {labels: {odd: '0'}}")
	a.Delete(configMaps + "/c003")
	assert.Equal(t, []string{"DELETED c001", "DELETED c003"}, []string{odd.Next().String(), odd.Next().String()})
	assert.Zero(t, s.Admin.Metric("tenantplane_unreadable_objects_total"))
}

func TestWhatDependsOnValuesHoldsAfterAStartThatReadNone(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, holdsNothing, "--max-project-bytes=1Mi", "--max-organization-bytes=1500Ki")
	acme := s.Organization("acme", "alice")
	first, second := acme.Project("first"), acme.Project("second")
	first.Create(configMaps, named("a"))
	first.Create(configMaps, holding("large", 900_000))
	first.Create(secrets, "metadata: {name: kept, annotations: {tenantplane.io/protect: 'true'}}")
	owner := second.Create(configMaps, named("owner")).Object()
	second.Create(secrets, fmt.Sprintf("metadata: {name: dependent, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: %s}]}", owner.UID))
	const usage = "/apis/tenantplane.io/v1alpha1/usages"
	used := first.Get(usage).Body

	s.Kill()
	s.Start()
	assert.Contains(t, second.Want(http.StatusForbidden, http.MethodPost, configMaps, holding("large", 900_000)).Body, "its limit of 1536000")
	assert.Equal(t, sizesIn(used), sizesIn(first.Get(usage).Body))
	assert.Contains(t, acme.Want(http.StatusForbidden, http.MethodDelete, harness.Projects+"/first", "").Body, "kept")
	second.Delete(configMaps + "/owner")
	second.AwaitCode(http.StatusNotFound, secrets+"/dependent")
}

func sizesIn(usage string) []string {
	return regexp.MustCompile(`"\w*[bB]ytes":\d+`).FindAllString(usage, -1)
}

func TestALostKeyIsNoticedInValuesThatAStartDoesNotRead(t *testing.T) {
	t.Parallel()
	s := harness.New(t, holdsNothing)
	s.Start(harness.EncryptWith(t, "old"))
	web := s.Organization("acme", "alice").Project("web")
	web.Create(configMaps, named("c"))
	web.Create(secrets, named("s"))
	s.Kill()
	assert.Contains(t, s.Refuses(), "secrets are encrypted in etcd")
}

func TestASizeInThousandthsOfAByteIsRefused(t *testing.T) {
	t.Parallel()
	for _, flag := range []string{"--mirror-bytes", "--watch-history-bytes", "--embedded-etcd-quota"} {
		assert.Contains(t, harness.New(t).Refuses(flag+"=512m"), flag+" must be at least 1Ki")
	}
}
