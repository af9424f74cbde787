// Package lifetime keeps a request from outliving its tenant, and so from reaching the next of that name.
package lifetime

import (
	"cmp"
	"errors"
	"io"
	"net/http"

	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// Steps ask about the tenant in which a request was authorized.
type Steps struct{ objects.Source }

// Check ends a request whose tenant the mirror shows to have gone, though the informer did not. Its grants may have been a later tenant's.
func (s Steps) Check(w http.ResponseWriter, req *http.Request, next request.Next) error {
	if err := s.CheckTenantLasts(req.Context()); err != nil {
		return err
	}
	return next(w, req)
}

// Confirm is for a backend, which knows a tenant only by name. So etcd itself is asked, and as late as can be:
// before the backend has the whole of a request, and before the caller has anything that it has read.
func (s Steps) Confirm(w http.ResponseWriter, req *http.Request, next request.Next) error {
	confirm := func() error { return s.ConfirmTenantLasts(req.Context()) }
	if err := confirm(); err != nil {
		return err
	}
	return next(confirming(w, req, request.Info(req.Context()).Verb == "watch", confirm))
}

func confirming(w http.ResponseWriter, req *http.Request, isWatch bool, confirm func() error) (http.ResponseWriter, *http.Request) {
	if req.Method == http.MethodGet {
		return responsewriter.WrapForHTTP1Or2(&confirmedAnswer{ResponseWriter: w, confirm: confirm, isWatch: isWatch}), req
	}
	if req.ContentLength != 0 {
		req = req.Clone(req.Context())
		req.Body = &confirmedBody{ReadCloser: req.Body, confirm: confirm, left: req.ContentLength}
	}
	return w, req
}

// confirmedBody keeps back its end unless confirm passes. A client could otherwise hold that back until the name was another's.
type confirmedBody struct {
	io.ReadCloser
	confirm func() error
	// left is negative if the length is not known.
	left        int64
	isConfirmed bool
}

func (b *confirmedBody) Read(into []byte) (int, error) {
	n, err := b.ReadCloser.Read(into)
	b.left -= int64(n)
	if !b.isConfirmed && (b.left == 0 || errors.Is(err, io.EOF)) {
		if refusal := b.confirm(); refusal != nil {
			return 0, refusal
		}
		b.isConfirmed = true
	}
	return n, err
}

// confirmedAnswer confirms before its header and, for a watch, before each event.
type confirmedAnswer struct {
	http.ResponseWriter
	confirm              func() error
	isWatch, wroteHeader bool
	refusal              error
}

func (a *confirmedAnswer) Unwrap() http.ResponseWriter { return a.ResponseWriter }

func (a *confirmedAnswer) WriteHeader(code int) {
	a.wroteHeader = true
	if code == http.StatusOK {
		a.refusal = a.confirm()
	}
	if a.refusal == nil {
		a.ResponseWriter.WriteHeader(code)
		return
	}
	a.Header().Del("Content-Length")
	a.Header().Del("Content-Encoding")
	apistatus.Write(a.ResponseWriter, a.refusal)
}

func (a *confirmedAnswer) Write(body []byte) (int, error) {
	if !a.wroteHeader {
		a.WriteHeader(http.StatusOK)
	}
	switch {
	case a.isWatch:
		if err := cmp.Or(a.refusal, a.confirm()); err != nil {
			return 0, err
		}
	case a.refusal != nil:
		return len(body), nil //nolint:nilerr // The refusal has been sent in its place.
	}
	return a.ResponseWriter.Write(body)
}
