package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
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

var errNotStored = errors.New("this server stores no resource")

// rewrite has each object of a resource written again, through the API and in its own tenant. So each takes
// that tenant's turn, and is converted and encrypted as any write is. An object that would not change is left alone.
type rewrite struct {
	*Controllers
	resource schema.GroupResource
	// since is the revision at which the migration began.
	since  int64
	report func(done, total int64) error

	total int64
	done  atomic.Int64
	// storageVersion is set for a custom resource. The others' is the server's own business.
	storageVersion string
}

func (r *rewrite) run(ctx context.Context) error {
	// failed is nil until the first round is over. Later rounds take only what has failed, or is still seen to be stale.
	var failed map[keys.Location]error
	for round := 0; ; round++ {
		served, err := r.servedAs(ctx)
		if err != nil && (!errors.Is(err, errNotStored) || !r.isDefinedByProjects(ctx)) {
			return err
		}
		due, err := r.findDue(ctx, failed)
		switch {
		case err != nil:
			return err
		case len(due) == 0:
			return cmp.Or(r.retireOldVersions(ctx), r.retireProjectsOldVersions(ctx))
		case round == rounds:
			return migrationError{describeFailures(due, failed)}
		case round > 0:
			time.Sleep(roundPause)
		}
		failed, err = r.rewriteAll(ctx, served, due)
		if err != nil {
			return err
		}
	}
}

// servedAs also notes the storage version. It reads the CRD from storage, as the operator may have just changed it.
func (r *rewrite) servedAs(ctx context.Context) (schema.GroupVersionResource, error) {
	if r.resource == kinds.EventsV1 {
		r.resource = kinds.Events
	}
	if !kinds.IsBuiltInGroup(r.resource.Group) && r.resource != kinds.Plans {
		return r.customServedAs(ctx)
	}
	for _, served := range r.Catalog.Current().Preferred() {
		if served.GroupResource() == r.resource && served.Supports("list", "patch") {
			return served.GroupVersionResource, nil
		}
	}
	return schema.GroupVersionResource{}, r.notStoredHere()
}

func (r *rewrite) customServedAs(ctx context.Context) (served schema.GroupVersionResource, _ error) {
	crd, err := r.CRDClient.Get(atPlatform(ctx), r.resource.String(), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return served, r.notStoredHere()
	}
	if err != nil {
		return served, err
	}
	for _, version := range crd.Spec.Versions {
		if version.Storage {
			r.storageVersion = version.Name
		}
		if version.Served && (version.Storage || served.Empty()) {
			served = r.resource.WithVersion(version.Name)
		}
	}
	if served.Empty() {
		return served, migrationError{fmt.Errorf("no version of %s is served, so none can be written", r.resource)}
	}
	return served, nil
}

func (r *rewrite) notStoredHere() error {
	return migrationError{fmt.Errorf("%w named %s", errNotStored, r.resource)}
}

func (r *rewrite) findDue(ctx context.Context, failed map[keys.Location]error) (due []keys.Location, _ error) {
	r.total = 0
	for stored, err := range r.survey(ctx) {
		if err != nil {
			return nil, err
		}
		r.total++
		wanted := r.storageVersion
		if stored.At.IsOwn {
			wanted = r.ownStorageVersion(ctx, stored.At)
		}
		isStale := stored.KeyIsStale || stored.Version == "" || wanted != "" && stored.Version != wanted
		if isStale || stored.Revision <= r.since && (failed == nil || failed[stored.At] != nil) {
			due = append(due, stored.At)
		}
	}
	r.done.Store(r.total - int64(len(due)))
	return due, nil
}

// rewriteAll returns what it could not rewrite. It fails if the migration has been deleted or changed.
func (r *rewrite) rewriteAll(ctx context.Context, served schema.GroupVersionResource, due []keys.Location) (map[keys.Location]error, error) {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	var mu sync.Mutex
	failed, finished := map[keys.Location]error{}, make(chan struct{})
	go func() {
		defer close(finished)
		workqueue.ParallelizeUntil(ctx, rewriters, len(due), func(i int) {
			if err := r.rewriteOne(ctx, served, due[i]); err != nil {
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
func (r *rewrite) rewriteOne(ctx context.Context, served schema.GroupVersionResource, at keys.Location) error {
	if at.IsOwn {
		// Every kind of definition is served as v1.
		served = at.Resource.WithVersion(cmp.Or(r.ownStorageVersion(ctx, at), "v1"))
	}
	for deadline := time.Now().Add(maxBudgetWait); ; {
		_, err := r.Metadata.Resource(served).Namespace(at.Namespace).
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
	for _, at := range due[:min(len(due), maxNamed)] {
		reason := cmp.Or(failed[at], errors.New("it was written, and is still stored in an old version or with an old key"))
		named = append(named, fmt.Sprintf("%s: %v", at, reason))
	}
	return fmt.Errorf("cannot rewrite %d objects: %s", len(due), strings.Join(named, "; "))
}

// retireOldVersions records, as upstream's migrator does, that a CRD's objects are all in one version.
func (r *rewrite) retireOldVersions(ctx context.Context) error {
	if r.storageVersion == "" {
		return nil
	}
	ctx = atPlatform(ctx)
	crd, err := r.CRDClient.Get(ctx, r.resource.String(), metav1.GetOptions{})
	if err != nil || slices.Equal(crd.Status.StoredVersions, []string{r.storageVersion}) {
		return err
	}
	crd.Status.StoredVersions = []string{r.storageVersion}
	_, err = r.CRDClient.UpdateStatus(ctx, crd, metav1.UpdateOptions{})
	return err
}
