package discovery

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"mime"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/util/json"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
)

const aggregatedKind = "APIGroupDiscoveryList"

// ErrUnknownDocument is the error for a body that is malformed, or of no known kind.
var ErrUnknownDocument = errors.New("not a known discovery document")

// Document is a successful answer from a discovery or OpenAPI path. An OpenAPI body must be JSON.
type Document struct {
	// Path has no tenant prefix.
	Path        string
	ContentType string
	// Accept is the request's header. It decides the format only of a body that has no kind.
	Accept string
	Body   []byte
}

// Filter returns the document's body, in the same format and encoding, without what the view hides.
func (v View) Filter(doc Document, served Served) ([]byte, error) {
	var filtered []byte
	var err error
	switch path := apipath.Parse(doc.Path); path.Kind {
	case apipath.OpenAPIV2, apipath.OpenAPIV3:
		filtered, err = v.filterOpenAPI(doc.Body, path, served)
	case apipath.OpenAPIV3Index:
		filtered, err = v.filterOpenAPIIndex(doc.Body, served)
	default:
		filtered, err = v.filterDiscovery(doc, path, served)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnknownDocument, err)
	}
	return filtered, nil
}

func (v View) filterDiscovery(doc Document, path apipath.Path, served Served) ([]byte, error) {
	mediaType, _, _ := mime.ParseMediaType(doc.ContentType)
	if mediaType == runtime.ContentTypeCBOR {
		return v.filterCBOR(doc, path, served)
	}
	codec := codecFor(mediaType)
	var probe runtime.Unknown
	if _, _, err := codec.Decode(doc.Body, nil, &probe); err != nil {
		return nil, err
	}
	object, filter := v.formatOf(cmp.Or(probe.Kind, impliedKind(doc.Accept, path)), path, served)
	if object == nil {
		return nil, fmt.Errorf("its kind is %q", probe.Kind)
	}
	if _, _, err := codec.Decode(doc.Body, nil, object); err != nil {
		return nil, err
	}
	object.GetObjectKind().SetGroupVersionKind(probe.GroupVersionKind())
	original := object.DeepCopyObject()
	filter()
	if equality.Semantic.DeepEqual(original, object) {
		return doc.Body, nil
	}
	var filtered bytes.Buffer
	err := codec.Encode(object, &filtered)
	return filtered.Bytes(), err
}

// filterCBOR goes by way of JSON, as upstream's CBOR codec fills only registered types.
func (v View) filterCBOR(doc Document, path apipath.Path, served Served) ([]byte, error) {
	var generic unstructured.Unstructured
	err := direct.Unmarshal(doc.Body, &generic.Object)
	if err != nil {
		return nil, err
	}
	doc.ContentType = runtime.ContentTypeJSON
	doc.Body, err = json.Marshal(generic.Object)
	if err != nil {
		return nil, err
	}
	filtered, err := v.filterDiscovery(doc, path, served)
	if err != nil {
		return nil, err
	}
	generic.Object = nil
	if err := json.Unmarshal(filtered, &generic.Object); err != nil {
		return nil, err
	}
	return runtime.Encode(cbor.NewSerializer(nil, nil), &generic)
}

// codecFor has an empty scheme, so its codec fills whatever object it is given and
// converts nothing. That lets v2 and v2beta1, which have the same fields, share a type.
func codecFor(mediaType string) runtime.Serializer {
	codecs := serializer.NewCodecFactory(runtime.NewScheme()).SupportedMediaTypes()
	info, ok := runtime.SerializerInfoForMediaType(codecs, mediaType)
	if !ok {
		info, _ = runtime.SerializerInfoForMediaType(codecs, runtime.ContentTypeJSON)
	}
	return info.Serializer
}

func impliedKind(accept string, path apipath.Path) string {
	switch {
	case path.Kind == apipath.GroupVersion:
		return "APIResourceList"
	case path.Kind == apipath.Group:
		return "APIGroup"
	case strings.Contains(accept, "as="+aggregatedKind):
		return aggregatedKind
	case path.Core:
		return "APIVersions"
	default:
		return "APIGroupList"
	}
}

// formatOf returns an empty object of a kind, and a function that filters it in place.
func (v View) formatOf(kind string, path apipath.Path, served Served) (runtime.Object, func()) {
	switch kind {
	case aggregatedKind:
		list := &apidiscoveryv2.APIGroupDiscoveryList{}
		return list, func() { list.Items = keep(list.Items, v.filterAggregatedGroup) }
	case "APIGroupList":
		list := &metav1.APIGroupList{}
		return list, func() {
			list.Groups = keep(list.Groups, func(group *metav1.APIGroup) bool { return v.filterGroup(group, served) })
		}
	case "APIGroup":
		group := &metav1.APIGroup{}
		return group, func() { v.filterGroup(group, served) }
	case "APIVersions":
		core := &metav1.APIVersions{}
		return core, func() {
			core.Versions = keep(core.Versions, func(version *string) bool {
				return v.showsVersion(schema.GroupVersion{Version: *version}, served)
			})
		}
	case "APIResourceList":
		list := &metav1.APIResourceList{}
		return list, func() { v.filterResources(list, path) }
	default:
		return nil, nil
	}
}

func (v View) filterAggregatedGroup(group *apidiscoveryv2.APIGroupDiscovery) bool {
	if len(group.Versions) == 0 {
		return !v.hidesGroupWholly(group.Name)
	}
	group.Versions = keep(group.Versions, func(version *apidiscoveryv2.APIVersionDiscovery) bool {
		kept := v.keepsVersion(group.Name, *version)
		version.Resources = keep(version.Resources, func(r *apidiscoveryv2.APIResourceDiscovery) bool {
			return v.Shows(schema.GroupVersionResource{Group: group.Name, Version: version.Version, Resource: r.Resource})
		})
		return kept
	})
	return len(group.Versions) > 0
}

func (v View) filterGroup(group *metav1.APIGroup, served Served) bool {
	if len(group.Versions) == 0 {
		return v.showsGroup(group.Name, served)
	}
	shown := func(version *metav1.GroupVersionForDiscovery) bool {
		return v.showsVersion(schema.GroupVersion{Group: group.Name, Version: version.Version}, served)
	}
	group.Versions = keep(group.Versions, shown)
	if len(group.Versions) == 0 {
		return false
	}
	if group.PreferredVersion.Version != "" && !shown(&group.PreferredVersion) {
		group.PreferredVersion = group.Versions[0]
	}
	return true
}

func (v View) filterResources(list *metav1.APIResourceList, path apipath.Path) {
	gv := path.GroupVersion()
	if path.Kind != apipath.GroupVersion {
		gv = schema.FromAPIVersionAndKind(list.GroupVersion, "").GroupVersion()
	}
	list.APIResources = keep(list.APIResources, func(r *metav1.APIResource) bool {
		parent, _, _ := strings.Cut(r.Name, "/")
		return v.Shows(gv.WithResource(parent))
	})
}

// keep filters items in place. The test may change the item that it is given.
func keep[T any](items []T, test func(*T) bool) []T {
	kept := items[:0]
	for i := range items {
		if test(&items[i]) {
			kept = append(kept, items[i])
		}
	}
	return slices.Clip(kept)
}
