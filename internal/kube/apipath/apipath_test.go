package apipath

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func TestParse(t *testing.T) {
	core := func(kind Kind, resource string) Path {
		return Path{Kind: kind, Core: true, GroupVersionResource: schema.GroupVersionResource{Version: "v1", Resource: resource}}
	}
	example := func(kind Kind, version, resource string) Path {
		return Path{Kind: kind, GroupVersionResource: schema.GroupVersionResource{Group: "example.com", Version: version, Resource: resource}}
	}
	for name, test := range map[string]struct {
		paths             []string
		want              Path
		public, discovery bool
	}{
		"the version":           {paths: []string{"/version", "/version/"}, want: Path{Kind: Version}, public: true},
		"health and its checks": {paths: []string{"/healthz", "/livez", "/readyz", "/readyz/tenants"}, want: Path{Kind: Health}, public: true},

		"the core root":      {paths: []string{"/api", "/api/"}, want: Path{Kind: Root, Core: true}, discovery: true},
		"the root of groups": {paths: []string{"/apis", "apis", "//apis//"}, want: Path{Kind: Root}, discovery: true},
		"a group":            {paths: []string{"/apis/example.com/"}, want: example(Group, "", ""), discovery: true},
		"a version":          {paths: []string{"/apis/example.com/v2"}, want: example(GroupVersion, "v2", ""), discovery: true},
		"the core version":   {paths: []string{"/api/v1"}, want: core(GroupVersion, ""), discovery: true},
		"OpenAPI v2":         {paths: []string{"/openapi/v2"}, want: Path{Kind: OpenAPIV2}, discovery: true},
		"the index of v3":    {paths: []string{"/openapi/v3", "/openapi/v3/"}, want: Path{Kind: OpenAPIV3Index}, discovery: true},
		"a document of v3":   {paths: []string{"/openapi/v3/api/v1"}, want: Path{Kind: OpenAPIV3, Described: "/api/v1"}, discovery: true},

		"a resource, however it is reached": {want: core(Resource, "secrets"), paths: []string{
			"/api/v1/secrets", "/api/v1/namespaces/default/secrets", "/api/v1/namespaces/{namespace}/secrets/{name}",
			"/api/v1/watch/secrets", "/api/v1/watch/namespaces/default/secrets/x",
		}},
		"a namespace and its own subresources": {want: core(Resource, "namespaces"), paths: []string{
			"/api/v1/namespaces", "/api/v1/namespaces/secrets", "/api/v1/namespaces/x/status", "/api/v1/namespaces/x/finalize",
		}},
		"a subresource counts as its parent": {paths: []string{"/apis/example.com/v2/widgets/x/status"}, want: example(Resource, "v2", "widgets")},
		"watch with nothing after it":        {paths: []string{"/api/v1/watch"}, want: core(Resource, "watch")},

		"the server's private pages":     {paths: []string{"", "/", "/metrics", "/debug/pprof/", "/openid/v1"}, want: Path{Kind: Other}},
		"who issues tokens":              {paths: []string{"/.well-known/openid-configuration"}, want: Path{Kind: IssuerDescription}},
		"the issuer's keys":              {paths: []string{"/openid/v1/jwks"}, want: Path{Kind: IssuerKeys}},
		"what only looks public":         {paths: []string{"/version/x", "/versions", "/healthzz", "/debug/healthz"}, want: Path{Kind: Other}},
		"what only looks like discovery": {paths: []string{"/apis//v1", "/apiserver", "/openapi", "/openapi/v2/x", "/openapi/v4"}, want: Path{Kind: Other}},
	} {
		t.Run(name, func(t *testing.T) {
			for _, path := range test.paths {
				parsed := Parse(path)
				assert.Equal(t, test.want, parsed, path)
				assert.Equal(t, test.public, parsed.IsPublic(), "whether %q is public", path)
				assert.Equal(t, test.discovery, parsed.IsDiscovery(), "whether %q is discovery", path)
			}
		})
	}
}
