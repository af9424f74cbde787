package guard

import (
	"context"
	"net/http"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Streams ends a tenant's watches when the tenant goes or, under enforcement, when
// policy hides their resource. It holds nothing for a tenant with none open.
type Streams struct {
	directory *directory.Directory
	enforced  ViewOf // Nil without enforcement.
	grants    *auth.Authorizer

	mu   sync.RWMutex
	open map[scope.Scope]map[*stream]struct{}
}

type stream struct {
	tenantUID types.UID // Empty for a scope with no object.
	resource  schema.GroupVersionResource
	governed  bool
	end       context.CancelFunc
}

// NewStreams takes a nil enforced if policy is not enforced.
func NewStreams(directory *directory.Directory, enforced ViewOf, grants *auth.Authorizer) *Streams {
	return &Streams{directory: directory, enforced: enforced, grants: grants, open: map[scope.Scope]map[*stream]struct{}{}}
}

// Track registers each long-running request while it is served. It must sit inside the guard.
func (t *Streams) Track(next http.Handler, longRunning apirequest.LongRunningRequestCheck) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		s := request.Scope(req.Context())
		if info := request.Info(req.Context()); s.Type == scope.Platform || !longRunning(req, info) {
			next.ServeHTTP(w, req)
			return
		}
		ctx, end := context.WithCancel(req.Context())
		defer end()
		opened := &stream{end: end}
		opened.resource, opened.governed = governedResource(req)
		opened.governed = opened.governed && t.enforced != nil && !reachesHidden(ctx, t.grants)
		if tenant := request.Tenant(ctx); tenant != nil {
			opened.tenantUID = tenant.UID
		}
		t.add(s, opened)
		defer t.remove(s, opened)
		// The change that should end it may have come just before it was added.
		t.recheck(s, opened)
		next.ServeHTTP(w, req.WithContext(ctx))
	})
}

func (t *Streams) add(s scope.Scope, opened *stream) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.open[s] == nil {
		t.open[s] = map[*stream]struct{}{}
	}
	t.open[s][opened] = struct{}{}
}

func (t *Streams) remove(s scope.Scope, closed *stream) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.open[s], closed)
	if len(t.open[s]) == 0 {
		delete(t.open, s)
	}
}

// Count returns how many streams a tenant has open on a resource.
func (t *Streams) Count(s scope.Scope, resource schema.GroupResource) (n int) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for open := range t.open[s] {
		if open.resource.GroupResource() == resource {
			n++
		}
	}
	return n
}

// OrganizationChanged rechecks the streams of an organization and of its projects, which inherit its labels.
func (t *Streams) OrganizationChanged(name string) {
	t.TenantChanged(scope.ForOrganization(name))
	if t.enforced != nil {
		for _, project := range t.directory.ProjectsOf(name) {
			t.TenantChanged(project.Scope)
		}
	}
}

// TenantChanged rechecks one tenant's streams.
func (t *Streams) TenantChanged(s scope.Scope) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for open := range t.open[s] {
		t.recheck(s, open)
	}
}

// PolicyChanged rechecks every stream.
func (t *Streams) PolicyChanged() {
	t.mu.RLock()
	defer t.mu.RUnlock()
	for s, streams := range t.open {
		for open := range streams {
			t.recheck(s, open)
		}
	}
}

func (t *Streams) recheck(s scope.Scope, open *stream) {
	if open.tenantUID != "" {
		if tenant := t.directory.Cached(s); tenant == nil || tenant.UID != open.tenantUID {
			open.end()
		}
	}
	if open.governed && !t.enforced(s).Shows(open.resource) {
		open.end()
	}
}
