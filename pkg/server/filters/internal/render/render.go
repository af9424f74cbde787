// Package render serves filtered documents, rendering each once per view and encoding.
package render

import (
	"context"
	"crypto/sha256"
	"errors"
	"net/http"
	"strings"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/lru"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/inprocess"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/pkg/discovery"
)

const (
	maxCachedBytes = 128 << 20
	// Clients choose the Accept header, so what is remembered about it is bounded too.
	maxSources     = 8192
	maxAcceptBytes = 1024
)

// Renderer filters the documents that one handler serves.
type Renderer struct {
	next    http.Handler
	sources *lru.Cache // sourceKey to source
	cache   *cache
	flights singleflight.Group
}

type sourceKey struct{ path, accept string }

// source is what the inner handler last answered to a path and an Accept header.
type source struct {
	contentType string
	etag        string            // Empty if the body must be fetched every time.
	digest      [sha256.Size]byte // Stands in for a missing etag.
	// converted is whether Accept asked for another kind, which decides the format of a body that has none.
	converted bool
}

// inputs is everything that a rendered document depends on.
type inputs struct {
	view                 discovery.View
	source               source
	coreETag, groupsETag string
}

// job is one request's need.
type job struct {
	sourceKey
	kind   apipath.Kind
	view   discovery.View
	served discovery.Served
}

func (j job) inputs(s source) inputs {
	return inputs{view: j.view, source: s, coreETag: j.served.CoreETag, groupsETag: j.served.GroupsETag}
}

func (j job) cacheKey(s source) cacheKey {
	return cacheKey{path: j.path, contentType: s.contentType, view: j.view.Key(), converted: s.converted}
}

// answer is a rendered document, or else the inner handler's own response.
type answer struct {
	document *document
	verbatim inprocess.Response
}

// New returns a renderer of next's documents.
func New(next http.Handler) *Renderer {
	return &Renderer{next: next, sources: lru.New(maxSources), cache: newCache(maxCachedBytes)}
}

// Serve answers req with the document as view shows it.
func (r *Renderer) Serve(w http.ResponseWriter, req *http.Request, view discovery.View, served discovery.Served) {
	j := job{
		sourceKey: sourceKey{path: "/" + strings.Trim(req.URL.Path, "/"), accept: req.Header.Get("Accept")},
		kind:      apipath.Parse(req.URL.Path).Kind,
		view:      view,
		served:    served,
	}
	// Aggregated discovery is the hot path: its tag is in served, so there is nothing to ask.
	if cached := r.cached(j); cached != nil && j.kind == apipath.Root {
		if etag := cached.inputs.source.etag; etag != "" && (etag == served.CoreETag || etag == served.GroupsETag) {
			cached.serve(w, req)
			return
		}
	}
	switch a, err := r.answerOnce(req.Context(), j); {
	case err != nil:
		apistatus.Write(w, err)
	case a.document != nil:
		a.document.serve(w, req)
	default:
		a.verbatim.Replay(w)
	}
}

// cached returns the document that is right for j unless its source has changed.
func (r *Renderer) cached(j job) *document {
	known, ok := r.sources.Get(j.sourceKey)
	if !ok {
		return nil
	}
	return r.cache.get(j.cacheKey(known.(source)), j.inputs(known.(source)))
}

// answerOnce makes concurrent requests for one document share the work.
func (r *Renderer) answerOnce(ctx context.Context, j job) (answer, error) {
	if j.kind == apipath.GroupVersion {
		// A backend may answer this path, and differently for each caller.
		return r.answer(ctx, j)
	}
	key := strings.Join([]string{j.path, j.view.Key(), j.accept}, "\n")
	shared, err, _ := r.flights.Do(key, func() (any, error) { return r.answer(context.WithoutCancel(ctx), j) })
	a := shared.(answer)
	if a.document != nil && a.document.inputs != j.inputs(a.document.inputs.source) {
		// The flight began under an older policy.
		return r.answer(ctx, j)
	}
	return a, err
}

func (r *Renderer) answer(ctx context.Context, j job) (answer, error) {
	encoding, err := negotiate(j)
	if err != nil {
		return answer{}, err
	}
	cached, knownETag := r.cached(j), ""
	if cached != nil {
		knownETag = cached.inputs.source.etag
	}
	response := inprocess.Get(ctx, r.next, j.path, encoding.fetchAs, knownETag)
	if response.Code == http.StatusNotModified && knownETag != "" {
		return answer{document: cached}, nil
	}
	if response.Code != http.StatusOK {
		return answer{verbatim: response}, nil
	}

	fetched := source{contentType: encoding.contentTypeOf(response), etag: response.Header.Get("ETag"), converted: strings.Contains(j.accept, "as=")}
	if fetched.etag == "" || j.kind == apipath.GroupVersion {
		fetched.etag, fetched.digest = "", sha256.Sum256(response.Body)
	}
	if len(j.accept) <= maxAcceptBytes {
		r.sources.Add(j.sourceKey, fetched)
	}
	if cached := r.cache.get(j.cacheKey(fetched), j.inputs(fetched)); cached != nil {
		return answer{document: cached}, nil
	}

	body, err := j.view.Filter(discovery.Document{Path: j.path, ContentType: fetched.contentType, Accept: j.accept, Body: response.Body}, j.served)
	if errors.Is(err, discovery.ErrUnknownDocument) {
		metrics.UnknownDocuments.Inc()
		return answer{verbatim: response}, nil
	}
	if err == nil && encoding.convert != nil {
		body, err = encoding.convert(body)
	}
	if err != nil {
		return answer{}, err
	}
	metrics.Renders.Inc()
	rendered := newDocument(j.inputs(fetched), body)
	r.cache.add(j.cacheKey(fetched), rendered)
	return answer{document: rendered}, nil
}

func (e encoding) contentTypeOf(response inprocess.Response) string {
	switch contentType := response.Header.Get("Content-Type"); {
	case e.contentType != "":
		return e.contentType
	case contentType != "":
		return contentType
	default:
		return runtime.ContentTypeJSON
	}
}
