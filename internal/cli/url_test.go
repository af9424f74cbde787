package cli_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/cli"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestSplitServerURL(t *testing.T) {
	for _, platform := range []string{"https://example.com:6443", "https://example.com/behind/a%20gateway"} {
		for suffix, want := range map[string]scope.Scope{
			"":                                     scope.ForPlatform(),
			"/":                                    scope.ForPlatform(),
			"/projects/a/control-plane/":           scope.ForProject("a"),
			scope.ForProject("a").Prefix():         scope.ForProject("a"),
			scope.ForOrganization("acme").Prefix(): scope.ForOrganization("acme"),
		} {
			gotPlatform, got, err := cli.SplitServerURL(platform + suffix)
			require.NoError(t, err)
			assert.Equal(t, platform, gotPlatform)
			assert.Equal(t, want, got)
		}
		_, _, err := cli.SplitServerURL(platform + "/projects/A_/control-plane")
		assert.ErrorContains(t, err, "invalid Project name")
	}
}
