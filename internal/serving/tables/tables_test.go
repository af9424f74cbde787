package tables

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestAddProjectColumn(t *testing.T) {
	const table = `{"kind":"Table","columnDefinitions":[{"name":"Name"}],"rows":[{"cells":["x"],"object":{"metadata":{"annotations":{"tenantplane.io/project":"web"}}}}]}`
	for name, test := range map[string]struct {
		in         scope.Scope
		query      string
		cells      []any
		hasObjects bool
	}{
		"all projects":    {in: scope.ForAllProjects(), cells: []any{"x", "web"}, hasObjects: true},
		"with no objects": {in: scope.ForAllProjects(), query: "?includeObject=None", cells: []any{"x", "web"}},
		"one project":     {in: scope.ForProject("web"), cells: []any{"x"}, hasObjects: true},
	} {
		ctx, w := request.Sources{}.Open(scope.WithScope(t.Context(), test.in)), httptest.NewRecorder()
		request.From(ctx).AsksForTable = true
		require.NoError(t, AddProjectColumn(w, tenantstest.Request(t, ctx, "GET /api/v1/secrets"+test.query), func(w http.ResponseWriter, _ *http.Request) error {
			w.Header().Set("Content-Type", runtime.ContentTypeJSON)
			_, err := io.WriteString(w, table)
			return err
		}))
		var got metav1.Table
		require.NoError(t, json.Unmarshal(w.Body.Bytes(), &got))
		assert.Equal(t, test.cells, got.Rows[0].Cells, name)
		assert.Len(t, got.ColumnDefinitions, len(test.cells), name)
		assert.Equal(t, test.hasObjects, got.Rows[0].Object.Raw != nil, name)
	}
}
