// Package paging answers a list that has no limit with the memory for one page.
//
// Upstream decodes all of a list before it sends any, and a decoded object can take sixty times its stored size.
// Here storage stops at a page, the handler runs again for each of the rest, and their answers are joined as they are sent.
// A list that fits one page is passed on untouched.
package paging

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// maxOptionsBytes is far more than the options of a deletion take. They are kept, to be read for each page.
const maxOptionsBytes = 64 << 10

// Wrap must sit inside authorization, and outside whatever keeps or changes a whole answer.
func Wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		info := request.Info(req.Context())
		if info.Verb != "list" && info.Verb != "deletecollection" || asksForAPage(req.URL.Query()) {
			next.ServeHTTP(w, req)
			return
		}
		body, err := io.ReadAll(http.MaxBytesReader(nil, req.Body, maxOptionsBytes))
		if err != nil {
			apistatus.Write(w, apierrors.NewBadRequest("cannot read the request's body: "+err.Error()))
			return
		}
		ctx, pages := objects.WithPages(req.Context())
		l := &list{handler: next, request: req.WithContext(ctx), body: body, pages: pages, nextRound: request.Budget(ctx).InRounds()}
		first := &firstPage{ResponseWriter: w, pages: pages}
		l.serve(responsewriter.WrapForHTTP1Or2(first))
		switch {
		case !first.isHeld:
		case info.Verb == "deletecollection":
			l.finishDeleting(w)
		default:
			l.send(w, first.body.Bytes())
		}
	})
}

func asksForAPage(query url.Values) bool {
	limit, _ := strconv.ParseInt(query.Get("limit"), 10, 64) // Upstream refuses one that is no number.
	return limit > 0
}

// firstPage passes an answer on, unless it is a page with more to come. Storage has said which before anything is written.
type firstPage struct {
	http.ResponseWriter
	pages             *objects.Pages
	isDecided, isHeld bool
	body              bytes.Buffer
}

func (p *firstPage) Unwrap() http.ResponseWriter { return p.ResponseWriter }

func (p *firstPage) WriteHeader(code int) {
	p.isDecided, p.isHeld = true, code == http.StatusOK && p.pages.HasMore
	if !p.isHeld {
		p.ResponseWriter.WriteHeader(code)
	}
}

func (p *firstPage) Write(body []byte) (int, error) {
	if !p.isDecided {
		p.WriteHeader(http.StatusOK)
	}
	if p.isHeld {
		return p.body.Write(body)
	}
	return p.ResponseWriter.Write(body)
}

// list is one request, which can be served again and again.
type list struct {
	handler   http.Handler
	request   *http.Request
	body      []byte
	pages     *objects.Pages
	nextRound func()
}

func (l *list) serve(w http.ResponseWriter) {
	req := *l.request
	if len(l.body) > 0 {
		req.Body = io.NopCloser(bytes.NewReader(l.body))
	}
	l.handler.ServeHTTP(w, &req)
}

// refusal is an answer in place of a page.
type refusal struct{ *httptest.ResponseRecorder }

func (r refusal) Error() string {
	return fmt.Sprintf("a page was answered with %d: %.500q", r.Code, r.Body)
}

func (l *list) nextPage() ([]byte, error) {
	l.nextRound()
	l.pages.HasMore = false
	l.request = l.request.Clone(l.request.Context())
	l.request.Header.Del("Accept-Encoding")
	page := httptest.NewRecorder()
	l.serve(page)
	if page.Code != http.StatusOK {
		return nil, refusal{ResponseRecorder: page}
	}
	return page.Body.Bytes(), nil
}

// finishDeleting answers with a Status, as the API describes, and not with every deleted object.
func (l *list) finishDeleting(w http.ResponseWriter) {
	w.Header().Del("Content-Encoding")
	for l.pages.HasMore {
		if _, err := l.nextPage(); err != nil {
			fail(w, err)
			return
		}
	}
	done := metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusSuccess}
	responsewriters.WriteRawJSON(http.StatusOK, done, w)
}

// fail must come before any of the answer has been sent.
func fail(w http.ResponseWriter, err error) {
	w.Header().Del("Content-Encoding")
	var refused refusal
	if !errors.As(err, &refused) {
		apistatus.Write(w, apierrors.NewInternalError(err))
		return
	}
	maps.Copy(w.Header(), refused.Header())
	w.WriteHeader(refused.Code)
	_, _ = w.Write(refused.Body.Bytes()) // The client has gone; there is nobody to tell.
}
