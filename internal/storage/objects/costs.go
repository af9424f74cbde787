package objects

import (
	"bytes"
	"cmp"
	"context"
	"errors"

	"go.etcd.io/etcd/client/v3/kubernetes"

	"github.com/tenantplane/tenantplane/internal/kube/jsonshape"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// What reads and writes charge to their tenant's budgets. The sizes are estimates, made before anything is decoded.

const (
	// Heap for each stored byte, where the bytes themselves do not show.
	heapPerBuiltInByte = 2
	HeapPerOpaqueByte  = 16
	// buffersPerByte is what a watch's encoder keeps for each stored byte of its largest event.
	buffersPerByte = 4
	// heapPerPlace is what a watch takes for each object or change that it has yet to send at its start.
	heapPerPlace = 48

	// maxPageHeap ends a page early, for a client that can ask for the next.
	maxPageHeap = 64 << 20
	// unaskedPageHeap ends a page of a list that is answered in pages which its client did not ask for.
	unaskedPageHeap = 8 << 20
)

// heapInAnswer is about the memory that a record's object takes in a request.
func (d *decoder) heapInAnswer(ctx context.Context, record *mirror.Record) int64 {
	heap := HeapPerOpaqueByte * record.Size
	if stored := record.Value(); bytes.HasPrefix(stored, []byte("{")) {
		heap = jsonshape.RoughHeap(stored)
	} else if kinds.IsBuiltInGroup(d.resource.Group) {
		heap = heapPerBuiltInByte * record.Size
	}
	if d.weigh != nil {
		return d.weigh(ctx, record, heap)
	}
	return heap
}

// makeRoomFor waits until the request may decode a record. It returns what it has charged.
func (d *decoder) makeRoomFor(ctx context.Context, record *mirror.Record) (int64, error) {
	request.Yield(ctx)
	heap := d.heapInAnswer(ctx, record)
	return heap, request.Hold(ctx, heap)
}

// makeRoomToChange is makeRoomFor, for a write that will read the object under a key.
func (s *Store) makeRoomToChange(ctx context.Context, key string) error {
	record := s.mirror.Get(key)
	if record == nil {
		return nil
	}
	if s.held {
		// Only its value tells what it takes once decoded. The write's own read reports a failure.
		valued, _ := s.mirror.WithValue(ctx, record, record.Revision)
		record = cmp.Or(valued, record)
	}
	_, err := s.makeRoomFor(ctx, record)
	return err
}

// makeRoomInWatch leaves out what the watch's buffers take anyway, which for most objects is everything.
func (d *decoder) makeRoomInWatch(ctx context.Context, record *mirror.Record) (release func(), _ error) {
	more := max(0, d.heapInAnswer(ctx, record)-buffersPerByte*record.Size)
	return func() { request.Budget(ctx).Release(more) }, request.Hold(ctx, more)
}

// Put is a value that is about to go to etcd.
type Put struct {
	Key  string
	Size int64
	// Replaces is the revision that the key must be at, or zero if the key must be new.
	Replaces int64
}

// PutCheck may delay or refuse a put.
type PutCheck func(context.Context, Put) error

type putCheckKey struct{}

// WithPutCheck is needed for any write. It calls check before each attempt, once the object is encoded and its exact size is known.
func WithPutCheck(ctx context.Context, check PutCheck) context.Context {
	return context.WithValue(ctx, putCheckKey{}, check)
}

// checkedPuts sits between upstream's etcd store and its client.
type checkedPuts struct {
	kubernetes.Interface
	source Source
}

func (c checkedPuts) OptimisticPut(
	ctx context.Context, key string, value []byte, expectedRevision int64, opts kubernetes.PutOptions,
) (kubernetes.PutResponse, error) {
	check, ok := ctx.Value(putCheckKey{}).(PutCheck)
	if !ok {
		return kubernetes.PutResponse{}, errors.New("refusing to store an object whose limits nothing checks")
	}
	if err := check(ctx, Put{Key: key, Size: int64(len(value)), Replaces: expectedRevision}); err != nil {
		return kubernetes.PutResponse{}, err
	}
	ctx, cancel := c.source.untilOutcome(ctx, key)
	defer cancel()
	return c.Interface.OptimisticPut(ctx, key, value, expectedRevision, opts)
}

func (c checkedPuts) OptimisticDelete(ctx context.Context, key string, expectedRevision int64, opts kubernetes.DeleteOptions) (kubernetes.DeleteResponse, error) {
	ctx, cancel := c.source.untilOutcome(ctx, key)
	defer cancel()
	return c.Interface.OptimisticDelete(ctx, key, expectedRevision, opts)
}
