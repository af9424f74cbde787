package render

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

// encoding says how to fetch a document and how to send it.
type encoding struct {
	fetchAs     string
	contentType string // Empty if the inner handler chooses.
	convert     func(json []byte) ([]byte, error)
}

// negotiate leaves discovery's encoding to upstream. OpenAPI is filtered as JSON, and converted afterwards.
func negotiate(j job) (encoding, error) {
	asJSON := encoding{fetchAs: runtime.ContentTypeJSON, contentType: runtime.ContentTypeJSON}
	switch j.kind {
	case apipath.OpenAPIV3Index:
		return asJSON, nil
	case apipath.OpenAPIV2:
		return negotiateOpenAPI(j.accept, asJSON, "v2", handler.ToProtoBinary)
	case apipath.OpenAPIV3:
		return negotiateOpenAPI(j.accept, asJSON, "v3", handler3.ToV3ProtoBinary)
	default:
		return encoding{fetchAs: j.accept}, nil
	}
}

func negotiateOpenAPI(accept string, asJSON encoding, version string, toProtobuf func([]byte) ([]byte, error)) (encoding, error) {
	spec := "application/com.github.proto-openapi.spec." + version
	protobuf, deprecatedProtobuf := spec+".v1.0+protobuf", spec+"@v1.0+protobuf"
	switch goautoneg.Negotiate(cmp.Or(accept, "*/*"), []string{runtime.ContentTypeJSON, protobuf, deprecatedProtobuf}) {
	case "":
		return encoding{}, apistatus.Errorf(http.StatusNotAcceptable, "only %s and %s are served here", runtime.ContentTypeJSON, protobuf)
	case runtime.ContentTypeJSON:
		return asJSON, nil
	default:
		return encoding{fetchAs: runtime.ContentTypeJSON, contentType: protobuf, convert: toProtobuf}, nil
	}
}
