package router

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apiextensions-apiserver/pkg/controller/openapi/builder"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	openapihandler "k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/openapidoc"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
)

// A document is cached under the hashes of all that it is made from, so equal projects share it.

const (
	// documentOverhead is about what a kind's paths, and the schemas that every kind needs, add to a document.
	documentOverhead = 64 << 10
	// heapPerDocumentByte is about what building a document takes for a moment.
	heapPerDocumentByte = 16
)

type documentKey struct {
	inputs      projectapis.Hash
	contentType string
}

func hashOf(platformsPart []byte, kinds []*projectapis.Kind) projectapis.Hash {
	hash := sha256.New()
	hash.Write(platformsPart)
	for _, kind := range kinds {
		hash.Write(kind.Hash[:])
	}
	return projectapis.Hash(hash.Sum(nil))
}

// sizeOf estimates a document that describes some kinds beside the platform's part.
func sizeOf(platformsPart []byte, kinds []*projectapis.Kind) projectapis.Size {
	size := projectapis.Size{Kept: int64(len(platformsPart))}
	for _, kind := range kinds {
		size.Kept += kind.Cost.Bytes + documentOverhead*int64(len(kind.Versions))
		// Each schema is converted much as it is for a handler.
		size.Building += kind.Cost.Heap().Building
	}
	size.Building += heapPerDocumentByte * size.Kept
	return size
}

// serveDocument builds a document as JSON, if the cache lacks it, and sends it as the client asks.
func serveDocument[T any](w http.ResponseWriter, req *http.Request, cache *projectapis.Cache, inputs projectapis.Hash, size projectapis.Size, build func() (T, error)) error {
	ctx := req.Context()
	encoding, err := openapidoc.Negotiate(apipath.Parse(req.URL.Path).Kind, req.Header.Get("Accept"))
	if err != nil {
		return err
	}
	key := documentKey{inputs: inputs, contentType: encoding.ContentType}
	body, err := projectapis.Get(ctx, cache, key, size, func() ([]byte, error) {
		document, err := build()
		if err != nil {
			return nil, err
		}
		encoded, err := json.Marshal(document)
		if err != nil || encoding.FromJSON == nil {
			return encoded, err
		}
		request.Yield(ctx)
		return encoding.FromJSON(encoded)
	})
	if err == nil {
		send(w, req, inputs, encoding.ContentType, body)
	}
	return err
}

func send(w http.ResponseWriter, req *http.Request, inputs projectapis.Hash, contentType string, body []byte) {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Etag", fmt.Sprintf(`"%X"`, sha256.Sum256(append(inputs[:], contentType...))))
	w.Header().Set("Vary", "Accept")
	http.ServeContent(w, req, "", time.Time{}, bytes.NewReader(body))
}

func v3Inputs(gv schema.GroupVersion, kinds []*projectapis.Kind) projectapis.Hash {
	return hashOf([]byte(gv.String()), kinds)
}

func serveV3Index(w http.ResponseWriter, req *http.Request, apis *projectapis.APIs, next http.Handler) error {
	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	if err := fetchInto(req, next, runtime.ContentTypeJSON, &index); err != nil {
		return err
	}
	maps.DeleteFunc(index.Paths, func(path string, _ handler3.OpenAPIV3DiscoveryGroupVersion) bool {
		return apis.Owns(apipath.Parse(path).Group)
	})
	for gv, kinds := range servedVersions(apis) {
		path := "apis/" + gv.String()
		index.Paths[path] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: fmt.Sprintf("/openapi/v3/%s?hash=%X", path, v3Inputs(gv, kinds))}
	}
	body, err := json.Marshal(index)
	if err == nil {
		send(w, req, sha256.Sum256(body), runtime.ContentTypeJSON, body)
	}
	return err
}

func (r *Router) serveV3(w http.ResponseWriter, req *http.Request, apis *projectapis.APIs, described apipath.Path) error {
	gv := described.GroupVersion()
	kinds := servedVersions(apis)[gv]
	if len(kinds) == 0 || described.Kind != apipath.GroupVersion {
		return errNotFound
	}
	return serveDocument(w, req, r.Cache, v3Inputs(gv, kinds), sizeOf(nil, kinds), func() (*spec3.OpenAPI, error) {
		var parts []*spec3.OpenAPI
		err := r.eachVersion(req.Context(), kinds, func(crd *apiextensionsv1.CustomResourceDefinition, version string) error {
			if version != gv.Version {
				return nil
			}
			part, err := builder.BuildOpenAPIV3(crd, version, builder.Options{IncludeSelectableFields: true})
			parts = append(parts, part)
			return err
		})
		if err != nil {
			return nil, err
		}
		return builder.MergeSpecsV3(parts...)
	})
}

func (r *Router) serveV2(w http.ResponseWriter, req *http.Request, apis *projectapis.APIs, next http.Handler) error {
	platforms, err := fetch(req, next, runtime.ContentTypeJSON)
	if err != nil {
		return err
	}
	kinds := apis.Established()
	return serveDocument(w, req, r.Cache, hashOf(platforms, kinds), sizeOf(platforms, kinds), func() (*spec.Swagger, error) {
		base, err := withoutGroupsOf(apis, platforms)
		if err != nil {
			return nil, err
		}
		var parts []*spec.Swagger
		err = r.eachVersion(req.Context(), kinds, func(crd *apiextensionsv1.CustomResourceDefinition, version string) error {
			part, err := builder.BuildOpenAPIV2(crd, version, builder.Options{V2: true, IncludeSelectableFields: true})
			if err == nil {
				part.Definitions = openapihandler.PruneDefaults(part.Definitions)
				parts = append(parts, part)
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		return builder.MergeSpecs(base, parts...)
	})
}

// withoutGroupsOf decodes the platform's v2 document, less any group that the project has for itself.
func withoutGroupsOf(apis *projectapis.APIs, platforms []byte) (*spec.Swagger, error) {
	kept, err := openapidoc.Filter(platforms,
		func(path string) bool { return !apis.Owns(apipath.Parse(path).Group) }, func(gv schema.GroupVersion) bool { return !apis.Owns(gv.Group) })
	if err != nil {
		return nil, err
	}
	document := &spec.Swagger{}
	return document, document.UnmarshalJSON(kept)
}

// eachVersion visits the served versions of some kinds.
func (r *Router) eachVersion(ctx context.Context, kinds []*projectapis.Kind, visit func(*apiextensionsv1.CustomResourceDefinition, string) error) error {
	for _, kind := range kinds {
		crd, err := r.Index.CRD(ctx, kind)
		if err != nil {
			return err
		}
		for _, version := range kind.Versions {
			request.Yield(ctx)
			if !version.IsServed {
				continue
			}
			if err := visit(crd, version.Name); err != nil {
				return err
			}
		}
	}
	return nil
}
