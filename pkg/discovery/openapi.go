package discovery

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/url"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/openapidoc"
)

func (v View) filterOpenAPI(body []byte, path apipath.Path, served Served) ([]byte, error) {
	showsKindsOf := func(gv schema.GroupVersion) bool {
		return len(served.versionsOf(gv.Group)) > 0 && v.showsVersion(gv, served)
	}
	if path.Kind == apipath.OpenAPIV3 {
		// This keeps a document independent of what policy says about other groups.
		own := apipath.Parse(path.Described).Group
		showsKindsOf = func(gv schema.GroupVersion) bool { return gv.Group == own || gv.Group == "" }
	}
	return openapidoc.Filter(body, func(path string) bool { return v.ShowsPath(path, served) }, showsKindsOf)
}

// filterOpenAPIIndex leaves URLs without the tenant's prefix, which client-go adds itself.
func (v View) filterOpenAPIIndex(body []byte, served Served) ([]byte, error) {
	var index handler3.OpenAPIV3Discovery
	if err := json.Unmarshal(body, &index); err != nil {
		return nil, err
	}
	for described, entry := range index.Paths {
		if !v.ShowsPath(described, served) {
			delete(index.Paths, described)
			continue
		}
		location := url.URL{Path: "/openapi/v3/" + described, RawQuery: "hash=" + v.openAPIHash(described, entry.ServerRelativeURL, served)}
		index.Paths[described] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: location.String()}
	}
	return json.Marshal(index)
}

// openAPIHash changes whenever the filtered document does, without rendering it.
func (v View) openAPIHash(described, sourceURL string, served Served) string {
	inputs := []byte(sourceURL)
	path := apipath.Parse(described)
	for _, version := range served.versionsOf(path.Group) {
		for _, r := range version.Resources {
			if version.Version == path.Version && !v.Shows(path.GroupVersion().WithResource(r.Resource)) {
				inputs = append(inputs, " "+r.Resource...)
			}
		}
	}
	return fmt.Sprintf("%X", sha256.Sum256(inputs))
}
