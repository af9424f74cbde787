package scope_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	projects      = "/apis/resourcemanager.miloapis.com/v1alpha1/projects/"
	organizations = "/apis/resourcemanager.miloapis.com/v1alpha1/organizations/"
	users         = "/apis/iam.miloapis.com/v1alpha1/users/"
)

var validPaths = []struct {
	path string
	want scope.Scope
	rest string
}{
	{"/api/v1", scope.ForPlatform(), "/api/v1"},
	{projects + "a/control-plane/api", scope.ForProject("a"), "/api"},
	{"/projects/a/control-plane", scope.ForProject("a"), ""},
	{"/projects/-/control-plane/apis", scope.ForAllProjects(), "/apis"},
	{organizations + "acme/control-plane/", scope.ForOrganization("acme"), "/"},
	{users + "al%40example.com/control-plane/a%2Fb", scope.ForUser("al@example.com"), "/a%2Fb"},
	{projects + "a/status", scope.ForPlatform(), projects + "a/status"},
	{projects + "control-plane", scope.ForPlatform(), projects + "control-plane"},
	{projects + "a/control-planet", scope.ForPlatform(), projects + "a/control-planet"},
}

var malformedPaths = []string{
	"/projects//control-plane", "/projects/../control-plane", "/projects/a%2Fb/control-plane", "/projects/A/control-plane",
	"/projects/_platform/control-plane", "/projects/a%zz/control-plane", "/projects/" + strings.Repeat("a", 64) + "/control-plane",
	organizations + "-/control-plane", users + "../control-plane", users + "a%0Ab/control-plane", users + "a%2Fb/control-plane",
}

func TestParsePath(t *testing.T) {
	for _, valid := range validPaths {
		s, rest, err := scope.ParsePath(valid.path)
		require.NoError(t, err, valid.path)
		assert.Equal(t, valid.want, s, valid.path)
		assert.Equal(t, valid.rest, rest, valid.path)
	}
	for _, path := range malformedPaths {
		_, _, err := scope.ParsePath(path)
		assert.Error(t, err, path)
	}
}

func FuzzParsePath(f *testing.F) {
	for _, valid := range validPaths {
		f.Add(valid.path)
	}
	for _, path := range malformedPaths {
		f.Add(path)
	}
	f.Fuzz(func(t *testing.T, path string) {
		s, rest, err := scope.ParsePath(path)
		if err != nil {
			return
		}
		require.NoError(t, s.Validate())
		require.NotContains(t, s.Name, "/")
		require.NotContains(t, []string{".", ".."}, s.Name)
		require.True(t, strings.HasSuffix(path, rest))

		again, restAgain, err := scope.ParsePath(s.Prefix() + rest)
		require.NoError(t, err)
		require.Equal(t, s, again)
		require.Equal(t, rest, restAgain)
	})
}

func TestExtrasNameOneTenant(t *testing.T) {
	forged := scope.ForProject("forged").Extras(map[string][]string{"other": {"kept"}})
	for _, s := range []scope.Scope{scope.ForPlatform(), scope.ForProject("a"), scope.ForOrganization("o"), scope.ForUser("u")} {
		extras := s.Extras(forged)
		got, err := scope.FromExtras(extras)
		require.NoError(t, err)
		assert.Equal(t, s, got)
		assert.Equal(t, []string{"kept"}, extras["other"])
	}
	assert.Equal(t, []string{"forged"}, forged["iam.miloapis.com/parent-name"], "the original must not change")

	for key, values := range map[string][]string{"parent-name": {"a", "b"}, "parent-type": nil, "parent-api-group": {"iam.miloapis.com"}} {
		extras := scope.ForProject("a").Extras(nil)
		extras["iam.miloapis.com/"+key] = values
		_, err := scope.FromExtras(extras)
		assert.Error(t, err, key)
	}
}
