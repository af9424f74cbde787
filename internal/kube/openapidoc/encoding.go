package openapidoc

import (
	"cmp"
	"net/http"

	"github.com/munnerz/goautoneg"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
)

// Encoding is how to send a document that was made as JSON.
type Encoding struct {
	ContentType string
	// FromJSON is nil for JSON.
	FromJSON func([]byte) ([]byte, error)
}

// Negotiate takes apipath.OpenAPIV2 or apipath.OpenAPIV3, and a request's Accept header.
func Negotiate(kind apipath.Kind, accept string) (Encoding, error) {
	spec, toProtobuf := "application/com.github.proto-openapi.spec.v3", handler3.ToV3ProtoBinary
	if kind == apipath.OpenAPIV2 {
		spec, toProtobuf = "application/com.github.proto-openapi.spec.v2", handler.ToProtoBinary
	}
	protobuf, deprecatedProtobuf := spec+".v1.0+protobuf", spec+"@v1.0+protobuf"
	switch goautoneg.Negotiate(cmp.Or(accept, "*/*"), []string{runtime.ContentTypeJSON, protobuf, deprecatedProtobuf}) {
	case "":
		return Encoding{}, apistatus.Errorf(http.StatusNotAcceptable, "only %s and %s are served here", runtime.ContentTypeJSON, protobuf)
	case runtime.ContentTypeJSON:
		return Encoding{ContentType: runtime.ContentTypeJSON}, nil
	default:
		return Encoding{ContentType: protobuf, FromJSON: toProtobuf}, nil
	}
}
