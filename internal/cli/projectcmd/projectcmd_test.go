package projectcmd

import (
	"bytes"
	"cmp"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// send runs the plugin against a server that refuses everything, and returns the first request.
func send(t *testing.T, current scope.Scope, line string) (first, printed string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		first = cmp.Or(first, req.Method+" "+req.URL.Path)
		apistatus.Write(w, apierrors.NewBadRequest("refused"))
	}))
	defer server.Close()
	kubeconfig := filepath.Join(t.TempDir(), "config")
	require.NoError(t, clientcmd.WriteToFile(cli.Kubeconfig("c", "", clientcmdapi.Cluster{Server: server.URL + current.Prefix()}, clientcmdapi.AuthInfo{}), kubeconfig))
	var out bytes.Buffer
	command := New([]string{"kubectl-project"})
	command.SetErr(&out)
	command.SetArgs(append(strings.Fields(line), "--kubeconfig", kubeconfig))
	assert.Equal(t, 1, cli.Run(command), line)
	return first, out.String()
}

func TestWhereACommandActs(t *testing.T) {
	platform, web, acme := scope.ForPlatform(), scope.ForProject("web"), scope.ForOrganization("acme")
	const rbac, projects = "/apis/rbac.authorization.k8s.io/v1", "/apis/resourcemanager.miloapis.com/v1alpha1/projects"
	for _, test := range []struct {
		current    scope.Scope
		line, want string
	}{
		{current: web, line: "grant edit user alice", want: "POST " + web.Prefix() + rbac + "/clusterrolebindings"},
		{current: web, line: "grant edit user alice -n shop", want: "POST " + web.Prefix() + rbac + "/namespaces/shop/rolebindings"},
		{current: web, line: "grant edit user alice --organization acme", want: "POST " + acme.Prefix() + rbac + "/namespaces/organization-acme/rolebindings"},
		{current: acme, line: "revoke view group g --project web", want: "GET " + web.Prefix() + rbac + "/clusterrolebindings"},
		{current: acme, line: "delete web -y", want: "DELETE " + acme.Prefix() + projects + "/web"},
		{current: web, line: "delete web -y", want: "DELETE " + projects + "/web"},
		{current: platform, line: "list --organization acme", want: "GET " + acme.Prefix() + projects},
	} {
		first, _ := send(t, test.current, test.line)
		assert.Equal(t, test.want, first, test.line)
	}
}

func TestWhatIsRefusedBeforeAnyRequest(t *testing.T) {
	for line, refusal := range map[string]string{
		"delete web -n shop":                                "--namespace cannot be used here",
		"grant edit user alice":                             "you are not in a project",
		"grant edit user a --project web --organization b":  "not both",
		"grant edit user alice --organization acme -n shop": "namespaces belong to a project",
		"grant edit serviceaccount a --organization acme":   "name the service account as PROJECT/NAME",
		"members --project ../x":                            `error: invalid Project name "../x"`,
		"grant edit user alice --project web --namespace=":  "--namespace is blank",
		"import web --file x --kind=":                       "--kind is blank",
		"kubeconfig robot --project web --duration -1h":     "at least 10m",
		"suspend web --reason Boredom":                      "must be one of",
	} {
		first, printed := send(t, scope.ForPlatform(), line)
		assert.Empty(t, first, line)
		assert.Contains(t, printed, refusal)
	}
}
