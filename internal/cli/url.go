package cli

import (
	"net/url"
	"strings"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// SplitServerURL splits a kubeconfig's server into the platform's URL and the scope that it
// points at. The platform's URL may have a path of its own, as it does behind a gateway.
func SplitServerURL(server string) (platform string, s scope.Scope, err error) {
	parsed, err := url.Parse(server)
	if err != nil {
		return "", s, err
	}
	path := strings.TrimSuffix(parsed.EscapedPath(), "/")
	parsed.Path, parsed.RawPath = "", ""
	for at := range path {
		if s, rest, err := scope.ParsePath(path[at:]); err != nil || rest == "" {
			return parsed.String() + path[:at], s, err
		}
	}
	return parsed.String() + path, scope.ForPlatform(), nil
}
