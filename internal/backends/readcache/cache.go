// Package readcache answers a get or a list for a backend from memory, if it takes any resourceVersion,
// and the cache can answer exactly as the backend would.
//
// This is the one place with an informer per tenant. Each starts on demand and ends when
// it is idle, when its watch breaks, or when a write passes through.
package readcache

import (
	"context"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	enableAnnotation  = "tenantplane.io/read-cache"
	excludeAnnotation = "tenantplane.io/read-cache-exclude"

	// Pauses before an informer starts again, so that neither writes nor a failing backend cause a list each.
	pauseAfterWrite   = 250 * time.Millisecond
	pauseAfterFailure = 30 * time.Second

	// One organization, or one user, may have this part of the informers, and at least minShare.
	sharesOfInformers, minShare = 8, 8
)

// Options bound the cache.
type Options struct {
	MaxInformers int
	IdleTimeout  time.Duration
}

// Cache holds the informers.
type Cache struct {
	Options
	resolver *resources.Resolver
	caller   backends.Caller

	mu      sync.Mutex
	entries map[key]*entry
	writing map[writeReach]int
}

type key struct {
	tenant    scope.Scope
	tenantUID types.UID
	// payer is the tenant's organization, or else the context itself.
	payer    scope.Scope
	resource schema.GroupVersionResource
	backend  backendIdentity
}

// backendIdentity changes whenever an APIService may mean another server, and not when only its status does.
type backendIdentity struct {
	uid types.UID
	// spec is as text, since upstream keeps no generation for an APIService.
	spec     string
	excluded string
}

type entry struct {
	informer *informer // Nil while paused.
	lastUsed time.Time
	resumeAt time.Time
}

// writeReach is the data that a write may have changed: one project's part of a group, or with no project, all of it.
type writeReach struct{ group, project string }

func (r writeReach) covers(k key) bool {
	return r.group == k.resource.Group && (r.project == "" || k.tenant.Type != scope.Project || k.tenant.Name == r.project)
}

// New returns an empty cache.
func New(options Options, resolver *resources.Resolver, caller backends.Caller) *Cache {
	return &Cache{Options: options, resolver: resolver, caller: caller, entries: map[key]*entry{}, writing: map[writeReach]int{}}
}

// Run evicts idle informers, and stops them all when ctx ends.
func (c *Cache) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { c.evict(c.IdleTimeout) }, min(c.IdleTimeout, 10*time.Second))
	c.evict(0)
}

func (c *Cache) evict(idle time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for k, e := range c.entries {
		if time.Since(e.lastUsed) >= idle {
			e.pause(0)
			delete(c.entries, k)
		}
	}
}

func (e *entry) pause(length time.Duration) {
	if e.informer != nil {
		e.informer.stop()
		e.informer, e.resumeAt = nil, time.Now().Add(length)
		metrics.ReadCacheEntries.Dec()
	}
}

// Serve is the step that answers a read from the cache, where it can.
func (c *Cache) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	info := request.Info(req.Context())
	gv := schema.GroupVersion{Group: info.APIGroup, Version: info.APIVersion}
	service := c.resolver.Backend(gv)
	if service == nil {
		return next(w, req)
	}
	// Another version of the group may be cached even if this one is not.
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		defer c.beginWrite(req.Context(), gv)()
	}
	if service.Annotations[enableAnnotation] == "true" {
		reason := c.tryServe(w, req, info, service)
		if reason == "" {
			metrics.ReadCacheHits.Inc()
			return nil
		}
		metrics.ReadCacheBypasses.WithLabelValues(string(reason)).Inc()
	}
	return next(w, req)
}

func (c *Cache) tryServe(w http.ResponseWriter, req *http.Request, info *apirequest.RequestInfo, service *apiregistrationv1.APIService) bypass {
	r, reason := parseRead(req, info, service.Annotations[excludeAnnotation], c.resolver.Catalog.Current())
	if reason != "" {
		return reason
	}
	k := key{resource: r.resource, backend: backendIdentity{uid: service.UID, spec: service.Spec.String(), excluded: service.Annotations[excludeAnnotation]}}
	k.tenant = request.Scope(req.Context())
	k.payer = k.tenant
	if tenant := request.Tenant(req.Context()); tenant != nil {
		k.tenantUID, k.payer = tenant.UID, scope.ForOrganization(tenant.Organization)
	}
	running, reason := c.informerFor(k, service)
	if reason != "" {
		return reason
	}
	// A list is a copy. With no room for one, the backend streams it instead.
	if r.name == "" && request.Hold(req.Context(), running.size()) != nil {
		return bypassFull
	}
	body, reason := running.answer(r)
	if reason == "" {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Cache", "HIT")
		_, _ = w.Write(body) // The client has gone; there is nobody to tell.
	}
	return reason
}

// informerFor starts an informer if it can, and never waits for one.
func (c *Cache) informerFor(k key, service *apiregistrationv1.APIService) (*informer, bypass) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e := c.entries[k]
	if e == nil {
		if !c.hasRoomFor(k.payer) {
			return nil, bypassFull
		}
		e = &entry{}
		c.entries[k] = e
	}
	e.lastUsed = time.Now()
	if e.informer != nil {
		if ended, failed := e.informer.ended(); failed {
			e.pause(pauseAfterFailure)
		} else if ended {
			e.pause(pauseAfterWrite)
		} else {
			return e.informer, ""
		}
	}
	for reach := range c.writing {
		if reach.covers(k) {
			return nil, bypassUnsynced
		}
	}
	if e.lastUsed.After(e.resumeAt) {
		e.informer = startInformer(c.caller, service, k.tenant, k.resource)
		metrics.ReadCacheEntries.Inc()
	}
	return nil, bypassUnsynced
}

func (c *Cache) hasRoomFor(payer scope.Scope) bool {
	held := 0
	for k := range c.entries {
		if k.payer == payer {
			held++
		}
	}
	return len(c.entries) < c.MaxInformers && held < max(c.MaxInformers/sharesOfInformers, minShare)
}

// beginWrite stops the informers that a write may outdate, and keeps new ones from
// starting until it ends. Their first list then holds the write, whatever it changed.
func (c *Cache) beginWrite(ctx context.Context, gv schema.GroupVersion) (end func()) {
	reach := writeReach{group: gv.Group}
	if s := request.Scope(ctx); s.IsProject() && !c.resolver.AtPlatform(gv.WithResource("")).IsShared {
		reach.project = s.Name
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.writing[reach]++
	for k, e := range c.entries {
		if reach.covers(k) {
			e.pause(pauseAfterWrite)
		}
	}
	return func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.writing[reach]--
		if c.writing[reach] == 0 {
			delete(c.writing, reach)
		}
	}
}
