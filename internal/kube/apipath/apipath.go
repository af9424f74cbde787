// Package apipath classifies URL paths that carry no tenant prefix.
package apipath

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Kind is what a path leads to.
type Kind int

// The kinds of path.
const (
	Other             Kind = iota
	Version                // /version
	Health                 // /healthz, /livez, /readyz and their checks
	Root                   // /api, /apis
	Group                  // /apis/GROUP
	GroupVersion           // /api/VERSION, /apis/GROUP/VERSION
	Resource               // anything below a GroupVersion
	OpenAPIV2              // /openapi/v2
	OpenAPIV3Index         // /openapi/v3
	OpenAPIV3              // /openapi/v3/PATH
	IssuerDescription      // /.well-known/openid-configuration
	IssuerKeys             // /openid/v1/jwks
)

// Path is a parsed path. As much of the group, version and resource is set as it names.
type Path struct {
	Kind Kind
	schema.GroupVersionResource
	// Core is true at and below /api.
	Core bool
	// Described is the path that an OpenAPIV3 document describes.
	Described string
}

// IsDiscovery reports whether p leads to a discovery or OpenAPI document.
func (p Path) IsDiscovery() bool {
	return p.Kind != Other && p.Kind != Version && p.Kind != Health && p.Kind != Resource && !p.IsOfIssuer()
}

// IsOfIssuer reports whether p leads to what it takes to verify a service account's token.
func (p Path) IsOfIssuer() bool { return p.Kind == IssuerDescription || p.Kind == IssuerKeys }

// IsPublic reports whether p is answered to anyone, under every prefix.
func (p Path) IsPublic() bool { return p.Kind == Version || p.Kind == Health }

// Parse classifies a request's path, or a path template from an OpenAPI document.
// It ignores leading and trailing slashes, as upstream's routers do.
func Parse(path string) Path {
	parts := strings.Split(strings.Trim(path, "/"), "/")
	switch first, rest := parts[0], parts[1:]; {
	case first == "version" && len(rest) == 0:
		return Path{Kind: Version}
	case first == "healthz", first == "livez", first == "readyz":
		return Path{Kind: Health}
	case first == ".well-known" && slices.Equal(rest, []string{"openid-configuration"}):
		return Path{Kind: IssuerDescription}
	case first == "openid" && slices.Equal(rest, []string{"v1", "jwks"}):
		return Path{Kind: IssuerKeys}
	case first == "openapi":
		return parseOpenAPI(rest)
	case (first == "api" || first == "apis") && len(rest) == 0:
		return Path{Kind: Root, Core: first == "api"}
	case first == "api":
		return parseGroup("", rest)
	case first == "apis" && rest[0] != "":
		return parseGroup(rest[0], rest[1:])
	default:
		return Path{}
	}
}

func parseOpenAPI(parts []string) Path {
	switch {
	case len(parts) == 1 && parts[0] == "v2":
		return Path{Kind: OpenAPIV2}
	case len(parts) == 1 && parts[0] == "v3":
		return Path{Kind: OpenAPIV3Index}
	case len(parts) > 1 && parts[0] == "v3":
		return Path{Kind: OpenAPIV3, Described: "/" + strings.Join(parts[1:], "/")}
	default:
		return Path{}
	}
}

func parseGroup(group string, parts []string) Path {
	p := Path{Kind: Group, Core: group == ""}
	p.Group = group
	if len(parts) == 0 {
		return p
	}
	p.Kind, p.Version, parts = GroupVersion, parts[0], parts[1:]
	if len(parts) == 0 {
		return p
	}
	if parts[0] == "watch" && len(parts) > 1 {
		parts = parts[1:]
	}
	if parts[0] == "namespaces" && len(parts) > 2 && parts[2] != "status" && parts[2] != "finalize" {
		parts = parts[2:]
	}
	p.Kind, p.Resource = Resource, parts[0]
	return p
}
