// Package streams ends a watch, or any other long-running request, once it could no longer be made: when its
// tenant goes, when an enforced policy hides its resource, and when its caller loses access.
package streams

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/serving/guard"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Streams needs all of its exported fields. It holds nothing for a tenant with none open.
type Streams struct {
	Directory     *directory.Directory
	Guard         *guard.Guard
	Authenticator authenticator.Request
	LongRunning   apirequest.LongRunningRequestCheck

	mu   sync.RWMutex
	open map[scope.Scope]sets.Set[*stream]
}

// stream is one open request. It has a timer, and no goroutine.
type stream struct {
	*Streams
	*request.State
	ctx context.Context

	tenant          *tenants.Tenant
	isBoundByPolicy bool
	// checkView is set for a watch of CRDs, which a project is shown only as far as it is shown their kinds.
	checkView func()
	grants    []authorizer.Attributes
	timer     *time.Timer
	rounds    atomic.Int64
}

// Serve is the step that follows a long-running request while it is served.
func (t *Streams) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	state := request.From(req.Context())
	if !state.IsLongRunning() {
		return next(w, req)
	}
	ctx := req.Context()
	s := &stream{
		Streams: t, State: state, ctx: ctx, tenant: request.Tenant(ctx),
		isBoundByPolicy: t.Guard.IsBoundByPolicy(ctx, state.Scope, state.Resource, request.Info(ctx).Verb),
	}
	s.followView()
	t.add(s)
	defer request.Finally(ctx, func() { t.remove(s) })
	s.checkTenant() // The change that should end it may have come just before it was added.
	if !tenants.IsServer(state.SignedIn) {
		if err := s.followAccess(); err != nil {
			return err
		}
		defer request.Finally(ctx, func() { s.timer.Stop() })
	}
	return next(w, req)
}

func (t *Streams) add(s *stream) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open == nil {
		t.open = map[scope.Scope]sets.Set[*stream]{}
	}
	if t.open[s.Scope] == nil {
		t.open[s.Scope] = sets.New[*stream]()
	}
	t.open[s.Scope].Insert(s)
}

func (t *Streams) remove(s *stream) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[s.Scope].Delete(s).Len() == 0 {
		delete(t.open, s.Scope)
	}
}

// Count returns how many streams a tenant has open on a resource.
func (t *Streams) Count(s scope.Scope, resource schema.GroupResource) (n int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for open := range t.open[s] {
		if open.Resource.GroupResource() == resource {
			n++
		}
	}
	return n
}

// OrganizationChanged rechecks the streams of an organization and of its projects, which inherit its labels.
func (t *Streams) OrganizationChanged(name string) {
	t.TenantChanged(scope.ForOrganization(name))
	if t.Guard.ViewOf != nil {
		for _, project := range t.Directory.ProjectsOf(name) {
			t.TenantChanged(project.Scope)
		}
	}
}

// TenantChanged rechecks one tenant's streams.
func (t *Streams) TenantChanged(s scope.Scope) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for open := range t.open[s] {
		open.checkTenant()
	}
}

// PolicyChanged rechecks every stream.
func (t *Streams) PolicyChanged() {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for _, streams := range t.open {
		for open := range streams {
			open.checkTenant()
		}
	}
}

func (s *stream) checkTenant() {
	now := s.Directory.Cached(s.Scope)
	hasGone := s.tenant != nil && (now == nil || now.UID != s.tenant.UID)
	if hasGone || s.isBoundByPolicy && s.Guard.Withholds(s.Scope, s.Resource.GroupVersionResource) {
		s.End()
	}
	if s.checkView != nil {
		s.checkView()
	}
}

func (s *stream) followView() {
	if s.Guard.ViewOf == nil || !s.Scope.IsProject() || s.Resource.GroupResource() != kinds.CRDs {
		return
	}
	s.Outdated = make(chan struct{})
	first, outdate := s.Guard.ViewOf(s.Scope), sync.OnceFunc(func() { close(s.Outdated) })
	s.checkView = func() {
		if s.Guard.ViewOf(s.Scope) != first {
			outdate()
		}
	}
}
