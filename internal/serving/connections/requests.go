package connections

import (
	"context"
	"net"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// These leave room for a selector of a thousand names, and for a token that lists thousands of groups.
const (
	maxURLBytes    = 64 << 10
	maxHeaderBytes = 256 << 10
)

const largeRequestWaits = 250 * time.Millisecond

// Serve is the step that bounds a request before anybody knows who is calling.
func (t *Table) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	c := t.connectionOf(req)
	if c != nil {
		c.change(func() { c.requests++ })
		defer request.Finally(req.Context(), func() { c.change(func() { c.requests-- }) })
	}
	err := checkSize(req)
	if err == nil && c != nil && !c.isKnown.Load() {
		err = t.awaitTurnToSignIn(req, c)
	}
	if err != nil {
		return err
	}
	return next(w, req)
}

// awaitTurnToSignIn lets a large request wait only briefly, since thousands from one address would fill memory.
func (t *Table) awaitTurnToSignIn(req *http.Request, c *connection) error {
	ctx := req.Context()
	if len(req.RequestURI)+headerBytes(req) > smallRequest {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, largeRequestWaits)
		defer cancel()
	}
	if t.signIns.awaitTurn(ctx, c.address()) != nil {
		return apierrors.NewTooManyRequests("too many attempts to sign in from this address have failed", 1)
	}
	return nil
}

func (t *Table) connectionOf(req *http.Request) *connection {
	local, _ := req.Context().Value(http.LocalAddrContextKey).(net.Addr)
	if local == nil {
		return nil // The server calls its own handler.
	}
	key := ends{local: local.String(), remote: req.RemoteAddr}
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byEnds[key]
}

func (c *connection) address() string {
	host, _, _ := net.SplitHostPort(c.ends.remote) // Package net wrote it.
	return host
}

func checkSize(req *http.Request) error {
	if len(req.RequestURI) > maxURLBytes {
		return apistatus.Errorf(http.StatusRequestURITooLong, "the URL has %d bytes, and the limit is %d", len(req.RequestURI), maxURLBytes)
	}
	if size := headerBytes(req); size > maxHeaderBytes {
		return apistatus.Errorf(http.StatusRequestHeaderFieldsTooLarge, "the headers have %d bytes, and the limit is %d", size, maxHeaderBytes)
	}
	return nil
}

func headerBytes(req *http.Request) int {
	size := len(req.Host) + len(req.Method)
	for name, values := range req.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}

// Authenticator notes who holds each connection. holderOf names whoever could make more such users, such as a service account's organization.
func (t *Table) Authenticator(next authenticator.Request, holderOf func(user.Info) string) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := next.AuthenticateRequest(req)
		c := t.connectionOf(req)
		switch {
		case c == nil:
		case ok && err == nil && !auth.IsAnonymous(response.User):
			signedIn := holder{name: holderOf(response.User), isServer: tenants.IsServer(response.User)}
			c.change(func() { c.holder = signedIn })
		default:
			t.signIns.noteFailure(c.address())
			c.change(func() {
				// A proxy sends many callers' requests over one connection, and the others' must not be cut off.
				if c.requests == 1 && !c.holder.isServer {
					c.holder = holder{}
				}
			})
		}
		return response, ok, err
	})
}
