package integration_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// Format 3 adds Providers, Enrollments and flat names. Never write its fixture again. Its keys protect nothing.
func TestFormat3StillOpens(t *testing.T) {
	t.Parallel()
	const backup, widgets = "testdata/format-3/backup.zip", "/apis/example.com/v1/namespaces/default/widgets"
	s := harness.New(t)
	require.Zero(t, apiserver(t, "restore", "--data-dir", s.Dir, backup).Code)
	s.Start()
	certs := s.As(s.As("carol").InProject("vendor").Create(serviceAccounts+"/controller/token", "spec: {}").Field("status", "token"))

	assert.Equal(t, []string{"web"}, certs.Get(harness.Projects).Names())
	assert.Equal(t, []string{"kept"}, certs.InProject("web").Get(widgets).Names())
	assert.Equal(t, []string{"shared"}, certs.InProject("web").Get(secrets).Names())
	s.As("alice").InProject("other").Want(http.StatusNotFound, http.MethodGet, widgets, "")

	const flatName = "web-default--jnpfp5xlx7q2ktqowmrazhmf2y"
	flat := flatClientOf(t, certs, "certs")
	require.Equal(t, flatName, flat.Get(allWidgets).List().Items[0].Namespace)
	assert.Equal(t, flatName, flat.Get(widgetsIn(flatName) + "/kept").Object().Annotations["from"])
	assert.Empty(t, flat.Get("/api/v1/pods").Names())

	file := archiveFlag(t)
	require.Zero(t, apiserver(t, strings.Fields("export --project web --backup "+backup+file)...).Code)
	plugin{t: t, kubeconfig: s.Kubeconfig()}.warns("import other --with-members" + file)
	assert.Equal(t, []string{"kept"}, certs.InProject("other").Get(widgets).Names())
}
