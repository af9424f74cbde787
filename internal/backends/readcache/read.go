package readcache

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/munnerz/goautoneg"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
)

// bypass is why a request goes to the backend. It labels a metric.
type bypass string

const (
	bypassVerb            bypass = "verb"
	bypassSubresource     bypass = "subresource"
	bypassUnwatchable     bypass = "unwatchable"
	bypassExcluded        bypass = "excluded"
	bypassFormat          bypass = "format"
	bypassPaging          bypass = "paging"
	bypassResourceVersion bypass = "resource_version"
	bypassSelector        bypass = "selector"
	bypassParameter       bypass = "parameter"
	bypassFull            bypass = "full"
	bypassUnsynced        bypass = "unsynced"
	bypassMiss            bypass = "miss"
)

const (
	nameField      = "metadata.name"
	namespaceField = "metadata.namespace"
)

// read is a get or a list that the cache can answer.
type read struct {
	resource        schema.GroupVersionResource
	namespace, name string // A list has no name.
	labels          labels.Selector
	fields          fields.Selector
}

func parseRead(req *http.Request, info *apirequest.RequestInfo, excluded string, served *catalog.Snapshot) (read, bypass) {
	r := read{
		resource:  schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource},
		namespace: info.Namespace, labels: labels.Everything(), fields: fields.Everything(),
	}
	if info.Verb == "get" {
		r.name = info.Name
	}
	at := slices.IndexFunc(served.Resources, func(known catalog.Resource) bool { return known.GroupVersionResource == r.resource })
	switch {
	case req.Method != http.MethodGet || info.Verb != "get" && info.Verb != "list" || req.Header.Get("Upgrade") != "":
		return r, bypassVerb
	case at < 0 || !served.Resources[at].Supports("list", "watch", info.Verb):
		return r, bypassUnwatchable
	case len(info.Parts) > 3 || info.Subresource != "" && (info.Subresource != "status" || !served.Resources[at].HasStatus):
		return r, bypassSubresource
	case r.namespace != "" && !served.Resources[at].Namespaced:
		return r, bypassMiss
	case isExcluded(excluded, req.URL.Path, info):
		return r, bypassExcluded
	case !wantsPlainJSON(req.Header.Get("Accept")) || req.Header.Get("If-None-Match") != "":
		return r, bypassFormat
	}
	return r, r.parseQuery(req.URL.Query(), served.Resources[at].Namespaced)
}

// isExcluded reads a list of resources, RESOURCE/status, and path prefixes, separated by commas.
func isExcluded(excluded, path string, info *apirequest.RequestInfo) bool {
	for item := range strings.SplitSeq(excluded, ",") {
		item = strings.TrimSpace(item)
		if item == info.Resource || item == info.Resource+"/"+info.Subresource || strings.HasPrefix(item, "/") && strings.HasPrefix(path, item) {
			return true
		}
	}
	return false
}

// wantsPlainJSON is false for a Table or metadata only, which are parameters, and for protobuf.
func wantsPlainJSON(accept string) bool {
	if accept == "" {
		return true
	}
	clauses := goautoneg.ParseAccept(accept)
	return len(clauses) > 0 && !strings.Contains(accept, ";") &&
		(clauses[0].Type == "*" || clauses[0].Type == "application" && clauses[0].SubType == "json")
}

func (r *read) parseQuery(query url.Values, namespaced bool) bypass {
	// Any other read asks for the most recent data, or for a given version. A watch may lag, so only the backend has those.
	takesAny := query.Get("resourceVersion") == "0"
	for name, values := range query {
		var err error
		switch value := values[0]; {
		case len(values) > 1:
			return bypassParameter
		case name == "timeout", name == "timeoutSeconds":
		case name == "limit" && takesAny: // As upstream's watch cache does, it answers with everything.
		case name == "limit", name == "continue":
			return bypassPaging
		case name == "resourceVersionMatch":
			return bypassResourceVersion
		case name == "resourceVersion":
		case name == "labelSelector" && r.name == "":
			r.labels, err = labels.Parse(value)
		case name == "fieldSelector" && r.name == "":
			r.fields, err = fields.ParseSelector(value)
		default:
			return bypassParameter
		}
		if err != nil {
			return bypassSelector
		}
	}
	for _, requirement := range r.fields.Requirements() {
		if requirement.Field != nameField && (requirement.Field != namespaceField || !namespaced) {
			return bypassSelector
		}
	}
	if !takesAny {
		return bypassResourceVersion
	}
	return ""
}
