package harness

import (
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/datadir/pki"
)

// StartKubeAPIServer starts the kube-apiserver on PATH, with the same users as a Server
// and an admin. It skips the test if there is none.
func StartKubeAPIServer(t testing.TB) *Server {
	t.Helper()
	return StartKubeAPIServerOn(t, StartEtcd(t, 1))
}

// StartKubeAPIServerOn is StartKubeAPIServer on an etcd that the caller has.
func StartKubeAPIServerOn(t testing.TB, etcd *Etcd) *Server {
	t.Helper()
	program, err := exec.LookPath("kube-apiserver")
	if err != nil {
		t.Skip("there is no kube-apiserver on PATH")
	}
	s := &Server{t: t, Dir: t.TempDir(), Port: FreePort(t)}
	key := filepath.Join(s.Dir, "service-account.key")
	_, err = pki.EnsureKey(key)
	require.NoError(t, err)
	s.Process = Spawn(t, exec.Command(program, etcd.Flag(), "--cert-dir", s.Dir,
		"--bind-address=127.0.0.1", "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none", fmt.Sprint("--secure-port=", s.Port),
		"--authorization-mode=RBAC", "--token-auth-file", WriteFile(t, "tokens.csv", tokens+"admin,admin,admin,system:masters\n"),
		"--service-account-issuer=https://kubernetes.invalid", "--service-account-key-file", key, "--service-account-signing-key-file", key))
	s.Admin = NewClient(t, &rest.Config{
		Host: fmt.Sprintf("https://127.0.0.1:%d", s.Port), BearerToken: "admin", TLSClientConfig: rest.TLSClientConfig{Insecure: true},
	})
	s.Admin.AwaitCode(http.StatusOK, "/readyz")
	return s
}
