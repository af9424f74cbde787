package objects

import (
	"context"
	"math"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// freshTimeout is how long a read waits for the mirror, as it would for upstream's watch cache.
const freshTimeout = 3 * time.Second

// Get reads from the mirror if the caller names a resourceVersion. Otherwise it reads
// from etcd, where one key costs no more than asking for the revision would.
func (s *Store) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	span, err := s.span(key, false)
	if err != nil {
		return err
	}
	record, err := s.find(ctx, span.Key, opts.ResourceVersion)
	switch {
	case err != nil:
		return err
	case record == nil && opts.IgnoreNotFound:
		return runtime.SetZeroValue(out)
	case record == nil:
		return storage.NewKeyNotFoundError(span.Key, 0)
	}
	if _, err := s.makeRoomFor(ctx, record); err != nil {
		return err
	}
	problem := s.decodeInto(ctx, record, out)
	if problem == nil {
		// A request that ended while it waited has no turn, and a dry run would go on to compute without one.
		return ctx.Err()
	}
	standIn, err := s.standIn(ctx, record, s.treat(ctx, false), problem)
	if err != nil {
		return err
	}
	if s.resource == kinds.Namespaces || s.resource == kinds.CRDs && s.locate(record).Scope().IsProject() {
		// Upstream would first mark it as terminating, and that write needs the whole object.
		standIn.(metav1.Object).SetDeletionTimestamp(new(metav1.Now()))
	}
	overwrite(out, standIn)
	return nil
}

func (s *Store) find(ctx context.Context, key, resourceVersion string) (*mirror.Record, error) {
	atLeast, err := parseRevision(resourceVersion)
	if err != nil {
		return nil, err
	}
	if resourceVersion != "" && s.held && s.mirror.HasSynced() {
		if err := s.awaitRevision(ctx, atLeast); err != nil {
			return nil, err
		}
		if record := s.mirror.Get(key); record == nil || record.IsHeld() {
			return record, s.source.CheckTenantLasts(ctx)
		}
	}
	record, revision, err := s.mirror.GetFromEtcd(ctx, key, 0)
	if err == nil && revision < atLeast {
		return nil, tooLarge(atLeast, revision)
	}
	return record, err
}

func parseRevision(resourceVersion string) (int64, error) {
	revision, err := storage.APIObjectVersioner{}.ParseResourceVersion(resourceVersion)
	return int64(min(revision, math.MaxInt64)), err
}

func tooLarge(wanted, current int64) error {
	return storage.NewTooLargeResourceVersionError(uint64(wanted), uint64(current), 1)
}

func (s *Store) awaitRevision(ctx context.Context, revision int64) error {
	if s.mirror.Revision() >= revision {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, freshTimeout)
	defer cancel()
	if s.mirror.Await(ctx, revision) != nil {
		return tooLarge(revision, s.mirror.Revision())
	}
	return nil
}

// catchUp reports whether the mirror shows every write so far. If it lags, the caller asks etcd.
func (s *Store) catchUp(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, freshTimeout)
	defer cancel()
	_, err := s.mirror.CatchUp(ctx)
	return err == nil
}
