package render

import (
	"sync"

	"k8s.io/utils/lru"
)

// entryOverhead charges for a key and its bookkeeping, so that tiny documents are bounded too.
const entryOverhead = 1024

// cacheKey leaves out versions, so a new rendering replaces the old one.
type cacheKey struct {
	path, contentType, view string
	converted               bool
}

// cache holds the most recently used documents that fit in a number of bytes.
type cache struct {
	mu        sync.Mutex
	documents *lru.Cache
	free      int
}

func newCache(maxBytes int) *cache {
	c := &cache{free: maxBytes}
	c.documents = lru.NewWithEvictionFunc(0, func(_ lru.Key, evicted any) {
		c.free += evicted.(*document).size() + entryOverhead
	})
	return c
}

// get returns the document under key, if it was made from in.
func (c *cache) get(key cacheKey, in inputs) *document {
	if cached, ok := c.documents.Get(key); ok && cached.(*document).inputs == in {
		return cached.(*document)
	}
	return nil
}

func (c *cache) add(key cacheKey, d *document) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.documents.Remove(key)
	c.documents.Add(key, d)
	for c.free -= d.size() + entryOverhead; c.free < 0; {
		c.documents.RemoveOldest()
	}
}
