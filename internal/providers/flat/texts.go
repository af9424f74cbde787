package flat

import (
	"reflect"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

var managedFields = reflect.TypeFor[[]metav1.ManagedFieldsEntry]()

// eachText visits every string, key and field of bytes in an object of any Go type, with the keys that lead to it.
// Those are valid only during the visit, and leave out positions in lists.
func eachText(object runtime.Object, visit func(at []string, text string)) {
	walk(reflect.ValueOf(object), make([]string, 0, usualDepth), visit)
}

const usualDepth = 16

func walk(value reflect.Value, at []string, visit func(at []string, text string)) {
	switch kind := value.Kind(); {
	case kind == reflect.String:
		visit(at, value.String())
	case kind == reflect.Pointer, kind == reflect.Interface:
		walk(value.Elem(), at, visit)
	case kind == reflect.Struct:
		for i := range value.NumField() {
			walk(value.Field(i), append(at, value.Type().Field(i).Name), visit)
		}
	case kind == reflect.Map:
		for entry := value.MapRange(); entry.Next(); {
			// These repeat what the fields hold, and change hands by themselves.
			if key := entry.Key().String(); key != "managedFields" || len(at) != 2 || at[1] != "metadata" {
				visit(at, key)
				walk(entry.Value(), append(at, key), visit)
			}
		}
	case kind != reflect.Slice, value.Type() == managedFields:
	case value.Type().Elem().Kind() == reflect.Uint8:
		visit(at, string(value.Bytes()))
	default:
		for i := range value.Len() {
			walk(value.Index(i), at, visit)
		}
	}
}
