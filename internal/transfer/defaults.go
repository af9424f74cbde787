package transfer

import (
	"context"
	"net/http"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// isDefault reports whether a field that only the stored object has is one that the target gives any object of its kind.
func (i *Import) isDefault(ctx context.Context, s *step, added []string) bool {
	switch {
	case added[0] == "metadata":
		return s.resource == kinds.CRDs && added[1] == "finalizers"
	case kinds.IsDefinition(s.resource):
		return true
	case s.resource == kinds.Secrets:
		return added[0] == "type"
	case s.resource.Group == kinds.RBACGroup:
		return added[len(added)-1] == "apiGroup"
	case kinds.IsBuiltInGroup(s.resource.Group):
		return false
	}
	crd := i.crdOf(ctx, s.resource)
	if crd == nil {
		return s.entry.uid == "" // An exported object has its defaults. One that somebody wrote may not.
	}
	validation, err := apihelpers.GetSchemaForVersion(crd, s.kind.Version)
	return err == nil && validation != nil && hasDefault(validation.OpenAPIV3Schema, added)
}

func hasDefault(at *apiextensionsv1.JSONSchemaProps, path []string) bool {
	if at == nil || len(path) == 0 {
		return at != nil && at.Default != nil
	}
	switch property, isNamed := at.Properties[path[0]]; {
	case isNamed:
		return hasDefault(&property, path[1:])
	case at.Items != nil:
		return hasDefault(at.Items.Schema, path[1:])
	default:
		return at.AdditionalProperties != nil && hasDefault(at.AdditionalProperties.Schema, path[1:])
	}
}

// crdOf returns nil if the kind has none, or the caller may not read it.
func (i *Import) crdOf(ctx context.Context, resource schema.GroupResource) *apiextensionsv1.CustomResourceDefinition {
	return i.crds.get(resource, func() *apiextensionsv1.CustomResourceDefinition {
		crd := &apiextensionsv1.CustomResourceDefinition{}
		if _, err := read(ctx, i.to.request(http.MethodGet, crdKind, "", resource.String()), asJSON, crd); err != nil {
			return nil
		}
		return crd
	})
}

// mayWriteStatus is true in doubt.
func (i *Import) mayWriteStatus(ctx context.Context, at id) bool {
	at.name, at.resource.Resource = "", at.resource.Resource+"/status"
	return i.statusIsWritable.get(at, func() bool { return i.to.refusalOf(ctx, "patch", at.resource, at.namespace) == "" })
}

// answers asks the server each question once.
type answers[Question comparable, Answer any] struct {
	mu    sync.Mutex
	known map[Question]Answer
}

func (a *answers[Question, Answer]) get(question Question, ask func() Answer) Answer {
	a.mu.Lock()
	defer a.mu.Unlock()
	if _, isKnown := a.known[question]; !isKnown {
		if a.known == nil {
			a.known = map[Question]Answer{}
		}
		a.known[question] = ask()
	}
	return a.known[question]
}
