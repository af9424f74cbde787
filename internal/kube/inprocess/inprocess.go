// Package inprocess calls an HTTP handler without a network.
package inprocess

import (
	"cmp"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"

	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/util/responsewriter"
)

// Response is what a handler wrote.
type Response struct {
	Code   int
	Header http.Header
	Body   []byte
}

// Get asks handler for path. It sends no ETag if etag is empty.
func Get(ctx context.Context, handler http.Handler, path, accept, etag string) Response {
	if _, ok := request.RequestInfoFrom(ctx); !ok {
		ctx = request.WithRequestInfo(ctx, &request.RequestInfo{Path: path, Verb: "get"})
	}
	req := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: path}, Header: http.Header{}, Body: http.NoBody}
	if accept != "" {
		req.Header.Set("Accept", accept)
	}
	if etag != "" {
		req.Header.Set("If-None-Match", etag)
	}
	recorder := responsewriter.NewInMemoryResponseWriter()
	handler.ServeHTTP(recorder, req.WithContext(ctx))
	return Response{Code: max(recorder.RespCode(), http.StatusOK), Header: recorder.Header(), Body: recorder.Data()}
}

// Replay writes the response, unchanged, to w.
func (r Response) Replay(w http.ResponseWriter) {
	for name, values := range r.Header {
		w.Header()[name] = values
	}
	w.WriteHeader(r.Code)
	_, _ = w.Write(r.Body) // The client has gone; there is nobody to tell.
}

// Transport sends a client's requests to a handler, in their own contexts. It is not for watches.
type Transport struct{ http.Handler }

// RoundTrip never fails.
func (t Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	received := req.Clone(req.Context())
	received.RequestURI, received.Body = req.URL.RequestURI(), cmp.Or[io.ReadCloser](req.Body, http.NoBody)
	answer := httptest.NewRecorder()
	t.ServeHTTP(answer, received)
	return answer.Result(), nil
}
