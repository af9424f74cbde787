package render

import (
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/openapidoc"
)

// encoding says how to fetch a document and how to send it.
type encoding struct {
	fetchAs     string
	contentType string // Empty if the inner handler chooses.
	convert     func(json []byte) ([]byte, error)
}

// negotiate leaves discovery's encoding to upstream. OpenAPI is filtered as JSON, and converted afterwards.
func negotiate(j job) (encoding, error) {
	switch j.kind {
	case apipath.OpenAPIV3Index:
		return encoding{fetchAs: runtime.ContentTypeJSON, contentType: runtime.ContentTypeJSON}, nil
	case apipath.OpenAPIV2, apipath.OpenAPIV3:
		chosen, err := openapidoc.Negotiate(j.kind, j.accept)
		return encoding{fetchAs: runtime.ContentTypeJSON, contentType: chosen.ContentType, convert: chosen.FromJSON}, err
	default:
		return encoding{fetchAs: j.accept}, nil
	}
}
