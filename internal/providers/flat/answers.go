package flat

import (
	"bytes"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// TranslateAnswer is the step that gives flat names to the answer to a write, and to any error.
func TranslateAnswer(w http.ResponseWriter, req *http.Request, next request.Next) error {
	request.From(req.Context()).SpansProjects = true
	v := visitOf(req.Context())
	if !v.in.IsProject() {
		return next(w, req)
	}
	held := &heldAnswer{ResponseWriter: w, isToWrite: req.Method != http.MethodGet && req.Method != http.MethodHead}
	if held.isToWrite {
		req = req.Clone(req.Context())
		req.Header.Del("Accept-Encoding")
		if strings.Contains(req.Header.Get("Accept"), runtime.ContentTypeCBOR) {
			req.Header.Set("Accept", strings.ReplaceAll(req.Header.Get("Accept"), runtime.ContentTypeCBOR, runtime.ContentTypeJSON))
		}
	}
	next.ServeHTTP(responsewriter.WrapForHTTP1Or2(held), req)
	if !held.isHeld {
		return nil
	}
	done := request.Work(req.Context())
	body, err := rewrite(held.body.Bytes(), mediaTypeOf(w.Header()), v.showAnswer, func(error) {})
	done()
	if errors.Is(err, errUnreadable) && held.code >= http.StatusBadRequest {
		body, err = held.body.Bytes(), nil // Some errors are plain text.
	}
	w.Header().Del("Content-Length")
	if err != nil {
		return apierrors.NewInternalError(fmt.Errorf("the request was carried out, but its answer cannot be translated: %w", err))
	}
	w.WriteHeader(held.code)
	_, _ = w.Write(body) // The client has gone; there is nobody to tell.
	return nil
}

// heldAnswer passes a successful read on, since that has come through the lens.
type heldAnswer struct {
	http.ResponseWriter

	isToWrite, isHeld bool
	code              int
	body              bytes.Buffer
}

func (a *heldAnswer) Unwrap() http.ResponseWriter { return a.ResponseWriter }

func (a *heldAnswer) WriteHeader(code int) {
	a.code, a.isHeld = code, a.isToWrite || code >= http.StatusBadRequest
	if !a.isHeld {
		a.ResponseWriter.WriteHeader(code)
	}
}

func (a *heldAnswer) Write(body []byte) (int, error) {
	if a.code == 0 {
		a.WriteHeader(http.StatusOK)
	}
	if a.isHeld {
		return a.body.Write(body)
	}
	return a.ResponseWriter.Write(body)
}

func (a *heldAnswer) Flush() {
	if !a.isHeld {
		a.ResponseWriter.(http.Flusher).Flush()
	}
}

func (v *visit) showAnswer(document any) (any, error) {
	content, isObject := document.(map[string]any)
	if !isObject {
		return nil, errUnreadable
	}
	answer := &unstructured.Unstructured{Object: content}
	items, _ := content["items"].([]any)
	rows, _ := content["rows"].([]any)
	switch apiVersion, kind := answer.GetAPIVersion(), answer.GetKind(); {
	case apiVersion == "v1" && kind == "Status":
		v.translateStatus(content)
	case strings.HasPrefix(apiVersion, metav1.GroupName+"/") && kind == "Table":
		for _, row := range rows {
			v.translateRow(row)
		}
	case answer.GetName() == "" && answer.GetNamespace() == "":
		for _, item := range items {
			v.show(item)
		}
	default:
		v.show(content)
	}
	return content, nil
}

func (v *visit) show(object any) {
	if content, isObject := object.(map[string]any); isObject {
		v.translation().Apply(&unstructured.Unstructured{Object: content})
	}
}

func (v *visit) translateRow(value any) {
	row, _ := value.(map[string]any)
	v.show(row["object"])
	cells, _ := row["cells"].([]any)
	for i, cell := range cells {
		if v.isNamespaceColumn(i) {
			cells[i] = path{}.rename(cell, v.translation().flat)
		}
	}
}

func (v *visit) isNamespaceColumn(column int) bool {
	if column == 0 || column > len(v.columns) {
		return column == 0 && v.resource == kinds.Namespaces
	}
	shown, err := parsePath(v.columns[column-1].JSONPath)
	return err == nil && (shown.overlaps(ownNamespace) || slices.ContainsFunc(v.provider.fields[v.resource], shown.overlaps))
}

func columnsOf(crd *apiextensionsv1.CustomResourceDefinition, version string) []apiextensionsv1.CustomResourceColumnDefinition {
	for _, defined := range crd.Spec.Versions {
		if defined.Name == version {
			return defined.AdditionalPrinterColumns
		}
	}
	return nil
}

// translateStatus knows the ways in which upstream's messages, and ours, name a request's namespace.
func (v *visit) translateStatus(status map[string]any) {
	if v.flat == "" {
		return
	}
	var pairs []string
	for _, form := range []string{`namespace "%s"`, `namespaces "%s"`, `Namespace "%s"`, `namespace %s `} {
		pairs = append(pairs, fmt.Sprintf(form, v.namespace), fmt.Sprintf(form, v.flat))
	}
	for _, message := range dotted("message", "details.causes.message") {
		message.rename(status, strings.NewReplacer(pairs...).Replace)
	}
	if kind, _, _ := unstructured.NestedString(status, "details", "kind"); kind == kinds.Namespaces.Resource || kind == "Namespace" {
		path{"details", "name"}.rename(status, func(string) string { return v.flat })
	}
}
