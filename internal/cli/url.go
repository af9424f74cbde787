package cli

import (
	"net/url"
	"strings"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// SplitServerURL splits a kubeconfig's server into the platform's URL and the scope that it points at.
func SplitServerURL(server string) (platform string, s scope.Scope, err error) {
	parsed, err := url.Parse(server)
	if err != nil {
		return "", s, err
	}
	s, rest, err := scope.ParsePath(strings.TrimSuffix(parsed.EscapedPath(), "/"))
	parsed.Path, parsed.RawPath = "", ""
	return parsed.String() + rest, s, err
}
