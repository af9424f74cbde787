package transfer

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/utils/ptr"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// part is what a difference is in. Each is written in its own way, and others have their own rights to change it.
type part int

const (
	inContent part = iota
	inStatus
	inFinalizers
	inOwners
	inManagers
)

// difference is one field in which a stored object is not what was given. It holds no value, which could be a Secret's.
type difference struct {
	path []string
	// isAdded is true if only the stored object has the field, and isLost if only the given one has.
	isAdded, isLost bool
}

func (d difference) part() part {
	switch {
	case d.path[0] == "status":
		return inStatus
	case d.path[0] != "metadata":
		return inContent
	default:
		return map[string]part{"finalizers": inFinalizers, "ownerReferences": inOwners, "managedFields": inManagers}[d.path[1]]
	}
}

// overlaps is true if the two are in one field, or one is inside the other's.
func (d difference) overlaps(other difference) bool {
	shared := min(len(d.path), len(other.path))
	return slices.Equal(d.path[:shared], other.path[:shared])
}

func (d difference) String() string {
	switch field := strings.Join(d.path, "."); {
	case d.isAdded:
		return field + " is added"
	case d.isLost:
		return field + " is missing"
	default:
		return field + " differs"
	}
}

type differences []difference

// maxFieldsNamed keeps the line about one object short.
const maxFieldsNamed = 10

func (all differences) String() string {
	var named []string
	for _, d := range all[:min(len(all), maxFieldsNamed)] {
		named = append(named, d.String())
	}
	if len(all) > maxFieldsNamed {
		named = append(named, fmt.Sprintf("and %d more fields", len(all)-maxFieldsNamed))
	}
	return strings.Join(named, ", ")
}

func (all differences) in(parts ...part) differences {
	return slices.DeleteFunc(slices.Clone(all), func(d difference) bool { return !slices.Contains(parts, d.part()) })
}

// differencesOf takes two portable objects. Their owners' UIDs are compared, so given must have those of the target.
func differencesOf(given, stored *unstructured.Unstructured) differences {
	found := diff(nil, comparableForm(given), comparableForm(stored))
	// A file may spell a built-in kind's value in another way than the server does: base64 with line breaks, for one.
	if len(found.in(inContent)) > 0 {
		if typed, err := clientscheme.Scheme.New(given.GroupVersionKind()); err == nil && runtime.DefaultUnstructuredConverter.FromUnstructured(given.Object, typed) == nil {
			if respelt, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed); err == nil {
				// Respelling fills in absent fields too. So it may only take differences away.
				left := diff(nil, comparableForm(&unstructured.Unstructured{Object: respelt}), comparableForm(stored))
				found = slices.DeleteFunc(found, func(d difference) bool { return !slices.ContainsFunc(left, d.overlaps) })
			}
		}
	}
	return found
}

// comparableForm turns the lists in an object's metadata, whose order means nothing, into maps.
func comparableForm(object *unstructured.Unstructured) map[string]any {
	original, _ := object.Object["metadata"].(map[string]any)
	finalizers, owners, managers := map[string]any{}, map[string]any{}, map[string]any{}
	for _, finalizer := range object.GetFinalizers() {
		finalizers[finalizer] = true
	}
	for _, owner := range object.GetOwnerReferences() {
		owners[owner.Kind+"/"+owner.Name] = fmt.Sprint(owner.APIVersion, owner.UID, ptr.Deref(owner.Controller, false), ptr.Deref(owner.BlockOwnerDeletion, false))
	}
	entries, _ := original["managedFields"].([]any)
	for _, entry := range entries {
		manager, _ := entry.(map[string]any)
		// The entry for a status that the target works out is the target's too.
		isTargets := manager["subresource"] == "status" && object.Object["status"] == nil
		if name, _ := manager["manager"].(string); !isTargets && !isEmpty(manager["fieldsV1"]) {
			known, _ := managers[name].([]string)
			known = append(known, fmt.Sprint(manager["operation"], manager["apiVersion"], manager["subresource"], manager["fieldsV1"]))
			slices.Sort(known)
			managers[name] = known
		}
	}
	form := maps.Clone(object.Object)
	if object.GroupVersionKind().Group == kinds.RBACGroup && form["aggregationRule"] != nil {
		// The target works the rules out, and takes them over from whoever had them.
		delete(form, "rules")
		clear(managers)
	}
	form["metadata"] = map[string]any{
		"labels": asMap(original["labels"]), "annotations": asMap(original["annotations"]), "finalizers": finalizers, "ownerReferences": owners, "managedFields": managers,
	}
	return form
}

// asMap is empty for anything else.
func asMap(value any) map[string]any {
	fields, _ := value.(map[string]any)
	return fields
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	default:
		return value == nil
	}
}

// diff takes a field that is empty for one that is absent. Lists of two lengths differ as a whole.
func diff(path []string, given, stored any) (found differences) {
	below := func(key string) []string { return append(slices.Clip(path), key) }
	givenFields, isGivenMap := given.(map[string]any)
	storedFields, isStoredMap := stored.(map[string]any)
	givenItems, isGivenList := given.([]any)
	storedItems, isStoredList := stored.([]any)
	switch {
	case isEmpty(given) && isEmpty(stored):
	case isGivenMap && isStoredMap:
		for _, key := range sets.List(sets.KeySet(givenFields).Union(sets.KeySet(storedFields))) {
			found = append(found, diff(below(key), givenFields[key], storedFields[key])...)
		}
	case isGivenList && isStoredList && len(givenItems) == len(storedItems):
		for at := range givenItems {
			found = append(found, diff(below(strconv.Itoa(at)), givenItems[at], storedItems[at])...)
		}
	case !reflect.DeepEqual(given, stored):
		found = differences{{path: path, isAdded: given == nil, isLost: stored == nil}}
	}
	return found
}
