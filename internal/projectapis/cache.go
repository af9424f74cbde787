package projectapis

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/request"
)

const (
	// idleFor is how long something stays compiled that nobody uses.
	idleFor     = 10 * time.Minute
	expireEvery = time.Minute
)

// Cache holds what is compiled from projects' definitions: handlers, policies and OpenAPI documents.
//
// Each entry counts for the organization that built it. When it is full, the organization that holds most loses what it used longest ago.
// What is in use stays, even beyond the cache's size, unless one organization holds more than half of that size.
type Cache struct {
	maxBytes int64

	mu      sync.Mutex
	bytes   int64
	entries map[any]*entry
	owners  map[string]*owner
}

type owner struct {
	name  string
	bytes int64
	// entries has the one that was used longest ago first.
	entries list.List
}

type entry struct {
	key   any
	bytes int64

	// built is closed once value and err are set.
	built chan struct{}
	value any
	err   error

	// The cache's lock guards these. owner is nil once the entry has been evicted.
	owner   *owner
	place   *list.Element
	users   int
	used    time.Time
	evicted chan struct{}
}

// NewCache returns an empty cache.
func NewCache(maxBytes int64) *Cache {
	return &Cache{maxBytes: maxBytes, entries: map[any]*entry{}, owners: map[string]*owner{}}
}

// Size is about how much memory a value keeps, and how much more it takes for a moment while it is built.
type Size struct{ Kept, Building int64 }

// Lease is one use of a value.
type Lease[T any] struct {
	Value T
	// Held is what the request's budget counts for a value that it built, because the cache may evict that while it is in use.
	// A long user, which lets go when it is told to, should give it back.
	Held int64
	// Evicted is closed if the cache needs a long user to let go.
	Evicted <-chan struct{}
	// Release must be called once.
	Release func()
}

// Use returns the value under a key, and builds it in the caller's own turn if there is none.
func Use[T any](ctx context.Context, c *Cache, key any, size Size, build func() (T, error)) (Lease[T], error) {
	var organization string
	if tenant := request.Tenant(ctx); tenant != nil {
		organization = tenant.Organization
	}
	for {
		reserved, err := c.reserve(ctx, key, size)
		if err != nil {
			return Lease[T]{}, err
		}
		var held int64
		e, isNew := c.take(key, size.Kept, organization)
		if isNew {
			c.fill(e, func() (any, error) { return build() })
			held = min(reserved, size.Kept)
		}
		if reserved > held {
			request.Budget(ctx).Release(reserved - held)
		}
		err = e.await(ctx)
		if err == nil {
			return Lease[T]{Value: e.value.(T), Held: held, Evicted: e.evicted, Release: func() { c.release(e) }}, nil
		}
		c.release(e)
		// Another caller's failure may be its own project's refusal, so this one builds for itself.
		if isNew || ctx.Err() != nil {
			return Lease[T]{}, cmp.Or(ctx.Err(), err)
		}
	}
}

// Get is Use for a caller that soon lets go.
func Get[T any](ctx context.Context, c *Cache, key any, size Size, build func() (T, error)) (T, error) {
	lease, err := Use(ctx, c, key, size, build)
	if err == nil {
		lease.Release()
	}
	return lease.Value, err
}

// reserve waits until the tenant has room to build a value that is missing.
// It comes before the entry is made, so that no other tenant ever waits on this one's budget.
func (c *Cache) reserve(ctx context.Context, key any, size Size) (bytes int64, _ error) {
	c.mu.Lock()
	_, found := c.entries[key]
	c.mu.Unlock()
	if found {
		return 0, nil
	}
	return size.Kept + size.Building, request.Hold(ctx, size.Kept+size.Building)
}

func (c *Cache) take(key any, heap int64, organization string) (_ *entry, isNew bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e, found := c.entries[key]
	if found {
		e.owner.entries.MoveToBack(e.place)
	} else {
		e = &entry{key: key, bytes: heap, built: make(chan struct{}), evicted: make(chan struct{})}
		c.attach(e, organization)
	}
	e.users, e.used = e.users+1, time.Now()
	if !found {
		c.makeRoom(e)
	}
	return e, !found
}

// fill keeps no failure, and leaves nobody waiting if build panics.
func (c *Cache) fill(e *entry, build func() (any, error)) {
	e.err = errors.New("it could not be compiled")
	defer func() {
		if e.err != nil {
			c.mu.Lock()
			c.evict(e)
			c.mu.Unlock()
		}
		close(e.built)
	}()
	e.value, e.err = build()
}

func (e *entry) await(ctx context.Context) error {
	select {
	case <-e.built:
		return e.err
	default:
	}
	defer request.Pause(ctx)()
	select {
	case <-e.built:
		return e.err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *Cache) release(e *entry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	e.users, e.used = e.users-1, time.Now()
}

func (c *Cache) attach(e *entry, organization string) {
	if c.owners[organization] == nil {
		c.owners[organization] = &owner{name: organization}
	}
	e.owner = c.owners[organization]
	e.place, c.entries[e.key] = e.owner.entries.PushBack(e), e
	e.owner.bytes, c.bytes = e.owner.bytes+e.bytes, c.bytes+e.bytes
	metrics.OwnAPIsCacheBytes.Set(float64(c.bytes))
}

func (c *Cache) detach(e *entry) {
	e.owner.entries.Remove(e.place)
	e.owner.bytes, c.bytes = e.owner.bytes-e.bytes, c.bytes-e.bytes
	if e.owner.entries.Len() == 0 {
		delete(c.owners, e.owner.name)
	}
	delete(c.entries, e.key)
	e.owner = nil
	metrics.OwnAPIsCacheBytes.Set(float64(c.bytes))
}

func (c *Cache) evict(e *entry) {
	if e.owner != nil {
		c.detach(e)
		close(e.evicted)
	}
}

// makeRoom never evicts the entry that it is for.
func (c *Cache) makeRoom(added *entry) {
	for c.bytes > c.maxBytes {
		var victim *entry
		for _, o := range c.owners {
			if victim == nil || o.bytes >= victim.owner.bytes {
				if next := c.nextToGo(o, added); next != nil && (victim == nil || o.bytes > victim.owner.bytes || next.used.Before(victim.used)) {
					victim = next
				}
			}
		}
		if victim == nil {
			return
		}
		c.evict(victim)
		metrics.OwnAPIsCacheEvictions.Inc()
	}
}

// nextToGo returns nil if the owner may keep all that it has.
func (c *Cache) nextToGo(o *owner, spared *entry) (inUse *entry) {
	for place := o.entries.Front(); place != nil; place = place.Next() {
		switch e := place.Value.(*entry); {
		case e.users == 0:
			return e
		case inUse == nil && e != spared && o.bytes > c.maxBytes/2:
			inUse = e
		}
	}
	return inUse
}

// Run lets go of what has been idle, until ctx ends.
func (c *Cache) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		c.mu.Lock()
		defer c.mu.Unlock()
		for _, e := range c.entries {
			if e.users == 0 && time.Since(e.used) > idleFor {
				c.evict(e)
			}
		}
	}, expireEvery)
}
