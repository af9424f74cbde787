//go:build operators

package integration_test

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net/http"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// These need programs that are slow to build or to install. `make test-operators` runs them.

func TestRealOperatorInPythonWorksOnBothClusters(t *testing.T) {
	imported, err := exec.Command("python3", "-c", "import kubernetes").CombinedOutput()
	require.NoError(t, err, "this needs Python's client, which conda-forge has as python-kubernetes: %s", imported)
	onBothClusters(t, func(t *testing.T, c operatorsCluster) {
		harness.Spawn(t, exec.Command("python3", harness.Root("test/operators/widgets.py"), c.operator.Kubeconfig()))
		c.useWidgets(t, "first")
	})
}

// buildCertManager returns the program, and the folder of cert-manager's source.
func buildCertManager(t *testing.T) (program, source string) {
	module, program := harness.Root("test/operators/certmanager"), harness.Root("bin/certmanager")
	built, err := exec.Command("go", "-C", module, "build", "-o", program).CombinedOutput()
	require.NoError(t, err, "%s", built)
	found, err := exec.Command("go", "-C", module, "list", "-m", "-f", "{{.Dir}}", "github.com/cert-manager/cert-manager").Output()
	require.NoError(t, err)
	return program, strings.TrimSpace(string(found))
}

func TestRealOperatorsGuide(t *testing.T) {
	_, source := buildCertManager(t)
	runGuide(t, "docs/flat-cluster.md", "REPO="+harness.Root(), "CERT_MANAGER="+source)
}

const certManagerAPI = "/apis/cert-manager.io/v1"

func createCertManager(project *harness.Client, kind, name, spec string) {
	collection := certManagerAPI + "/namespaces/default/"
	if kind == "ClusterIssuer" {
		collection = certManagerAPI + "/"
	}
	project.Create(collection+strings.ToLower(kind)+"s", fmt.Sprintf("{apiVersion: cert-manager.io/v1, kind: %s, metadata: {name: %s}, spec: {%s}}", kind, name, spec))
}

// askForCertificates asks for the same two in every project.
func askForCertificates(project *harness.Client) {
	project.Create(enrollments, strings.Replace(enrollInCerts, "certs", "cert-manager", 1))
	createCertManager(project, "Issuer", "own", "selfSigned: {}")
	for name, issuer := range map[string]string{"own": "{name: own}", "shared": "{kind: ClusterIssuer, name: vendor}"} {
		createCertManager(project, "Certificate", name, "secretName: "+name+", commonName: site, privateKey: {algorithm: ECDSA}, issuerRef: "+issuer)
	}
}

// awaitCertificate returns the one in a Secret, once there is one that is not the same as before. It takes nil for none.
func awaitCertificate(t *testing.T, project *harness.Client, name string, before *x509.Certificate) *x509.Certificate {
	for deadline := time.Now().Add(10 * time.Minute); ; time.Sleep(100 * time.Millisecond) {
		var secret corev1.Secret
		project.Do(http.MethodGet, secrets+"/"+name, "").Into(&secret)
		if pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]); err == nil && !pair.Leaf.Equal(before) {
			return pair.Leaf
		}
		require.False(t, time.Now().After(deadline), "no new certificate %s at %s", name, project.Config.Host)
	}
}

