package readcache

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

func thing(namespace, name, colour string) string {
	return fmt.Sprintf(`{"metadata": {"namespace": %q, "name": %q, "resourceVersion": "9", "labels": {"colour": %q}}}`, namespace, name, colour)
}

// typed adds the kind, as a get and a watch do.
func typed(object string) string {
	return `{"kind": "Thing", "apiVersion": "example.com/v1", ` + object[1:]
}

func listAt(resourceVersion string, items ...string) string {
	return fmt.Sprintf(`{"kind": "ThingList", "apiVersion": "example.com/v1", "metadata": {"resourceVersion": %q}, "items": [%s]}`,
		resourceVersion, strings.Join(items, ", "))
}

var redX, blueY, otherX = thing("default", "x", "red"), thing("default", "y", "blue"), thing("other", "x", "red")

func collect(t *testing.T, list string) *collection {
	c, err := readCollection(strings.NewReader(list))
	require.NoError(t, err)
	return c
}

// assertAnswer wants a miss if want is empty.
func assertAnswer(t *testing.T, c *collection, path, want string) {
	t.Helper()
	path, query, _ := strings.Cut(path, "?")
	r, reason := parse(tenantstest.Request(t, t.Context(), "GET "+path+anyVersion+"&"+query), "")
	require.Empty(t, reason)
	body, reason := c.answer(r)
	if want == "" {
		assert.Equal(t, bypassMiss, reason)
		return
	}
	require.Empty(t, reason)
	assert.JSONEq(t, want, string(body))
}

func TestACollectionAnswersAsTheBackendWould(t *testing.T) {
	c := collect(t, listAt("5", otherX, blueY, redX))
	for name, test := range map[string]struct{ path, want string }{
		"every namespace, in the order of keys": {path: root + "/things", want: listAt("5", redX, blueY, otherX)},
		"one namespace":                         {path: things, want: listAt("5", redX, blueY)},
		"an empty one":                          {path: root + "/namespaces/empty/things", want: listAt("5")},
		"by label":                              {path: things + "?labelSelector=colour=blue", want: listAt("5", blueY)},
		"by name":                               {path: root + "/things?fieldSelector=metadata.name=x", want: listAt("5", redX, otherX)},
		"a selector cannot leave the namespace": {path: things + "?fieldSelector=metadata.namespace=other", want: listAt("5")},
		"a get has its kind":                    {path: things + "/x", want: typed(redX)},
		"a get stays in its namespace":          {path: root + "/namespaces/other/things/y"},
	} {
		t.Run(name, func(t *testing.T) { assertAnswer(t, c, test.path, test.want) })
	}
}

func TestItemsKeepTheirKindIfTheBackendSendsIt(t *testing.T) {
	assertAnswer(t, collect(t, listAt("5", typed(redX))), things, listAt("5", typed(redX)))
}

func TestACollectionFollowsEvents(t *testing.T) {
	greenX := thing("default", "x", "green")
	for change, test := range map[watch.EventType]struct{ object, want string }{
		watch.Added:    {object: blueY, want: listAt("9", redX, blueY)},
		watch.Modified: {object: greenX, want: listAt("9", greenX)},
		watch.Deleted:  {object: redX, want: listAt("9")},
		watch.Bookmark: {object: `{"metadata": {"resourceVersion": "9"}}`, want: listAt("9", redX)},
	} {
		t.Run(string(change), func(t *testing.T) {
			c := collect(t, listAt("5", redX))
			require.NoError(t, c.apply(change, []byte(typed(test.object))))
			assertAnswer(t, c, root+"/things", test.want)
		})
	}
}

func TestListsThatCannotBeCached(t *testing.T) {
	for name, test := range map[string]struct{ list, refusal string }{
		"one page of several":   {list: `{"metadata": {"resourceVersion": "5", "continue": "more"}}`, refusal: "partial"},
		"nothing to watch from": {list: listAt("", redX), refusal: "no resourceVersion"},
		"no kind":               {list: `{"metadata": {"resourceVersion": "5"}, "items": [` + redX + `]}`, refusal: "no kind"},
		"too large":             {list: listAt("5", thing("default", "x", strings.Repeat("x", maxBytes))), refusal: "too large"},
	} {
		t.Run(name, func(t *testing.T) {
			_, err := readCollection(strings.NewReader(test.list))
			require.ErrorContains(t, err, test.refusal)
		})
	}
}
