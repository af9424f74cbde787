package flat

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/warning"

	"github.com/tenantplane/tenantplane/internal/providers/flatname"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// TranslateWrite is the step that gives a write real names. It comes once the body has been paid for, and is in memory.
func (c *Cluster) TranslateWrite(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	v, info := visitOf(ctx), request.Info(ctx)
	// The body of a read, or of a long-running request, has not been bounded.
	if slices.Contains(verbsToRead, info.Verb) || request.From(ctx).IsLongRunning() || !v.isServed {
		return next(w, req)
	}
	if v.resource == kinds.Namespaces && v.isAbsent() && mediaTypeOf(req.Header) == string(types.ApplyYAMLPatchType) {
		// Upstream would first complain of the name that stands for none.
		return apierrors.NewForbidden(v.resource, v.flat, errors.New(onlyProjectsMakeNamespaces))
	}
	write := &write{visit: v, fields: v.fieldsOf(info.Subresource), known: sync.OnceValue(func() map[string]string { return c.namesKnownTo(ctx, v) })}
	req = req.Clone(ctx)
	var err error
	if req.Method == http.MethodDelete {
		err = write.translateSelector(req.URL)
	} else if req.ContentLength != 0 {
		err = write.translateBody(req)
	}
	if err != nil {
		return err
	}
	return next(w, req)
}

// fieldsOf returns none for a subresource that is of another kind, as scale is.
func (v *visit) fieldsOf(subresource string) []path {
	if subresource == "" || subresource == "status" || subresource == "finalize" {
		return v.provider.fields[v.resource]
	}
	return nil
}

// write is the translation of one request.
type write struct {
	*visit

	fields []path
	// known is for the flat names whose stems do not hold their namespaces.
	known   func() map[string]string
	refused field.ErrorList
	// isStale is true if it holds a flat name of this project that nothing explains any more.
	isStale bool
}

func (w *write) translateBody(req *http.Request) error {
	mediaType := mediaTypeOf(req.Header)
	if strings.HasSuffix(mediaType, "cbor") {
		// client-go then sends JSON.
		return negotiation.NewUnsupportedMediaTypeError([]string{runtime.ContentTypeJSON, runtime.ContentTypeYAML, runtime.ContentTypeProtobuf})
	}
	body, err := io.ReadAll(req.Body)
	if err != nil {
		return err
	}
	change := w.translateObject
	if mediaType == string(types.JSONPatchType) {
		change = w.translateJSONPatch
	}
	var duplicates []error
	translated, err := rewrite(body, mediaType, change, func(duplicate error) { duplicates = append(duplicates, duplicate) })
	validation := req.URL.Query().Get("fieldValidation")
	resource, name := request.From(req.Context()).Resource, request.Info(req.Context()).Name
	switch {
	case errors.Is(err, errUnreadable) && mediaType == runtime.ContentTypeProtobuf && resource.Origin == resources.BuiltIn:
		// Upstream would guess its kind, and take it as it is.
		return apierrors.NewBadRequest("the body is not protobuf that names its apiVersion and kind")
	case errors.Is(err, errUnreadable), len(duplicates) > 0 && validation == metav1.FieldValidationStrict:
		translated = body // Upstream refuses it, in its own words.
	case err != nil:
		return err
	case w.isStale:
		return apierrors.NewConflict(w.resource, name, errors.New("it names a namespace that has gone, and that the object no longer names: read it again"))
	case len(w.refused) > 0:
		return apierrors.NewInvalid(schema.GroupKind{Group: resource.Group, Kind: resource.Kind}, name, w.refused)
	}
	if validation == "" || validation == metav1.FieldValidationWarn {
		for _, duplicate := range duplicates { // Upstream no longer sees them.
			warning.AddWarning(req.Context(), "", strings.Join(strings.Fields(duplicate.Error()), " "))
		}
	}
	req.Body, req.ContentLength = io.NopCloser(bytes.NewReader(translated)), int64(len(translated))
	return nil
}

// translateObject also takes a merge patch, a strategic one and an applied configuration, which have their object's shape.
func (w *write) translateObject(document any) (any, error) { return w.translateAt("", document), nil }