func TestRealOperatorCertManagerServesTwoHundredProjects(t *testing.T) {
	program, source := buildCertManager(t)
	s := harness.Start(t)
	home := s.Organization("vendor", "carol").Project("cert-manager")
	harness.Program(t, "kubectl")
	installed := harness.Run(t, exec.Command("kubectl", "--kubeconfig", s.Kubeconfig(), "create", "-f", harness.Root("examples/cert-manager"), "-f", source+"/deploy/crds"))
	require.Zero(t, installed.Code, installed.Stderr)
	flat := harness.WriteFile(t, "kubeconfig", plugin{t: t, kubeconfig: home.Kubeconfig()}.run("kubeconfig --provider cert-manager --flat"))
	for _, resource := range []string{"clusterissuers", "issuers", "certificates"} {
		harness.FromKubeconfig(t, flat).AwaitCode(http.StatusOK, certManagerAPI+"/"+resource)
	}
	createCertManager(home, "Issuer", "root", "selfSigned: {}")
	createCertManager(home, "Certificate", "ca", "secretName: ca, isCA: true, commonName: vendor, privateKey: {algorithm: ECDSA}, issuerRef: {name: root}")
	createCertManager(home, "ClusterIssuer", "vendor", "ca: {secretName: ca}")

	var projects []*harness.Client
	for organization := range 4 {
		owner := s.Organization(fmt.Sprint("o", organization), "alice")
		for range 50 {
			projects = append(projects, owner.Project(fmt.Sprint("p", len(projects))))
			askForCertificates(projects[len(projects)-1])
		}
	}
	const certificate = "Certificate, spec: {secretName: x, issuerRef: {kind: ClusterIssuer, name: vendor}, "
	for _, refused := range []string{
		certificate + "duration: 3 months}", certificate + "duration: 1s}", certificate + "duration: 1h, renewBefore: 59m}", certificate + "isCA: true}",
		certificate + "revisionHistoryLimit: -1}", certificate + "renewal: {windows: [{cron: 0 0 30 2 *, windowDuration: 1h}]}}",
		"Issuer, spec: {venafi: {zone: x, cloud: {apiTokenSecretRef: {name: x}}}}",
	} {
		kind, _, _ := strings.Cut(refused, ",")
		answer := projects[0].Do(http.MethodPost, certManagerAPI+"/namespaces/default/"+strings.ToLower(kind)+"s", "{apiVersion: cert-manager.io/v1, metadata: {name: x}, kind: "+refused+"}")
		require.Contains(t, answer.Body, "ValidatingAdmissionPolicy 'cert-manager'")
	}
	// It can never be served, and must hold up no other.
	askForCertificates(s.Organization("late-payer", "bob").Project("frozen"))
	plugin{t: t, kubeconfig: s.Kubeconfig()}.run("suspend frozen --reason Administrative")

	atHome := regexp.MustCompile(`namespace: (\S+)`).FindStringSubmatch(readFile(t, flat))[1]
	running := harness.Spawn(t, exec.Command(program, "--kubeconfig", flat, "--cluster-resource-namespace", atHome))
	authority, keys := awaitCertificate(t, home, "ca", nil), map[string]*harness.Client{}
	collect := func(project *harness.Client, before map[string]*x509.Certificate) {
		own, shared := awaitCertificate(t, project, "own", before["own"]), awaitCertificate(t, project, "shared", before["shared"])
		require.NoError(t, shared.CheckSignatureFrom(authority))
		require.Error(t, own.CheckSignatureFrom(authority))
		for _, key := range []string{string(own.RawSubjectPublicKeyInfo), string(shared.RawSubjectPublicKeyInfo)} {
			require.Same(t, project, cmp.Or(keys[key], project), "two projects have one key")
			keys[key] = project
		}
	}
	for _, project := range projects {
		collect(project, nil)
	}
	assert.Len(t, slices.Collect(maps.Values(keys)), 2*len(projects))

	due := make([]map[string]*x509.Certificate, len(projects))
	for i, project := range projects {
		// The first issuance is over once cert-manager has deleted the Secret in which it made the key.
		require.Eventually(t, func() bool {
			listed := project.Do(http.MethodGet, secrets+"?labelSelector=cert-manager.io/next-private-key", "")
			return listed.Code == http.StatusOK && !strings.Contains(listed.Body, "next-private-key")
		}, 10*time.Minute, 10*time.Millisecond)
		due[i] = map[string]*x509.Certificate{"own": awaitCertificate(t, project, "own", nil), "shared": awaitCertificate(t, project, "shared", nil)}
		for name, certificate := range due[i] {
			// That makes it due for renewal now, and its successor only once that is as old. The policy lets no customer ask for that.
			renewBefore := min(time.Until(certificate.NotAfter), certificate.NotAfter.Sub(certificate.NotBefore)-10*time.Second)
			s.Admin.InProject(fmt.Sprint("p", i)).Patch(certManagerAPI+"/namespaces/default/certificates/"+name, fmt.Sprintf("spec: {renewBefore: %s}", renewBefore.Round(time.Second)))
		}
	}
	for i, project := range projects {
		collect(project, due[i])
	}

	late := s.Organization("acme", "alice").Project("late")
	askForCertificates(late)
	collect(late, nil)
	deleteProject(s, "p0")
	assert.False(t, running.Exited())
}
