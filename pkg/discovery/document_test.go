package discovery_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/pkg/discovery"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func projectView(policies ...discovery.Policy) discovery.View {
	return discovery.NewResolver(policies, nil).View(scope.ForProject("p"), nil)
}

func TestStaleVersionStaysUnlessItsWholeGroupIsHidden(t *testing.T) {
	doc := discovery.Document{Path: "/apis", Body: []byte(`{"kind":"APIGroupDiscoveryList","apiVersion":"apidiscovery.k8s.io/v2",
		"items":[{"metadata":{"name":"example.com"},"versions":[{"version":"v1","freshness":"Stale"}]}]}`)}
	hideGroup, hideOne := policy("a", nil, "example.com", "*", scope.Platform), policy("b", nil, "example.com", "widgets", scope.Platform)
	showOne := policy("c", nil, "example.com", "gadgets", scope.Project)
	for name, test := range map[string]struct {
		view  discovery.View
		stays bool
	}{
		"one resource hidden": {projectView(hideOne), true},
		"all but one hidden":  {projectView(hideGroup, showOne), true},
		"the group hidden":    {projectView(hideGroup), false},
	} {
		filtered, err := test.view.Filter(doc, discovery.Served{})
		require.NoError(t, err)
		assert.Equal(t, test.stays, strings.Contains(string(filtered), `"Stale"`), name)
	}
}

func FuzzFilterProbesTheBodysKind(f *testing.F) {
	for _, body := range []string{
		``, `null`, `[]`, `{}`, `{"kind":7}`, `{"kind":"Status"}`, "k8s\x00", "k8s\x00\n\x0e\x12\x0cAPIGroupList", "\xd9\xd9\xf7\xa0", "kind: APIGroup",
		`{"kind":"APIGroupList","groups":[{"name":"rbac.authorization.k8s.io","versions":[{"version":"v1"}]},{}]}`,
		`{"items":[{"metadata":{"name":"rbac.authorization.k8s.io"},"versions":[{"version":"v1","resources":[{"resource":"roles"}]}]}]}`,
		`{"kind":"APIResourceList","groupVersion":"a/b/c","resources":[{"name":"x/y"}]}`, `{"kind":"APIVersions","versions":["v1"]}`,
	} {
		for _, contentType := range []string{"application/json", "application/yaml", "application/vnd.kubernetes.protobuf", "application/cbor"} {
			f.Add([]byte(body), contentType, "application/json;as=APIGroupDiscoveryList")
		}
	}
	view := projectView()
	f.Fuzz(func(t *testing.T, body []byte, contentType, accept string) {
		doc := discovery.Document{Path: "/apis", ContentType: contentType, Accept: accept, Body: body}
		filtered, err := view.Filter(doc, discovery.Served{})
		if err != nil {
			require.ErrorIs(t, err, discovery.ErrUnknownDocument)
			return
		}
		doc.Body = filtered
		again, err := view.Filter(doc, discovery.Served{})
		require.NoError(t, err)
		require.Equal(t, filtered, again)
	})
}
