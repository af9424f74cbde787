package storage

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
)

// maxDepth is far above any real object, and far below the 10,000 at which JSON decoders give up.
const maxDepth = 256

// depthLimit refuses objects that are nested too deeply. One that could just be decoded
// alone could not be inside a list or a watch event, and so would break every
// informer that follows all projects.
type depthLimit struct{ storage.Interface }

func (s depthLimit) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	if err := checkDepth(obj); err != nil {
		return err
	}
	return s.Interface.Create(ctx, key, obj, out, ttl)
}

func (s depthLimit) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	checked := func(existing runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
		updated, ttl, err := tryUpdate(existing, response)
		if err != nil {
			return nil, nil, err
		}
		return updated, ttl, checkDepth(updated)
	}
	return s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, checked, cached)
}

func checkDepth(obj runtime.Object) error {
	depth := 0
	if generic, ok := obj.(runtime.Unstructured); ok {
		depth = depthOfValue(generic.UnstructuredContent())
	} else {
		// Managed fields are the only free-form part of the kinds that a tenant can write.
		for _, entry := range obj.(metav1.Object).GetManagedFields() {
			if entry.FieldsV1 != nil {
				depth = max(depth, depthOfJSON(entry.FieldsV1.GetRawBytes()))
			}
		}
	}
	if depth > maxDepth {
		return apistatus.Errorf(http.StatusBadRequest, "the object, with its managedFields, is nested %d deep, and the limit is %d", depth, maxDepth)
	}
	return nil
}

func depthOfValue(value any) (depth int) {
	switch value := value.(type) {
	case map[string]any:
		for _, child := range value {
			depth = max(depth, depthOfValue(child))
		}
	case []any:
		for _, child := range value {
			depth = max(depth, depthOfValue(child))
		}
	default:
		return 0
	}
	return depth + 1
}

// depthOfJSON scans rather than decodes, as it runs on every write.
func depthOfJSON(text []byte) (deepest int) {
	depth, inString := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			inString = !inString
		case inString && c == '\\':
			i++
		case inString:
		case c == '{', c == '[':
			depth++
			deepest = max(deepest, depth)
		case c == '}', c == ']':
			depth--
		}
	}
	return deepest
}
