package integration_test

import (
	"encoding/csv"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const usageReports = "/apis/tenantplane.io/v1alpha1/usagereports"

// billOf returns the last day's lines of a context, by project. Each must have had one plan.
func billOf(c *harness.Client) map[string]tenantplane.UsageLine {
	var report tenantplane.UsageReport
	c.Create(usageReports, fmt.Sprintf("spec: {since: %q}", time.Now().Add(-24*time.Hour).UTC().Format(time.RFC3339))).Into(&report)
	lines := map[string]tenantplane.UsageLine{}
	for _, line := range report.Status.Lines {
		lines[line.Project] = line
	}
	return lines
}

func TestMeteredRequestsEqualThoseSent(t *testing.T) {
	t.Parallel()
	database := harness.StartPostgres(t)
	one, two := startTwoReplicas(t, harness.StartEtcd(t, 1).Flag(), database.Flag())
	one.Organization("acme", "alice").Project("web")

	var requests, bytesSent int64
	send := func(replicas ...*harness.Server) {
		for _, s := range replicas {
			web := s.As("alice").InProject("web")
			for range 10 {
				for _, answer := range []harness.Response{
					web.Get("/apis"), web.Create(configMaps, "metadata: {generateName: x}"), web.Get(configMaps),
					web.Want(http.StatusNotFound, http.MethodGet, configMaps+"/none", ""),
				} {
					requests, bytesSent = requests+1, bytesSent+int64(len(answer.Body))
				}
			}
			s.As("bob").InProject("web").Get("/apis")
			s.As("bob").InProject("web").Want(http.StatusForbidden, http.MethodGet, configMaps, "")
			s.Admin.InProject("web").Get(configMaps)
		}
	}
	// A report makes its replica add what it has counted.
	billed := func() tenantplane.UsageLine {
		billOf(one.Admin)
		return billOf(two.Admin)["web"]
	}
	awaitAll := func() {
		harness.Until(t, "all requests", func() bool { return billed().Requests >= requests })
		assert.Equal(t, []int64{requests, bytesSent}, []int64{billed().Requests, billed().BytesSent})
	}

	send(one, two)
	require.Zero(t, one.Stop())
	send(two)
	one.Start()
	send(one)
	awaitAll()

	database.Crash()
	send(one, two)
	one.Admin.Want(http.StatusServiceUnavailable, http.MethodPost, usageReports, fmt.Sprintf("spec: {since: %q}", time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)))
	database.Start()
	for _, s := range []*harness.Server{one, two} {
		s.As("alice").In(scope.ForOrganization("acme")).AwaitCode(http.StatusOK, activities)
	}
	awaitAll()

	// Nobody asks the first replica for a report now, so it must add these by itself.
	send(one)
	harness.Until(t, "the next batch", func() bool { return billOf(two.Admin)["web"].Requests == requests })
	safe := requests
	send(one)
	one.Kill()
	one.Start()
	last := billed()
	assert.True(t, safe <= last.Requests && last.Requests <= requests, "%d is not within %d and %d", last.Requests, safe, requests)
	assert.Positive(t, last.BytesWritten)
	assert.Positive(t, last.CPUMicroseconds)
}

func TestABillIsOnlyItsCustomersAndOutlivesTheProject(t *testing.T) {
	t.Parallel()
	s := startWithSignUp(t)
	signUp(s.As("alice"), "acme")
	acme, other := s.As("alice").In(scope.ForOrganization("acme")), s.Organization("other", "bob")
	other.Project("theirs").Get(configMaps)
	agent := acme.Project("007")
	agent.Create(configMaps, fmt.Sprintf("{metadata: {name: large}, data: {a: %s}}", strings.Repeat("x", 100_000)))
	agent.Delete(configMaps + "/large")
	acme.Project("web").Create(clusterRoleBindings, binding("edit", "User", "carol"))
	owner, operator := plugin{t: t, kubeconfig: acme.Kubeconfig()}, plugin{t: t, kubeconfig: s.Kubeconfig()}
	owner.run("delete 007 --yes")
	owner.run("forget 007 --deleted --yes")
	s.FreeName("007")
	other.Project("007").Get(configMaps)

	bill := billOf(acme)
	assert.ElementsMatch(t, []string{"007", "web"}, slices.Collect(maps.Keys(bill)))
	assert.Equal(t, "true free 2", fmt.Sprint(bill["007"].Deleted, " ", bill["007"].Plan, " ", bill["007"].Requests))
	assert.Greater(t, bill["007"].PeakStoredBytes, int64(100_000))
	assert.Equal(t, "false 1", fmt.Sprint(billOf(other)["007"].Deleted, " ", billOf(other)["007"].Requests))
	assert.ElementsMatch(t, []string{"web"}, slices.Collect(maps.Keys(billOf(acme.InProject("web")))))
	since := fmt.Sprintf("spec: {since: %q, organization: other}", time.Now().Add(-time.Hour).UTC().Format(time.RFC3339))
	acme.Want(http.StatusNotFound, http.MethodPost, usageReports, since)
	for _, c := range []*harness.Client{s.As("alice"), s.As("carol").InProject("web"), s.As("bob").In(scope.ForOrganization("acme"))} {
		c.Want(http.StatusForbidden, http.MethodPost, usageReports, since)
	}

	rows, err := csv.NewReader(strings.NewReader(owner.run("usage 007 --since 1d -o csv"))).ReadAll()
	require.NoError(t, err)
	require.Len(t, rows, 2)
	assert.Equal(t, []string{"acme", "'007", "free", "2"}, append(rows[1][:3:3], rows[1][5]))
	assert.Contains(t, owner.run("usage --since 1d --hourly -o json"), `"project": "007"`)

	s.As("alice").Delete(harness.Organizations + "/acme")
	s.Admin.AwaitCode(http.StatusNotFound, harness.Organizations+"/acme")
	assert.Regexp(t, `acme +007 \(deleted\) .*\nacme +web \(deleted\) .*\n$`, operator.run("usage --organization acme --since 1d"))
	assert.Empty(t, billOf(s.Organization("acme", "carol")), "a later organization of the name has no past")
}

func TestAMistypedNameGetsNoEmptyBill(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	acme := s.Organization("acme", "alice")
	s.Organization("other", "bob").Project("theirs")
	operator, owner := plugin{t: t, kubeconfig: s.Kubeconfig()}, plugin{t: t, kubeconfig: acme.Kubeconfig()}
	operator.run("usage --since 1d --organization acme")
	owner.run("usage --since 1d --organization acme")
	assert.Contains(t, operator.fails("usage --since 1d --organization nosuch"), `no organization named "nosuch"`)
	assert.Contains(t, operator.fails("usage --since 1d nosuch"), `no project named "nosuch"`)
	for _, name := range []string{"nosuch", "theirs"} {
		assert.Contains(t, owner.fails("usage --since 1d --organization acme "+name), `no project named "`+name+`"`)
	}
}
