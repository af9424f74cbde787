package migration

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/tenantplane/tenantplane/internal/controllers/deletion"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	rewriters   = 4
	reportEvery = 500 * time.Millisecond
	// rounds gives every replica time to hear of a new storage version, and a passing failure time to pass.
	rounds     = 3
	roundPause = time.Second
	// maxBudgetWait ends the wait for a 429 that is no budget's, but a webhook's.
	maxBudgetWait = time.Minute
)

// migrationError ends a migration. Any other error is tried again.
type migrationError struct{ error }

func (e migrationError) Unwrap() error { return e.error }

// rewrite has each object of a resource written again, through the API and in its own tenant. So each takes
// that tenant's turn, and is converted and encrypted as any write is. An object that would not change is left alone.
type rewrite struct {
	Migrator
	resource schema.GroupResource
	// since is the revision at which the migration began.
	since  int64
	report func(done, total int64) error

	total int64
	done  atomic.Int64
}

func (r *rewrite) run(ctx context.Context) error {
	if r.resource == kinds.EventsV1 {
		r.resource = kinds.Events
	}
	if stored, _ := r.Resolver.Bare(scope.ForPlatform()).Stored(r.resource); !stored.Supports("list", "patch") && r.resource != keys.OwnKinds && len(r.definitions()) == 0 {
		return migrationError{fmt.Errorf("this server stores no resource named %s", r.resource)}
	}
	// failed is nil until the first round is over. Later rounds take only what has failed, or is still seen to be stale.
	var failed map[keys.Location]error
	for round := 0; ; round++ {
		due, err := r.findDue(ctx, failed)
		switch {
		case err != nil:
			return err
		case len(due) == 0:
			return cmp.Or(r.Afterwards(ctx, r.resource), r.retireOldVersions(ctx))
		case round == rounds:
			return migrationError{describeFailures(due, failed)}
		case round > 0:
			time.Sleep(roundPause)
		}
		failed, err = r.rewriteAll(ctx, due)
		if err != nil {
			return err
		}
	}
}

// covers is true of an object of the migration's resource, in any tenant. A migration may also name a whole collection.
func (r *rewrite) covers(at keys.Location) bool {
	return at.Resource == r.resource || at.CollectionResource() == r.resource
}

// definitions returns the CRDs, of the platform and of projects, whose objects the migration covers.
func (r *rewrite) definitions() (found []keys.Location) {
	root := r.Source.Mirror.Root
	for _, collection := range root.Holding(kinds.CRDs) {
		records, _ := r.Source.Mirror.List(mirror.Prefix(collection))
		for _, record := range records {
			at := root.Parse(record.Key)
			if at.Resource == kinds.CRDs && r.covers(root.Parse(root.DefinedIn(at.Scope(), schema.ParseGroupResource(at.Name)))) {
				found = append(found, at)
			}
		}
	}
	return found
}

func (r *rewrite) findDue(ctx context.Context, failed map[keys.Location]error) (due []keys.Location, _ error) {
	r.total = 0
	for _, collection := range r.Source.Mirror.Root.Holding(r.resource) {
		for stored, err := range r.Source.Survey(ctx, collection, r.covers) {
			if err != nil {
				return nil, err
			}
			r.total++
			// Only a custom resource has a storage version. The others' is the server's own business.
			now, _ := r.Resolver.In(ctx, stored.At.Scope()).Stored(stored.At.Resource)
			isStale := stored.KeyIsStale || stored.Version == "" || now.StorageVersion != "" && stored.Version != now.StorageVersion
			if isStale || stored.Revision <= r.since && (failed == nil || failed[stored.At] != nil) {
				due = append(due, stored.At)
			}
		}
	}
	r.done.Store(r.total - int64(len(due)))
	return due, nil
}

// rewriteAll returns what it could not rewrite. It fails if the migration has been deleted or changed.
func (r *rewrite) rewriteAll(ctx context.Context, due []keys.Location) (map[keys.Location]error, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var mu sync.Mutex
	failed, finished := map[keys.Location]error{}, make(chan struct{})
	go func() {
		defer close(finished)
		workqueue.ParallelizeUntil(ctx, rewriters, len(due), func(i int) {
			if err := r.rewriteOne(ctx, due[i]); err != nil {
				mu.Lock()
				defer mu.Unlock()
				failed[due[i]] = err
			} else {
				r.done.Add(1)
			}
		})
	}()
	for {
		if err := r.report(r.done.Load(), r.total); err != nil {
			stop(err)
		}
		select {
		case <-finished:
			return failed, context.Cause(ctx)
		case <-time.After(reportEvery):
		}
	}
}

// rewriteOne outwaits a tenant that is over a budget, which says nothing about the object.
func (r *rewrite) rewriteOne(ctx context.Context, at keys.Location) error {
	served, isServed := r.Resolver.In(ctx, at.Scope()).Stored(at.Resource)
	if !isServed && r.Source.Mirror.Get(r.Source.Mirror.Root.Key(at)) != nil {
		return fmt.Errorf("no version of %s is served, so none can be written", at.Resource)
	}
	for deadline := time.Now().Add(maxBudgetWait); ; {
		_, err := r.Metadata.Resource(at.Resource.WithVersion(served.Version)).Namespace(at.Namespace).
			Patch(scope.WithScope(ctx, at.Scope()), at.Name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		switch {
		case apierrors.IsNotFound(err) && r.Source.Mirror.Get(r.Source.Mirror.Root.Key(at)) == nil:
			return nil
		case !apierrors.IsTooManyRequests(err), time.Now().After(deadline):
			return err
		}
		time.Sleep(roundPause)
	}
}

func describeFailures(due []keys.Location, failed map[keys.Location]error) error {
	var named []string
	for _, at := range due[:min(len(due), deletion.MaxNamed)] {
		reason := cmp.Or(failed[at], errors.New("it was written, and is still stored in an old version or with an old key"))
		named = append(named, fmt.Sprintf("%s: %v", at, reason))
	}
	return fmt.Errorf("cannot rewrite %d objects: %s", len(due), strings.Join(named, "; "))
}

// retireOldVersions records, as upstream's migrator does, that a CRD's objects are all in one version. Admission checks that they are.
func (r *rewrite) retireOldVersions(ctx context.Context) error {
	for _, at := range r.definitions() {
		ctx := scope.WithScope(ctx, at.Scope())
		crd, err := r.CRDs.Get(ctx, at.Name, metav1.GetOptions{})
		if err == nil && len(crd.Status.StoredVersions) > 1 {
			only, _ := apihelpers.GetCRDStorageVersion(crd) // A valid CRD has one.
			crd.Status.StoredVersions = []string{only}
			_, err = r.CRDs.UpdateStatus(ctx, crd, metav1.UpdateOptions{})
		}
		// No tenant may keep a migration from ending, by changing its CRD meanwhile.
		isTenantsDoing := at.Scope().IsProject() && (apierrors.IsConflict(err) || apierrors.IsForbidden(err))
		if clients.IgnoreNotFound(err) != nil && !isTenantsDoing {
			return err
		}
	}
	return nil
}
