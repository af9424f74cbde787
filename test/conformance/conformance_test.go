//go:build conformance

// Package conformance_test runs those of Kubernetes' end-to-end specs that need no Pods against the real binary.
package conformance_test

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const specCount = 93

var only = flag.String("only", "", "A pattern that picks some of the files of specs.")

// specs names files under upstream's test/e2e, with lines where only some of a file's specs apply.
var specs = strings.Fields(`
	apimachinery/aggregated_discovery.go:194,303 apimachinery/apply.go:569 apimachinery/crd_publish_openapi.go
	apimachinery/crd_validation_ratcheting.go apimachinery/crd_validation_rules.go apimachinery/crd_watch.go
	apimachinery/custom_resource_definition.go apimachinery/discovery.go:83,126 apimachinery/field_validation.go:166,287,348,472,620
	apimachinery/garbage_collector.go:882,1017 apimachinery/mutatingadmissionpolicy.go:192,414 apimachinery/namespace.go:276,309,376,404
	apimachinery/openapiv3.go:56,93 apimachinery/protocol.go:56 apimachinery/request_timeout.go apimachinery/server_version.go
	apimachinery/table_conversion.go:154 apimachinery/validatingadmissionpolicy.go:292,413,682 apimachinery/watch.go apimachinery/watchlist.go
	auth/selfsubjectreviews.go:112 auth/service_accounts.go:792,888,956,995 auth/subjectreviews.go
	instrumentation/core_events.go instrumentation/events.go
	common/node/configmap.go:141,150,176 common/node/lease.go common/node/secrets.go:143,157
	common/storage/configmap_volume.go:519 common/storage/secrets_volume.go:397
`)

// knownFailures are parts of specs' names. docs/own-apis.md gives the reasons.
var knownFailures = map[string][]string{
	"platform": {"kube-root-ca.crt"},
	"project":  {"kube-root-ca.crt"},
}

// report is the part of Ginkgo's JSON report that says how each spec ended.
type report struct {
	SpecReports []struct {
		LeafNodeType, LeafNodeText, State string
		Failure                           struct{ Message string }
	}
}

func TestConformance(t *testing.T) {
	kubectl, err := exec.LookPath("kubectl")
	require.NoError(t, err, "some specs run kubectl")
	program := harness.Root("bin", "conformance-specs")
	built, err := exec.Command("go", "-C", "specs", "test", "-vet=off", "-c", "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", built)

	for where, known := range knownFailures {
		t.Run(where, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t, harness.FilterOn+",DiscoveryContextEnforcement=true,ProjectAPIs=true")
			kubeconfig := s.Kubeconfig()
			if where == "project" {
				owner := s.Organization("acme", "alice").Project("web")
				s.Admin.Patch(harness.Projects+"/web", "metadata: {labels: {tenantplane.io/own-apis: 'true'}}")
				owner.AwaitBody("/apis", "apiextensions.k8s.io")
				kubeconfig = owner.Kubeconfig()
			}
			ran, passed := 0, 0
			for _, spec := range run(t, program, "--kubeconfig", kubeconfig, "--kubectl-path", kubectl).SpecReports {
				if spec.LeafNodeType != "It" || spec.State == "skipped" && spec.Failure.Message == "" {
					continue
				}
				ran++
				isKnown := slices.ContainsFunc(known, func(part string) bool { return strings.Contains(spec.LeafNodeText, part) })
				if spec.State == "passed" {
					passed++
				} else {
					t.Logf("%s: %s", spec.State, spec.LeafNodeText)
				}
				assert.Equal(t, isKnown, spec.State != "passed", "%s: %.1500s", spec.LeafNodeText, spec.Failure.Message)
			}
			assert.Positive(t, ran)
			if *only == "" {
				assert.Equal(t, specCount, ran)
			}
			t.Logf("%d of %d specs pass", passed, ran)
		})
	}
}

func run(t *testing.T, program string, args ...string) report {
	file := filepath.Join(t.TempDir(), "report.json")
	// Nothing here makes a default service account, or has the Events and Nodes that a failure would dump.
	args = append(args, "--provider=skeleton", "--e2e-verify-service-account=false", "--disable-log-dump", "--dump-logs-on-failure=false", "--ginkgo.json-report", file)
	picked := slices.DeleteFunc(slices.Clone(specs), func(file string) bool { return !regexp.MustCompile(*only).MatchString(file) })
	require.NotEmpty(t, picked, "-only matches no file")
	for _, file := range picked {
		args = append(args, "--ginkgo.focus-file=test/e2e/"+file)
	}
	output, _ := exec.CommandContext(t.Context(), program, args...).CombinedOutput() // It fails if any spec does. The report says which.
	encoded, err := os.ReadFile(file)
	require.NoError(t, err, "%s", output)
	var reports []report
	require.NoError(t, json.Unmarshal(encoded, &reports))
	require.Len(t, reports, 1)
	return reports[0]
}
