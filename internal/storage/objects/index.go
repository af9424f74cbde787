package objects

import (
	"cmp"
	"context"
	"hash/maphash"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/third_party/forked/golang/btree"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// retryUnreadEvery is how often an index tries again to read an object that it could not.
const retryUnreadEvery = 30 * time.Second

// Index finds stored objects by words that they hold, in every tenant. It keeps only hashes of
// the words, so a caller must read each object that it is given, and check it.
type Index struct {
	mirror *mirror.Mirror
	// wordsOf reads an object as the mirror has it now.
	wordsOf func(context.Context, keys.Location) ([]string, error)
	seed    maphash.Seed
	wake    chan struct{}

	mu sync.RWMutex
	// changed are the keys that Run has yet to take. upToDate is closed once it has indexed them, and all before. It is nil if it has.
	changed  sets.Set[string]
	upToDate chan struct{}
	entries  *btree.BTree[indexEntry]

	// These belong to Run.
	hashes map[string][]uint64 // By key.
	unread sets.Set[string]
}

type indexEntry struct {
	hash uint64
	key  string
}

// NewIndex covers the objects for which covers is true. It must be made before the mirror runs.
func NewIndex(source Source, covers func(keys.Location) bool, wordsOf func(context.Context, keys.Location) ([]string, error)) *Index {
	i := &Index{
		mirror: source.Mirror, wordsOf: wordsOf, seed: maphash.MakeSeed(), wake: make(chan struct{}, 1),
		changed: sets.New[string](), hashes: map[string][]uint64{}, unread: sets.New[string](),
		entries: btree.New(16, func(a, b indexEntry) bool { return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.key, b.key)) < 0 }),
	}
	source.Mirror.Subscribe(func(at keys.Location, change mirror.Change) {
		if covers(at) {
			i.note(change.Key())
		}
	})
	return i
}

func (i *Index) note(key string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	if len(i.changed) == 0 {
		i.upToDate = make(chan struct{})
		i.wake <- struct{}{}
	}
	i.changed.Insert(key)
}

// Run keeps the index up to date until ctx ends.
func (i *Index) Run(ctx context.Context) {
	retry := time.NewTicker(retryUnreadEvery)
	defer retry.Stop()
	for {
		select {
		case <-i.wake:
			i.takeChanges(ctx)
		case <-retry.C:
			for key := range i.unread {
				i.update(ctx, key)
			}
		case <-ctx.Done():
			return
		}
	}
}

func (i *Index) takeChanges(ctx context.Context) {
	i.mu.Lock()
	changed, upToDate := i.changed, i.upToDate
	i.changed = sets.New[string]()
	i.mu.Unlock()
	for key := range changed {
		i.update(ctx, key)
	}
	close(upToDate)
	i.mu.Lock()
	defer i.mu.Unlock()
	if i.upToDate == upToDate {
		i.upToDate = nil
	}
}

// update leaves an object that cannot be read under the words that it last had.
func (i *Index) update(ctx context.Context, key string) {
	words, err := i.wordsOf(ctx, i.mirror.Root.Parse(key))
	if err != nil && !apierrors.IsNotFound(err) {
		i.unread.Insert(key)
		return
	}
	i.unread.Delete(key)
	hashes := make([]uint64, len(words))
	for at, word := range words {
		hashes[at] = maphash.String(i.seed, word)
	}
	if slices.Equal(hashes, i.hashes[key]) {
		return
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	for _, hash := range i.hashes[key] {
		i.entries.Delete(indexEntry{hash: hash, key: key})
	}
	delete(i.hashes, key)
	for _, hash := range hashes {
		i.entries.ReplaceOrInsert(indexEntry{hash: hash, key: key})
		i.hashes[key] = hashes
	}
}

// Find returns the objects that may hold a word, with every change that the mirror had at the call.
func (i *Index) Find(ctx context.Context, word string) (found []keys.Location, _ error) {
	if err := i.await(ctx); err != nil {
		return nil, err
	}
	hash := maphash.String(i.seed, word)
	i.mu.RLock()
	defer i.mu.RUnlock()
	i.entries.AscendGreaterOrEqual(indexEntry{hash: hash}, func(entry indexEntry) bool {
		if entry.hash == hash {
			found = append(found, i.mirror.Root.Parse(entry.key))
		}
		return entry.hash == hash
	})
	return found, nil
}

func (i *Index) await(ctx context.Context) error {
	i.mu.RLock()
	upToDate := i.upToDate
	i.mu.RUnlock()
	if upToDate == nil {
		return nil
	}
	defer request.Pause(ctx)()
	select {
	case <-upToDate:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
