package flat

import (
	"errors"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/util/jsonpath"
	"k8s.io/kubernetes/pkg/apis/core"
	"k8s.io/kubernetes/pkg/apis/rbac"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// path leads to a field, by its key at each level. A list on the way stands for each of its items.
type path []string

// anyKey stands for each value of a map.
const anyKey = "*"

func dotted(texts ...string) (paths []path) {
	for _, text := range texts {
		paths = append(paths, strings.Split(text, "."))
	}
	return paths
}

var (
	ownNamespace, owners = path{"metadata", "namespace"}, path{"metadata", "ownerReferences"}

	// builtInFields must agree with namespacesIn, which has them for the server's own Go types.
	builtInFields = map[schema.GroupResource][]path{
		kinds.Namespaces:                {{"metadata", "name"}, {"metadata", "labels", corev1.LabelMetadataName}},
		kinds.Events:                    dotted("involvedObject.namespace", "related.namespace"),
		kinds.EventsV1:                  dotted("regarding.namespace", "related.namespace"),
		kinds.ServiceAccounts:           dotted("secrets.namespace"),
		kinds.RoleBindings:              dotted("subjects.namespace"),
		kinds.ClusterRoleBindings:       dotted("subjects.namespace"),
		kinds.LocalSubjectAccessReviews: dotted("spec.resourceAttributes.namespace"),
	}
)

// namespacesIn returns the fields of a built-in object that name a namespace, other than in its metadata.
func namespacesIn(object runtime.Object) (found []*string) {
	var subjects []rbac.Subject
	switch typed := object.(type) {
	case *core.Event:
		found = append(found, &typed.InvolvedObject.Namespace)
		if typed.Related != nil {
			found = append(found, &typed.Related.Namespace)
		}
	case *core.ServiceAccount:
		for i := range typed.Secrets {
			found = append(found, &typed.Secrets[i].Namespace)
		}
	case *rbac.RoleBinding:
		subjects = typed.Subjects
	case *rbac.ClusterRoleBinding:
		subjects = typed.Subjects
	}
	for i := range subjects {
		found = append(found, &subjects[i].Namespace)
	}
	return found
}

func isNamespace(owner metav1.OwnerReference) bool {
	return owner.APIVersion == "v1" && owner.Kind == "Namespace"
}

var errNotAPath = errors.New("must be the path of a field, such as .spec.secretRef.namespace or .spec.targets[*].namespace")

// parsePath takes kubectl's JSONPath, with or without its braces and its first dot.
func parsePath(text string) (parsed path, _ error) {
	text = strings.ReplaceAll(strings.TrimPrefix(strings.Trim(text, "{} "), "."), "[]", "[*]")
	parser, err := jsonpath.Parse("", "{."+text+"}")
	if err != nil || len(parser.Root.Nodes) != 1 {
		return nil, errNotAPath
	}
	for _, node := range parser.Root.Nodes[0].(*jsonpath.ListNode).Nodes {
		switch node := node.(type) {
		case *jsonpath.FieldNode:
			parsed = append(parsed, node.Value)
		case *jsonpath.WildcardNode:
			parsed = append(parsed, anyKey)
		case *jsonpath.ArrayNode:
			if slices.ContainsFunc(node.Params[:], func(bound jsonpath.ParamsEntry) bool { return bound.Known }) {
				return nil, errors.New("must be about every item of a list: write [*]")
			}
		default:
			return nil, errNotAPath
		}
	}
	if len(parsed) == 0 || slices.Contains(parsed, "") {
		return nil, errNotAPath
	}
	return parsed, nil
}

// each replaces what a path leads to in decoded JSON. It returns the value, which it has changed in place.
func (p path) each(value any, replace func(any) any) any {
	list, isList := value.([]any)
	if len(p) == 0 && !isList {
		return replace(value)
	}
	for i, item := range list {
		list[i] = p.each(item, replace)
	}
	object, _ := value.(map[string]any)
	for key, inner := range object {
		if p[0] == key || p[0] == anyKey {
			object[key] = p[1:].each(inner, replace)
		}
	}
	return value
}

// rename is each, for the texts that are not empty.
func (p path) rename(value any, to func(string) string) any {
	return p.each(value, func(found any) any {
		if text, _ := found.(string); text != "" {
			return to(text)
		}
		return found
	})
}

// below returns what is left of a path at the end of a JSON pointer, or false if that leads elsewhere.
func (p path) below(pointer string) (rest path, isOnTheWay bool) {
	for _, escaped := range strings.Split(pointer, "/")[1:] {
		key := strings.NewReplacer("~1", "/", "~0", "~").Replace(escaped)
		_, notANumber := strconv.Atoi(key)
		switch {
		case len(p) > 0 && (p[0] == key || p[0] == anyKey):
			p = p[1:]
		case notANumber != nil && key != "-":
			return nil, false
		}
	}
	return p, true
}

func (p path) String() string { return strings.Join(p, ".") }
