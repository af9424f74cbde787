package harness

import (
	"encoding/base64"
	"flag"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// FilterOn is the flag that most tests want.
const FilterOn = "--feature-gates=DiscoveryContextFilter=true"

// tokens signs in users whose token is their name. They have no grants.
var tokens = func() string {
	file := "alice,alice,alice-uid\nbob,bob,bob-uid\ncarol,carol,carol-uid,auditors\n"
	for i := range 64 {
		file += fmt.Sprintf("user-%d,user-%d,uid-%d,crowd\n", i, i, i)
	}
	return file
}()

// Server is a running apiserver.
type Server struct {
	*Process
	// Admin is the holder of admin.kubeconfig, at the platform.
	Admin *Client
	Dir   string
	Port  int
	// Program is the apiserver to run, if not this repository's.
	Program string
	// Env is added to the server's environment.
	Env []string

	t     testing.TB
	flags []string
}

// New returns a server that has not started.
func New(t testing.TB, flags ...string) *Server {
	return &Server{
		t: t, Dir: filepath.Join(t.TempDir(), "data"), Port: FreePort(t),
		flags: append([]string{"--token-auth-file", WriteFile(t, "tokens.csv", tokens)}, flags...),
		// A socket then goes where the test cleans up.
		Env: []string{"TMPDIR=" + shortTempDir(t)},
	}
}

func shortTempDir(t testing.TB) string {
	dir, err := os.MkdirTemp("", "tp")
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// Start starts a server in a new directory, and waits until it is ready.
func Start(t testing.TB, flags ...string) *Server {
	t.Helper()
	s := New(t, flags...)
	s.Start()
	return s
}

var mirrorBytes = flag.String("mirror-bytes", "", "The server's --mirror-bytes, unless a test gives its own. With 8Ki, projects are dropped all the time.")

func isMirrorFlag(given string) bool { return strings.HasPrefix(given, "--mirror-bytes") }

// Command returns the server's command line, with more flags.
func (s *Server) Command(flags ...string) *exec.Cmd {
	program := s.Program
	if program == "" {
		program = Binary(s.t, "cmd/apiserver")
	}
	if program == Binary(s.t, "cmd/apiserver") && *mirrorBytes != "" && !slices.ContainsFunc(slices.Concat(s.flags, flags), isMirrorFlag) {
		flags = append(slices.Clip(flags), "--mirror-bytes="+*mirrorBytes)
	}
	command := exec.Command(program, slices.Concat([]string{"--data-dir", s.Dir, "--secure-port", strconv.Itoa(s.Port)}, s.flags, flags)...)
	command.Env = append(os.Environ(), s.Env...)
	return command
}

// Refuses runs the server with more flags, wants it to fail, and returns what it said.
func (s *Server) Refuses(flags ...string) string {
	s.t.Helper()
	s.Launch(flags...)
	Until(s.t, "the server to start or refuse", func() bool { return s.Exited() || s.HasBanner() })
	require.False(s.t, s.HasBanner(), "the server started")
	require.Equal(s.t, 1, s.command.ProcessState.ExitCode(), s.Logs())
	return s.Logs()
}

// Launch starts the process, and does not wait.
func (s *Server) Launch(flags ...string) { s.Process = Spawn(s.t, s.Command(flags...)) }

// Start starts the process, in the directory and on the port that it had before.
func (s *Server) Start(flags ...string) {
	s.t.Helper()
	s.Launch(flags...)
	s.AwaitReady()
}

// AwaitReady waits for the banner and for /readyz.
func (s *Server) AwaitReady() {
	s.t.Helper()
	Until(s.t, "the server's banner", func() bool {
		require.False(s.t, s.Exited(), "the server exited:\n%s", s.Logs())
		return s.HasBanner()
	})
	s.Admin = FromKubeconfig(s.t, s.Kubeconfig())
	s.Admin.AwaitCode(http.StatusOK, "/readyz")
}

// Kubeconfig is the path of admin.kubeconfig.
func (s *Server) Kubeconfig() string { return filepath.Join(s.Dir, "admin.kubeconfig") }

// FromKubeconfig returns a client for a kubeconfig's current context.
func FromKubeconfig(t testing.TB, path string) *Client {
	config, err := clientcmd.BuildConfigFromFlags("", path)
	require.NoError(t, err)
	return NewClient(t, config)
}

// As returns a client at the platform with a bearer token, or with none if it is empty.
func (s *Server) As(token string) *Client {
	config := rest.AnonymousClientConfig(s.Admin.Config)
	config.BearerToken = token
	return NewClient(s.t, config)
}

// The paths of tenantplane's own kinds.
const (
	Organizations = "/apis/resourcemanager.miloapis.com/v1alpha1/organizations"
	Projects      = "/apis/resourcemanager.miloapis.com/v1alpha1/projects"
	Policies      = "/apis/discovery.miloapis.com/v1alpha1/discoverycontextpolicies"
	CRDs          = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
)

// Manifest returns the YAML of an Organization or a Project that has only a name.
func Manifest(kind, name string) string {
	return fmt.Sprintf("{apiVersion: resourcemanager.miloapis.com/v1alpha1, kind: %s, metadata: {name: %q}}", kind, name)
}

// Organization creates one that owner owns, and returns the owner's client in its context.
func (s *Server) Organization(name, owner string) *Client {
	s.t.Helper()
	s.Admin.With("Impersonate-User", owner, "Impersonate-Group", "system:masters").Create(Organizations, Manifest("Organization", name))
	return s.As(owner).In(scope.ForOrganization(name))
}

// FreeName ends the hold on a deleted project's name, so that another organization can take it.
func (s *Server) FreeName(project string) {
	s.t.Helper()
	// Release 2 holds no names, so there may be nothing to delete.
	s.Admin.Do(http.MethodDelete, "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/held.project."+project, "")
}

// Project creates a project from an organization's context, and returns the same user's client in it.
func (c *Client) Project(name string) *Client {
	c.t.Helper()
	c.Create(Projects, Manifest("Project", name))
	return c.InProject(name)
}

// CRD defines KIND in group, with a status subresource, and waits until projects can watch it.
func (s *Server) CRD(group, kind, crdScope, parentContexts string) (collection string) {
	s.t.Helper()
	s.Admin.Create(CRDs, CRDManifest(group, kind, crdScope, parentContexts))
	collection = "/apis/" + group + "/v1/" + strings.ToLower(kind) + "s"
	s.Admin.AwaitCode(http.StatusOK, collection+"?resourceVersion=0")
	s.Admin.AwaitBody("/apis", group)
	return collection
}

// CRDManifest returns the YAML that CRD applies.
func CRDManifest(group, kind, crdScope, parentContexts string) string {
	return fmt.Sprintf(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[2]ss.%[1]s, annotations: {discovery.miloapis.com/parent-contexts: %[5]q}}
spec:
  group: %[1]s
  scope: %[4]s
  names: {kind: %[3]s, plural: %[2]ss}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {size: {type: integer}}}
            status: {type: object, properties: {phase: {type: string}}}
`, group, strings.ToLower(kind), kind, crdScope, parentContexts)
}

// EncryptWith returns the flag with which a server writes Secrets with the first key, and reads them with any.
func EncryptWith(t testing.TB, names ...string) string {
	var keys []string
	for _, name := range names {
		keys = append(keys, fmt.Sprintf("{name: %s, secret: %s}", name, base64.StdEncoding.EncodeToString([]byte(strings.Repeat(name, 32)[:32]))))
	}
	return "--encryption-provider-config=" + WriteFile(t, "encryption.yaml", fmt.Sprintf(
		"apiVersion: apiserver.config.k8s.io/v1\nkind: EncryptionConfiguration\nresources: [{resources: [secrets], providers: [{aesgcm: {keys: [%s]}}]}]",
		strings.Join(keys, ",")))
}
