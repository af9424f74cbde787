package activity

import (
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/history/database"
)

const (
	maxListed, maxListBytes = 20, 600
	// more ends a list that has been cut.
	more     = "..."
	maxDepth = 6
	// maxFound ends the comparison of an object in which everything has changed.
	maxFound = 1000
)

// changedPaths names the fields that differ between two versions of an object, as storage has them. A list is one field.
func changedPaths(before, after runtime.Object) []string {
	var c comparison
	c.metadata(before.(metav1.Object), after.(metav1.Object))
	if custom, isCustom := after.(runtime.Unstructured); isCustom {
		compareMaps(&c, "", before.(runtime.Unstructured).UnstructuredContent(), custom.UnstructuredContent(), 0)
	} else {
		c.fields(reflect.ValueOf(before).Elem(), reflect.ValueOf(after).Elem())
	}
	return shortened(c.paths)
}

// shortened sorts a list, and bounds both its items and its bytes.
func shortened(list []string) (short []string) {
	slices.Sort(list)
	bytes := 0
	for _, item := range list {
		if len(short) == maxListed || bytes > maxListBytes {
			return append(short, more)
		}
		short, bytes = append(short, database.Text(item)), bytes+len(item)
	}
	return short
}

type comparison struct{ paths []string }

func (c *comparison) whole(path string, isEqual bool) {
	if !isEqual {
		c.paths = append(c.paths, path)
	}
}

// metadata leaves out what changes with every write.
func (c *comparison) metadata(before, after metav1.Object) {
	compareMaps(c, "metadata.labels", before.GetLabels(), after.GetLabels(), maxDepth)
	compareMaps(c, "metadata.annotations", before.GetAnnotations(), after.GetAnnotations(), maxDepth)
	c.whole("metadata.finalizers", slices.Equal(before.GetFinalizers(), after.GetFinalizers()))
	c.whole("metadata.ownerReferences", slices.EqualFunc(before.GetOwnerReferences(), after.GetOwnerReferences(), isEqual))
}

func isEqual[T any](a, b T) bool { return equality.Semantic.DeepEqual(a, b) }

// fields takes a built-in kind in its internal form, whose fields have the API's names only at the top.
func (c *comparison) fields(before, after reflect.Value) {
	for i := range before.NumField() {
		field := before.Type().Field(i)
		if field.Anonymous {
			continue
		}
		name := strings.ToLower(field.Name[:1]) + field.Name[1:]
		switch was, is := before.Field(i).Interface(), after.Field(i).Interface(); was := was.(type) {
		case map[string]string:
			compareMaps(c, name, was, is.(map[string]string), maxDepth)
		case map[string][]byte:
			compareMaps(c, name, was, is.(map[string][]byte), maxDepth)
		default:
			c.whole(name, isEqual(was, is))
		}
	}
}

func compareMaps[V any](c *comparison, path string, before, after map[string]V, depth int) {
	for key, was := range before {
		if _, isKept := after[key]; !isKept {
			c.values(path, key, was, nil, depth)
		}
	}
	for key, is := range after {
		if was, wasSet := before[key]; wasSet {
			c.values(path, key, was, is, depth)
		} else {
			c.values(path, key, nil, is, depth)
		}
	}
}

func (c *comparison) values(parent, key string, was, is any, depth int) {
	if depth == 0 && (key == "metadata" || key == "apiVersion") || len(c.paths) >= maxFound {
		return
	}
	wasMap, _ := was.(map[string]any)
	isMap, _ := is.(map[string]any)
	switch {
	case depth < maxDepth && len(wasMap)+len(isMap) > 0 && (wasMap != nil || was == nil) && (isMap != nil || is == nil):
		compareMaps(c, join(parent, key), wasMap, isMap, depth+1)
	case !reflect.DeepEqual(was, is):
		c.paths = append(c.paths, join(parent, key))
	}
}

var plainKey = regexp.MustCompile(`^[\w-]+$`)

// join cuts a long key, which every path below it would repeat.
func join(parent, key string) string {
	key = database.Text(key)
	if !plainKey.MatchString(key) {
		return parent + "[" + strconv.Quote(key) + "]"
	}
	return strings.TrimPrefix(parent+"."+key, ".")
}
