package etcdclient

import (
	"context"
	"errors"
	"fmt"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"golang.org/x/sync/errgroup"
)

// The target of a move must pass every revision that clients have seen. Otherwise an object could get a resourceVersion
// that it had before, and an update that was based on that one would overwrite a newer.

// maxCatchUp is as many revisions as etcd's API can use up in a few minutes. Only its offline tool can skip more.
const maxCatchUp, catchUpWriters = 1_000_000, 128

// Revision returns the store's latest.
func (s Store) Revision(ctx context.Context) (int64, error) {
	response, err := s.Client.Get(ctx, s.Root+movingKey)
	if err != nil {
		return 0, err
	}
	return response.Header.Revision, nil
}

func (s Store) revisionsBehind(ctx context.Context, other int64) (int64, error) {
	own, err := s.Revision(ctx)
	if err == nil && other-own > maxCatchUp {
		err = fmt.Errorf("etcd at %v is at revision %d, and must first pass %d, which clients have seen: save a snapshot of it, and restore that "+
			"with `etcdutl snapshot restore --bump-revision=%d --mark-compacted`", s.Client.Endpoints(), own, other, other+maxCatchUp)
	}
	return other - own, err
}

// UseUpRevisions writes one key, which is below the root, over and over.
func (s Store) UseUpRevisions(ctx context.Context, count int64, key, value string) error {
	writers, ctx := errgroup.WithContext(ctx)
	writers.SetLimit(catchUpWriters)
	for range count {
		writers.Go(func() error {
			_, err := s.Client.Put(ctx, s.Root+key, value)
			return err
		})
	}
	return writers.Wait()
}

func (s Store) compact(ctx context.Context) error {
	revision, err := s.Revision(ctx)
	if err == nil {
		_, err = s.Client.Compact(ctx, revision)
	}
	if errors.Is(err, rpctypes.ErrCompacted) {
		return nil
	}
	return err
}
