// Package tables adds a column to upstream's tables, for what an object does not say itself.
package tables

import (
	"bytes"
	"cmp"
	"encoding/json"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// column comes last, so that a script which reads the others by position keeps working.
type column struct {
	metav1.TableColumnDefinition
	cellOf func(*metav1.PartialObjectMetadata) string
}

// AddProjectColumn is the step that names the project of each row, in the all-projects context.
func AddProjectColumn(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if !request.Scope(req.Context()).IsAllProjects() {
		return next(w, req)
	}
	return column{
		TableColumnDefinition: metav1.TableColumnDefinition{Name: "Project", Type: "string", Description: "The project that holds the object."},
		cellOf:                func(object *metav1.PartialObjectMetadata) string { return object.Annotations[scope.ProjectAnnotation] },
	}.add(w, req, next)
}

// Plans finds the plan that a project inherits.
type Plans struct{ Directory *directory.Directory }

// AddColumn is the step that names the plan in force, for each Organization or Project.
func (p Plans) AddColumn(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if resource := request.From(req.Context()).Resource.GroupResource(); resource != kinds.Projects && resource != kinds.Organizations {
		return next(w, req)
	}
	return column{
		TableColumnDefinition: metav1.TableColumnDefinition{Name: "Plan", Type: "string", Description: "The tenant's own plan, or else its organization's."},
		cellOf:                p.inForce,
	}.add(w, req, next)
}

func (p Plans) inForce(object *metav1.PartialObjectMetadata) string {
	tenant := &tenants.Tenant{ObjectMeta: &object.ObjectMeta}
	if organization := p.Directory.Cached(scope.ForOrganization(object.Labels[resourcemanager.OrganizationLabel])); organization != nil {
		tenant.OrganizationLabels = organization.Labels
	}
	p.Directory.AddPlans(tenant)
	return cmp.Or(tenant.Plan(), "-")
}

func (c column) add(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if !request.From(req.Context()).AsksForTable || httpstream.IsUpgradeRequest(req) {
		return next(w, req)
	}
	// The cell is worked out from each row's metadata, which must come uncompressed.
	req = req.Clone(req.Context())
	req.Header.Del("Accept-Encoding")
	query := req.URL.Query()
	tables := &tableWriter{ResponseWriter: w, column: c, dropObjects: query.Get("includeObject") == string(metav1.IncludeNone)}
	if tables.dropObjects {
		query.Del("includeObject")
		req.URL.RawQuery = query.Encode()
	}
	tables.isWatch = request.Info(req.Context()).Verb == "watch"
	defer request.Finally(req.Context(), tables.sendWhole)
	return next(responsewriter.WrapForHTTP1Or2(tables), req)
}

// tableWriter holds JSON back until it has a whole table, or a whole event of a watch.
type tableWriter struct {
	http.ResponseWriter
	column               column
	isWatch, dropObjects bool
	pending              bytes.Buffer
}

func (t *tableWriter) Unwrap() http.ResponseWriter { return t.ResponseWriter }

func (t *tableWriter) Write(body []byte) (int, error) {
	if !strings.HasPrefix(t.Header().Get("Content-Type"), runtime.ContentTypeJSON) {
		return t.ResponseWriter.Write(body)
	}
	t.pending.Write(body)
	// Upstream ends each event with a newline, and writes no other.
	if t.isWatch && bytes.HasSuffix(body, []byte("\n")) {
		t.sendWhole()
	}
	return len(body), nil
}

func (t *tableWriter) Flush() { t.ResponseWriter.(http.Flusher).Flush() }

func (t *tableWriter) sendWhole() {
	if t.pending.Len() == 0 {
		return
	}
	body := t.pending.Bytes()
	var event metav1.WatchEvent
	if !t.isWatch {
		body = t.withColumn(body)
	} else if json.Unmarshal(body, &event) == nil && event.Type != "" {
		event.Object.Raw = t.withColumn(event.Object.Raw)
		if encoded, err := json.Marshal(event); err == nil {
			body = append(encoded, '\n')
		}
	}
	_, _ = t.ResponseWriter.Write(body) // A failure ends the request's context.
	t.pending = bytes.Buffer{}
}

// withColumn returns anything but a table as it is.
func (t *tableWriter) withColumn(encoded []byte) []byte {
	var table metav1.Table
	if utiljson.Unmarshal(encoded, &table) != nil || table.Kind != "Table" {
		return encoded
	}
	// A watch sends the columns only once.
	if len(table.ColumnDefinitions) > 0 {
		table.ColumnDefinitions = append(table.ColumnDefinitions, t.column.TableColumnDefinition)
	}
	for i := range table.Rows {
		row := &table.Rows[i]
		var object metav1.PartialObjectMetadata
		_ = json.Unmarshal(row.Object.Raw, &object) // A row with no object gets an empty cell.
		row.Cells = append(row.Cells, t.column.cellOf(&object))
		if t.dropObjects {
			row.Object = runtime.RawExtension{}
		}
	}
	extended, err := json.Marshal(table)
	if err != nil {
		return encoded
	}
	return extended
}
