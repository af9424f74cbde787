package readcache

import (
	"cmp"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/catalog/catalogtest"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

const (
	root      = "/apis/example.com/v1"
	inDefault = root + "/namespaces/default"
	things    = inDefault + "/things"

	anyVersion = "?resourceVersion=0"
)

// served has things, which have a status, and gadgets, which have no status and no namespace.
// Its reports cannot be watched, and its samples cannot be got.
func served() *catalog.Catalog {
	withStatus := catalogtest.Resource("Thing", apidiscoveryv2.ScopeNamespace, "get", "list", "watch")
	withStatus.Subresources = []apidiscoveryv2.APISubresourceDiscovery{{Subresource: "status"}}
	return catalogtest.Serving(schema.GroupVersion{Group: "example.com", Version: "v1"}, withStatus,
		catalogtest.Resource("Gadget", apidiscoveryv2.ScopeCluster, "get", "list", "watch"),
		catalogtest.Resource("Report", apidiscoveryv2.ScopeCluster, "get", "list"),
		catalogtest.Resource("Sample", apidiscoveryv2.ScopeCluster, "list", "watch"))
}

func parse(req *http.Request, excluded string) (read, bypass) {
	info := request.Info(req.Context())
	return parseRead(req, info, excluded, served().Current())
}

func TestWhichReadsTheCacheMayAnswer(t *testing.T) {
	for name, test := range map[string]struct {
		method, path, header, excluded string
		want                           bypass
	}{
		"a list":                      {path: things + anyVersion},
		"a get":                       {path: things + "/x" + anyVersion},
		"a status":                    {path: things + "/x/status" + anyVersion},
		"an informer's list":          {path: things + anyVersion + "&limit=500"},
		"any resourceVersion":         {path: things + "?resourceVersion=0&timeoutSeconds=5"},
		"selectors that it can apply": {path: things + anyVersion + "&labelSelector=a&fieldSelector=metadata.name=x,metadata.namespace=y"},
		"JSON first":                  {path: things + anyVersion, header: "Accept: application/json, */*"},
		"any format":                  {path: things + anyVersion, header: "Accept: */*"},
		"what an exclusion leaves":    {path: things + "/x" + anyVersion, excluded: "gadgets, things/status, thing, " + root + "/namespaces/private"},

		"the most recent list":          {path: things, want: bypassResourceVersion},
		"the most recent object":        {path: things + "/x?resourceVersion=", want: bypassResourceVersion},
		"a write":                       {method: http.MethodPost, path: things, want: bypassVerb},
		"a HEAD":                        {method: http.MethodHead, path: things, want: bypassVerb},
		"a watch":                       {path: things + "?watch=true", want: bypassVerb},
		"an upgrade":                    {path: things, header: "Upgrade: websocket", want: bypassVerb},
		"an unknown resource":           {path: root + "/nonsense", want: bypassUnwatchable},
		"one that cannot be watched":    {path: root + "/reports", want: bypassUnwatchable},
		"a verb that the backend lacks": {path: root + "/samples/x", want: bypassUnwatchable},
		"another subresource":           {path: things + "/x/log", want: bypassSubresource},
		"a path below the status":       {path: things + "/x/status/more", want: bypassSubresource},
		"a status that does not exist":  {path: root + "/gadgets/x/status", want: bypassSubresource},
		"a namespace that cannot be":    {path: inDefault + "/gadgets", want: bypassMiss},
		"an excluded resource":          {path: things + "/x/status", excluded: "gadgets, things", want: bypassExcluded},
		"an excluded status":            {path: things + "/x/status", excluded: "things/status", want: bypassExcluded},
		"an excluded path":              {path: things, excluded: inDefault, want: bypassExcluded},
		"a Table":                       {path: things, header: "Accept: application/json;as=Table;v=v1;g=meta.k8s.io", want: bypassFormat},
		"protobuf first":                {path: things, header: "Accept: application/vnd.kubernetes.protobuf, */*", want: bypassFormat},
		"a conditional read":            {path: things, header: `If-None-Match: "1"`, want: bypassFormat},
		"a first page":                  {path: things + "?limit=1", want: bypassPaging},
		"a later page":                  {path: things + "?continue=x", want: bypassPaging},
		"a given resourceVersion":       {path: things + "?resourceVersion=7", want: bypassResourceVersion},
		"a rule for matching it":        {path: things + "?resourceVersion=0&resourceVersionMatch=Exact", want: bypassResourceVersion},
		"a broken selector":             {path: things + "?labelSelector=a+b", want: bypassSelector},
		"the backend's own field":       {path: things + "?fieldSelector=spec.size=1", want: bypassSelector},
		"a namespace field of none":     {path: root + "/gadgets?fieldSelector=metadata.namespace=x", want: bypassSelector},
		"a selector on a get":           {path: things + "/x?labelSelector=a", want: bypassParameter},
		"a repeated parameter":          {path: things + "?labelSelector=a&labelSelector=b", want: bypassParameter},
		"an unknown parameter":          {path: things + "?pretty=true", want: bypassParameter},
	} {
		t.Run(name, func(t *testing.T) {
			req := tenantstest.Request(t, t.Context(), cmp.Or(test.method, http.MethodGet)+" "+test.path)
			if name, value, ok := strings.Cut(test.header, ": "); ok {
				req.Header.Set(name, value)
			}
			_, reason := parse(req, test.excluded)
			assert.Equal(t, test.want, reason)
		})
	}
}