// translateAt takes the value at a JSON pointer.
func (w *write) translateAt(pointer string, value any) any {
	if rest, isOnTheWay := ownNamespace.below(pointer); isOnTheWay {
		value = rest.rename(value, w.realOfOwn)
	}
	for _, at := range w.fields {
		if rest, isOnTheWay := at.below(pointer); isOnTheWay {
			value = rest.rename(value, func(flat string) string { return w.realOfField(at, flat) })
		}
	}
	if rest, isOnTheWay := owners.below(pointer); isOnTheWay {
		value = rest.each(value, w.translateOwner)
	}
	if rest, isOnTheWay := (path{"metadata", "labels"}).below(pointer); isOnTheWay && w.resource == kinds.Namespaces {
		for _, label := range addedLabels {
			if object, isObject := value.(map[string]any); isObject {
				unstructured.RemoveNestedField(object, append(slices.Clone(rest), label)...)
			}
		}
	}
	return value
}

func (w *write) translateOwner(reference any) any {
	if owner, _ := reference.(map[string]any); owner["apiVersion"] == "v1" && owner["kind"] == "Namespace" {
		path{"name"}.rename(owner, func(flat string) string { return w.realOfField(owners, flat) })
	}
	return reference
}

// realOfOwn leaves upstream to refuse an object whose namespace is not that of its URL.
func (w *write) realOfOwn(flat string) string {
	if flat == w.flat {
		return w.namespace
	}
	return flat + absentMark
}

func (w *write) realOfField(at path, flat string) string {
	if w.isAbsent() || w.resource == kinds.Namespaces {
		return w.realOfOwn(flat)
	}
	namespace, found := w.realOf(flat)
	if !found {
		// Stored as it is, it would name one of this project's.
		w.refused = append(w.refused, field.Invalid(field.NewPath(at.String()), flat, "must be a namespace of the object's own project"))
	}
	return namespace
}

func (w *write) realOf(flat string) (namespace string, found bool) {
	name, isFlat := w.provider.names.parse(flat)
	if !isFlat || name.tag != flatname.TagOf(w.project.Name) {
		return "", false
	}
	if namespace, found := w.provider.names.oneOf(name.inStem(w.project.Name), w.project, name); found {
		return namespace, true
	}
	namespace, found = w.known()[flat]
	w.isStale = w.isStale || !found
	return namespace, found
}

func (w *write) translateJSONPatch(document any) (any, error) {
	operations, isList := document.([]any)
	if !isList {
		return nil, errUnreadable
	}
	for _, item := range operations {
		operation, _ := item.(map[string]any)
		pointer, _ := operation["path"].(string)
		if from, hasFrom := operation["from"].(string); hasFrom && !slices.Equal(w.fieldsBelow(from), w.fieldsBelow(pointer)) {
			w.refused = append(w.refused, field.Forbidden(field.NewPath(pointer), "a flat cluster cannot copy or move a namespace's name to or from another field"))
		}
		if w.isAddedLabel(pointer) {
			w.refused = append(w.refused, field.Forbidden(field.NewPath(pointer), "a flat cluster sets this label itself"))
		}
		if value, hasValue := operation["value"]; hasValue {
			operation["value"] = w.translateAt(pointer, value)
		}
	}
	return operations, nil
}

func (w *write) fieldsBelow(pointer string) (found []string) {
	for _, at := range append(slices.Clip(w.fields), ownNamespace) {
		if rest, isOnTheWay := at.below(pointer); isOnTheWay {
			found = append(found, rest.String())
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

func (w *write) isAddedLabel(pointer string) bool {
	return w.resource == kinds.Namespaces && slices.ContainsFunc(addedLabels, func(label string) bool {
		rest, isOnTheWay := path{"metadata", "labels", label}.below(pointer)
		return isOnTheWay && len(rest) == 0
	})
}

// translateSelector is for the deletion of a collection, which selects among objects as they are stored.
func (w *write) translateSelector(location *url.URL) error {
	query := location.Query()
	selector, err := fields.ParseAndTransformSelector(query.Get("fieldSelector"), func(name, value string) (string, string, error) {
		holdsNamespace := name == ownNamespace.String() || slices.ContainsFunc(w.fields, func(at path) bool { return at.String() == name })
		if !holdsNamespace || value == "" {
			return name, value, nil
		}
		if namespace, found := w.realOf(value); found {
			return name, namespace, nil
		}
		return name, value + absentMark, nil
	})
	if w.isStale {
		// With != it would delete the very objects that it was meant to spare.
		return apierrors.NewBadRequest("the field selector names a namespace that has gone: delete the objects by name")
	}
	if err == nil && !selector.Empty() { // Upstream refuses one that is malformed.
		query.Set("fieldSelector", selector.String())
		location.RawQuery = query.Encode()
	}
	return nil
}
