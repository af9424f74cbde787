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
)

// maxOptionsBytes is far more than the options of a deletion take. They are kept, to be read for each page.
const maxOptionsBytes = 64 << 10

// Serve is the step for that.
func Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	state, verb := request.From(req.Context()), request.Info(req.Context()).Verb
	if verb != "list" && verb != "deletecollection" || asksForAPage(req.URL.Query()) {
		return next(w, req)
	}
	body, err := request.Body(req, maxOptionsBytes)
	if err != nil {
		return err
	}
	state.Pages = &request.Pages{}
	l := &list{handler: next, request: req, body: body, pages: state.Pages, nextRound: state.Budget.InRounds()}
	first := &firstPage{ResponseWriter: w, pages: l.pages}
	l.serve(responsewriter.WrapForHTTP1Or2(first))
	switch {
	case !first.isHeld:
	case verb == "deletecollection":
		l.finishDeleting(w)
	default:
		l.send(w, first.body.Bytes())
	}
	return nil
}

func asksForAPage(query url.Values) bool {
	limit, _ := strconv.ParseInt(query.Get("limit"), 10, 64) // Upstream refuses one that is no number.
	return limit > 0
}

// firstPage passes an answer on, unless it is a page with more to come. Storage has said which before anything is written.
type firstPage struct {
	http.ResponseWriter
	pages             *request.Pages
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
	pages     *request.Pages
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
