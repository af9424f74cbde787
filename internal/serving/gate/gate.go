// Package gate keeps a replica from answering with what it does not know yet, or may no longer know.
//
// Grants and tenants come from the mirror. While a replica starts, or cannot show that its mirror is current,
// callers get 503: they must neither be let in on old grants, nor be told that good credentials are bad.
package gate

import (
	"context"
	"crypto/subtle"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/authenticator"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// identifyTimeout bounds an authenticator that waits for the very thing that is away.
const identifyTimeout = 2 * time.Second

var (
	errStarting = apistatus.Unavailable("the server is starting")
	errStale    = apistatus.Unavailable("this replica cannot show that it has etcd's latest writes")
)

// Gate knows how far the replica has come. It starts closed.
type Gate struct {
	// Current returns a context that ends once the mirror is no longer known to be current, or false if it is not now.
	Current func() (context.Context, bool)
	// ServersToken tells the server's own requests from others, and Identify an operator's.
	ServersToken string
	Identify     authenticator.Request

	platformIsOpen, tenantsAreOpen atomic.Bool
}

// OpenPlatform comes first, so that operators and their webhooks can mend what holds up the rest of a start.
func (g *Gate) OpenPlatform() { g.platformIsOpen.Store(true) }

// OpenTenants ends the start.
func (g *Gate) OpenTenants() { g.tenantsAreOpen.Store(true) }

// HasStarted reports whether OpenTenants has been called.
func (g *Gate) HasStarted() bool { return g.tenantsAreOpen.Load() }

// CheckCurrent is a check for /readyz.
func (g *Gate) CheckCurrent(*http.Request) error {
	if _, isCurrent := g.Current(); !isCurrent {
		return errStale
	}
	return nil
}

// Serve is the gate's step. It also ends the requests in progress, watches among them, when the mirror stops being current.
func (g *Gate) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	isServer := subtle.ConstantTimeCompare([]byte(req.Header.Get("Authorization")), []byte("Bearer "+g.ServersToken)) == 1
	path := apipath.Parse(req.URL.Path)
	// The server's informers must go on following the mirror. Its controllers must not act on it.
	if path.IsPublic() || isServer && (req.Method == http.MethodGet || !g.HasStarted()) {
		return next(w, req)
	}
	s := request.Scope(req.Context())
	current, refusal := g.admit(s)
	switch {
	case refusal == nil:
		defer request.Finally(req.Context(), request.EndWith(req.Context(), current))
		return next(w, req)
	case s.Type == scope.Platform && path.Kind == apipath.Other && needsNoGrant(req, g.Identify):
		// Metrics and profiles are how an operator finds out what is wrong.
		return next(w, req)
	default:
		return refusal
	}
}

func (g *Gate) admit(s scope.Scope) (context.Context, error) {
	current, isCurrent := g.Current()
	switch {
	case !g.platformIsOpen.Load(), s.Type != scope.Platform && !g.HasStarted():
		return nil, errStarting
	case !isCurrent:
		return nil, errStale
	default:
		return current, nil
	}
}

func needsNoGrant(req *http.Request, identify authenticator.Request) bool {
	ctx, cancel := context.WithTimeout(req.Context(), identifyTimeout)
	defer cancel()
	response, ok, err := identify.AuthenticateRequest(req.Clone(ctx))
	return ok && err == nil && tenants.IsMaster(response.User)
}
