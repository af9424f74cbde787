package storage

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// projectField holds an object's segment among its selectable fields. Clients cannot select on it.
	projectField = scope.ProjectAnnotation
	// unstampedSegment is where the cache files an object that has lost its stamp. No scope reads it.
	unstampedSegment = "_unstamped"
)

// Stamp marks obj as belonging to the project of s, or else to the platform.
func Stamp(obj metav1.Object, s scope.Scope) {
	project := ""
	if s.Type == scope.Project {
		project = s.Name
	}
	annotations := obj.GetAnnotations()
	if current, ok := annotations[scope.ProjectAnnotation]; ok && current == project {
		return
	}
	// The map may be shared with the watch cache, or be a copy, as an Unstructured's is.
	stamped := make(map[string]string, len(annotations)+1)
	maps.Copy(stamped, annotations)
	stamped[scope.ProjectAnnotation] = project
	obj.SetAnnotations(stamped)
}

// segmentFor returns the key segment of a scope. Organizations and users use the platform's data.
func segmentFor(s scope.Scope) string {
	if s.Type == scope.Project {
		return s.Name
	}
	return usage.PlatformSegment
}

// segmentOf returns the key segment that an object's stamp names.
func segmentOf(obj runtime.Object) string {
	project, stamped := obj.(metav1.Object).GetAnnotations()[scope.ProjectAnnotation]
	switch {
	case !stamped:
		return unstampedSegment
	case project == "":
		return usage.PlatformSegment
	default:
		return project
	}
}

func insertSegment(prefix, key, segment string) string {
	return prefix + "/" + segment + strings.TrimPrefix(key, prefix)
}

// cacheKey does not fail for a missing stamp, as an error would stop the cache for every tenant.
func cacheKey(resource schema.GroupResource, prefix string, keyOf func(runtime.Object) (string, error)) func(runtime.Object) (string, error) {
	return func(obj runtime.Object) (string, error) {
		key, err := keyOf(obj)
		if err != nil {
			return "", err
		}
		segment := segmentOf(obj)
		if segment == unstampedSegment {
			klog.ErrorS(nil, "An object has lost its project annotation; conversion webhooks must keep annotations",
				"resource", resource, "key", key)
		}
		return insertSegment(prefix, key, segment), nil
	}
}

func withProjectField(attrs storage.AttrFunc) storage.AttrFunc {
	return func(obj runtime.Object) (labels.Set, fields.Set, error) {
		labelSet, fieldSet, err := attrs(obj)
		if err != nil {
			return nil, nil, err
		}
		extended := make(fields.Set, len(fieldSet)+1)
		maps.Copy(extended, fieldSet)
		extended[projectField] = segmentOf(obj)
		return labelSet, extended, nil
	}
}

// requiring narrows a predicate by terms that may name projectField.
func requiring(predicate storage.SelectionPredicate, terms ...fields.Selector) storage.SelectionPredicate {
	if predicate.Field != nil && !predicate.Field.Empty() {
		terms = append(terms, predicate.Field)
	}
	if predicate.Label == nil {
		predicate.Label = labels.Everything()
	}
	if predicate.GetAttrs == nil {
		predicate.GetAttrs = storage.DefaultNamespaceScopedAttr
	}
	predicate.Field, predicate.GetAttrs = fields.AndSelectors(terms...), withProjectField(predicate.GetAttrs)
	return predicate
}

// locate returns the stored key of a key that upstream made, and whose it is.
func (s *projectStore) locate(ctx context.Context, key string) (string, scope.Scope, error) {
	tenant, ok := scope.From(ctx)
	if !ok {
		return s.locateForCRDCleanup(ctx, key)
	}
	if tenant.IsAllProjects() {
		return "", tenant, apistatus.Errorf(http.StatusMethodNotAllowed, "all projects can only be listed and watched")
	}
	if err := tenant.Validate(); err != nil {
		return "", tenant, err
	}
	if !strings.HasPrefix(key, s.prefix) {
		return "", tenant, fmt.Errorf("key %q is outside %s", key, s.prefix)
	}
	return insertSegment(s.prefix, key, segmentFor(tenant)), tenant, s.tenancy.checkStillExists(ctx)
}

// locateRange is locate for a list or a watch, which may span projects.
func (s *projectStore) locateRange(ctx context.Context, key string, opts storage.ListOptions) (string, storage.ListOptions, error) {
	if tenant, _ := scope.From(ctx); !tenant.IsAllProjects() {
		stored, _, err := s.locate(ctx, key)
		return stored, opts, err
	}
	// No key stands for one namespace or name in every project, so selectors must do.
	// A name is already among them: upstream made the key from it.
	terms := []fields.Selector{
		fields.OneTermNotEqualSelector(projectField, usage.PlatformSegment),
		fields.OneTermNotEqualSelector(projectField, unstampedSegment),
	}
	namespace, _, named := strings.Cut(strings.Trim(strings.TrimPrefix(key, s.prefix), "/"), "/")
	if namespace != "" && (named || opts.Recursive) {
		terms = append(terms, fields.OneTermEqualSelector("metadata.namespace", namespace))
	}
	opts.Recursive, opts.Predicate = true, requiring(opts.Predicate, terms...)
	return s.prefix + "/", opts, nil
}
