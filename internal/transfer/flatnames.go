package transfer

import (
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantplane/tenantplane/internal/providers/flatname"
)

// An operator may write its own name for a namespace in any text, such as a message. In another project that would
// aim the operator back at the first, so the server refuses it. Such a name comes without its suffix.

// cutFlatNames changes an object's values, and reports whether it did. It leaves the names of a project's own namespaces.
func cutFlatNames(object *unstructured.Unstructured, project string) (hasCut bool) {
	name := object.GetName()
	mapTexts(object.Object, func(text string) string {
		cut := flatname.Cut(text, func(suffix string) bool { return !strings.HasPrefix(suffix, flatname.TagOf(project)) })
		hasCut = hasCut || cut != text
		return cut
	})
	object.SetName(name) // Others refer to it by that, so the server is left to refuse it.
	return hasCut
}

func hasFlatNames(object map[string]any) (found bool) {
	mapTexts(object, func(text string) string {
		found = found || len(flatname.SuffixesIn(text)) > 0
		return text
	})
	return found
}

// mapTexts replaces each string in decoded JSON.
func mapTexts(value any, to func(string) string) any {
	switch value := value.(type) {
	case string:
		return to(value)
	case []any:
		for i := range value {
			value[i] = mapTexts(value[i], to)
		}
	case map[string]any:
		for key := range value {
			value[key] = mapTexts(value[key], to)
		}
	}
	return value
}

func (i *Import) noteFlatNames(e *entry) {
	if !e.hasFlatNames {
		return
	}
	if object, _, err := i.snapshot.load(e); err == nil && cutFlatNames(object, i.to.Scope.Name) { // Writing it reports an error.
		i.Notes.Add("%s holds a provider's name for another project's namespace, which loses its suffix", e.id)
	}
}
