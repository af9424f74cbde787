package harness

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
)

// The paths of APIServices, and of the example backend's kind.
const (
	APIServices = "/apis/apiregistration.k8s.io/v1/apiservices"
	Notes       = "/apis/notes.example.com/v1/namespaces/default/notes"
)

// StartWithExampleBackend starts a server and examples/backend, and registers one with the other.
func StartWithExampleBackend(t testing.TB, flags ...string) (*Server, *Process) {
	t.Helper()
	port := FreePort(t)
	s := Start(t, append(flags, fmt.Sprintf("--service-endpoint=examples/notes=127.0.0.1:%d", port))...)
	s.Admin.AwaitBody("/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication", "requestheader-client-ca-file")
	backend := Spawn(t, exec.Command(Binary(t, "examples/backend"),
		StartEtcd(t, 1).Flag(), "--bind-address=127.0.0.1", fmt.Sprint("--secure-port=", port), "--cert-dir", t.TempDir(),
		"--kubeconfig", s.Kubeconfig(), "--authentication-kubeconfig", s.Kubeconfig(), "--authorization-kubeconfig", s.Kubeconfig()))
	direct := NewClient(t, &rest.Config{Host: fmt.Sprintf("https://127.0.0.1:%d", port), TLSClientConfig: rest.TLSClientConfig{Insecure: true}})
	direct.AwaitCode(http.StatusOK, "/readyz")

	registration, err := os.ReadFile(Root("examples/backend/apiservice.yaml"))
	require.NoError(t, err)
	s.Admin.Create(APIServices, string(registration))
	s.Admin.AwaitBody(APIServices+"/v1.notes.example.com", `"reason":"Published"`)
	s.Admin.AwaitBody("/apis/rbac.authorization.k8s.io/v1/clusterroles/edit", "notes.example.com")
	s.Admin.AwaitCode(http.StatusOK, Notes)
	return s, backend
}
