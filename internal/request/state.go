// Package request holds what is worked out once for each request, and the steps that work it out.
//
// A request's context has one value of ours beside its scope, the State. Each step of the handler chain fills in
// its part, and what comes later reads that and does not ask again.
package request

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// State is in the order in which it is filled in. Each field is written before the steps that read it have begun.
type State struct {
	Scope scope.Scope
	// End ends the request's context. Steps share it, since an open watch would keep a context for each.
	End context.CancelFunc
	// SpansProjects is true if the client sees several projects side by side, even if this request is in one.
	SpansProjects bool
	// Putback is set for a write that stores an earlier version of an object again.
	Putback      Putback
	AsksForTable bool
	UserAgent    string
	Budget       *budget.Request
	// SignedIn is who authenticated, before any impersonation.
	SignedIn user.Info
	// Credentials is set for a long-running request. It is the request as it was before upstream took them out of it.
	Credentials *http.Request
	// Refusal is sent in place of upstream's own 401, 403 or 429, which would mislead or would not name the limit.
	Refusal error
	// Pass is set by the decision that lets a guest in.
	Pass Pass
	// IsCustomers is true for a request at the platform that no platform grant has allowed. It has a user's budgets.
	IsCustomers bool
	// IsStranger makes the tenant seem to be an empty one, with no labels.
	IsStranger bool
	// Resource is empty for a request that names none.
	Resource resources.Resource
	// Authorized is the context that upstream's timeout ends. The goroutine that sends the answer reads these two.
	Authorized    atomic.Pointer[context.Context]
	IsReadingBody atomic.Bool
	// OnShow, if set, is told the key of each stored object that a list or a watch is about to send, and the revision of that list or event.
	OnShow func(key string, revision int64)
	// Outdated, if set, is closed when what a watch has sent no longer holds, though no object has changed.
	Outdated chan struct{}
	// Pages is set for a list that has no limit.
	Pages *Pages

	// A request reads its tenant and its resources once. Otherwise it could be authorized in one project and
	// then write in the next of that name, or be authorized for a project's group and be served the platform's.
	sources    Sources
	findTenant sync.Once
	tenant     *tenants.Tenant
	noTenant   error
	resources  atomic.Pointer[resources.Set]
}

// IsLongRunning is true for a watch, an exec, a log or a proxy.
func (s *State) IsLongRunning() bool { return s.Credentials != nil }

// Pages lets a list be worked out a page at a time, by running its handler again for each. They all show one revision.
type Pages struct {
	// After is the last key of the last page. If it is emptied, the next page is the first again.
	After   string
	HasMore bool
	// Next fills a list with the page that comes next. Storage sets it with the first.
	Next func(ctx context.Context, list runtime.Object) error
}

// Sources are where a State looks things up.
type Sources struct {
	// FindTenant takes a scope that has an object.
	FindTenant func(ctx context.Context, s scope.Scope, caller user.Info) (*tenants.Tenant, error)
	Resolver   *resources.Resolver
}

type stateKey struct{}

// Open returns the context of a request that has a scope. It looks nothing up.
func (s Sources) Open(ctx context.Context) context.Context {
	putback, _ := ctx.Value(putbackKey{}).(Putback)
	state := &State{Scope: Scope(ctx), SpansProjects: Scope(ctx).IsAllProjects(), Putback: putback, sources: s}
	ctx, state.End = context.WithCancel(ctx)
	return context.WithValue(ctx, stateKey{}, state)
}

// Serve is the step that opens each request's State.
func (s Sources) Serve(w http.ResponseWriter, req *http.Request, next Next) error {
	ctx := s.Open(req.Context())
	state := From(ctx)
	defer Finally(ctx, state.End)
	state.AsksForTable, state.UserAgent = strings.Contains(req.Header.Get("Accept"), "Table"), req.UserAgent()
	return next(w, req.WithContext(ctx))
}

// From returns nil outside a request, as in a controller.
func From(ctx context.Context) *State {
	state, _ := ctx.Value(stateKey{}).(*State)
	return state
}

// ErrNoState means that something which only a request may do was tried outside one.
var ErrNoState = errors.New("this is not part of a request")

// FindTenant looks the tenant of an authenticated request up, on the first call.
// It is nil for a scope that has no object, and for a stranger. An error is the request's answer.
func FindTenant(ctx context.Context) (*tenants.Tenant, error) {
	state := From(ctx)
	switch {
	case state == nil:
		return nil, ErrNoState
	case state.IsStranger, !tenants.HasObject(state.Scope):
		return nil, nil
	}
	state.findTenant.Do(func() { state.tenant, state.noTenant = state.sources.FindTenant(ctx, state.Scope, Caller(ctx)) })
	return state.tenant, state.noTenant
}

// Tenant is FindTenant for what comes after the guard, which has answered a request whose tenant cannot be found.
func Tenant(ctx context.Context) *tenants.Tenant {
	tenant, _ := FindTenant(ctx)
	return tenant
}

// Resources returns those of a request's scope. Every call for one request gives the same set.
func Resources(ctx context.Context) resources.Set {
	state := From(ctx)
	if state.IsStranger {
		return state.sources.Resolver.Bare(state.Scope)
	}
	if state.resources.Load() == nil {
		state.resources.CompareAndSwap(nil, new(state.sources.Resolver.In(ctx, state.Scope)))
	}
	return *state.resources.Load()
}

// ResourcesIn is Resources for code that is also asked about other scopes, or outside a request.
func ResourcesIn(ctx context.Context, resolver *resources.Resolver, s scope.Scope) resources.Set {
	if state := From(ctx); state != nil && state.Scope == s {
		return Resources(ctx)
	}
	return resolver.In(ctx, s)
}

// Scope returns the scope that ctx speaks for, which is empty if there is none.
func Scope(ctx context.Context) scope.Scope {
	s, _ := scope.From(ctx)
	return s
}

// SpansProjects reports whether each object must say which project it is in.
func SpansProjects(ctx context.Context) bool {
	state := From(ctx)
	return state != nil && state.SpansProjects || Scope(ctx).IsAllProjects()
}

// Caller returns the user, after any impersonation, or nil.
func Caller(ctx context.Context) user.Info {
	caller, _ := apirequest.UserFrom(ctx)
	return caller
}

// Info returns what upstream has read from the URL. It is empty outside a request.
func Info(ctx context.Context) *apirequest.RequestInfo {
	if info, ok := apirequest.RequestInfoFrom(ctx); ok {
		return info
	}
	return &apirequest.RequestInfo{}
}

// Attributes returns the request as a question for an authorizer, less its selectors.
func Attributes(ctx context.Context) authorizer.AttributesRecord {
	info := Info(ctx)
	return authorizer.AttributesRecord{
		User: Caller(ctx), Verb: info.Verb, Path: info.Path, ResourceRequest: info.IsResourceRequest, Namespace: info.Namespace,
		APIGroup: info.APIGroup, APIVersion: info.APIVersion, Resource: info.Resource, Subresource: info.Subresource, Name: info.Name,
	}
}
