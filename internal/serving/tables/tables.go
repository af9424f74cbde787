// Package tables names the project of each row, in the tables of the all-projects context.
package tables

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"
	"k8s.io/streaming/pkg/httpstream"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// AddProjectColumn is the step for that. The column comes last, so that a script which reads the others by position keeps working.
func AddProjectColumn(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if state := request.From(req.Context()); !state.Scope.IsAllProjects() || !state.AsksForTable || httpstream.IsUpgradeRequest(req) {
		return next(w, req)
	}
	// The project is read from each row's metadata, which must come uncompressed.
	req = req.Clone(req.Context())
	req.Header.Del("Accept-Encoding")
	query := req.URL.Query()
	tables := &tableWriter{ResponseWriter: w, dropObjects: query.Get("includeObject") == string(metav1.IncludeNone)}
	if tables.dropObjects {
		query.Del("includeObject")
		req.URL.RawQuery = query.Encode()
	}
	tables.isWatch = request.Info(req.Context()).Verb == "watch"
	defer tables.sendWhole()
	return next(responsewriter.WrapForHTTP1Or2(tables), req)
}

// tableWriter holds JSON back until it has a whole table, or a whole event of a watch.
type tableWriter struct {
	http.ResponseWriter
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
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: "Project", Type: "string", Description: "The project that holds the object."})
	}
	for i := range table.Rows {
		row := &table.Rows[i]
		var object metav1.PartialObjectMetadata
		_ = json.Unmarshal(row.Object.Raw, &object) // A row with no object gets an empty cell.
		row.Cells = append(row.Cells, object.Annotations[scope.ProjectAnnotation])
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
