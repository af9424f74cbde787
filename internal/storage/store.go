package storage

import (
	"context"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
)

// catchUpTimeout is how long upstream's own way to a consistent list may take.
const catchUpTimeout = 100 * time.Millisecond

// projectStore stores one per-project resource for every tenant. The embedded
// methods, such as Stats, take no key and speak for the whole server.
type projectStore struct {
	storage.Interface
	tenancy            *Tenancy
	resource           schema.GroupResource
	prefix             string
	cached             bool
	codec              runtime.Codec
	newObject, newList func() runtime.Object
}

func (s *projectStore) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	key, _, err := s.locate(ctx, key)
	if err != nil {
		return err
	}
	return s.Interface.Get(ctx, key, opts, out)
}

func (s *projectStore) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	key, tenant, err := s.locate(ctx, key)
	if err != nil {
		return err
	}
	Stamp(obj.(metav1.Object), tenant)
	if err := s.admitCreate(ctx, tenant, obj); err != nil {
		return err
	}
	if err := s.Interface.Create(ctx, key, obj, out, ttl); err != nil {
		return err
	}
	return s.undoIfTenantLeft(ctx, key, obj)
}

func (s *projectStore) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	key, tenant, err := s.locate(ctx, key)
	if err != nil {
		return err
	}
	var creating bool
	update := func(existing runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
		creating = existing.(metav1.Object).GetResourceVersion() == ""
		admit := func(obj runtime.Object) error { return s.admitCreate(ctx, tenant, obj) }
		if !creating {
			// tryUpdate may change existing in place, so it is measured first.
			admit = s.growthCheck(ctx, tenant, existing)
		}
		updated, ttl, err := tryUpdate(existing, response)
		if err != nil {
			return nil, nil, err
		}
		Stamp(updated.(metav1.Object), tenant)
		// Admission ran inside tryUpdate, and a webhook can take long enough for the project to go.
		if err := s.tenancy.checkStillExists(ctx); err != nil {
			return nil, nil, err
		}
		return updated, ttl, admit(updated)
	}
	if err := s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, update, cached); err != nil || !creating {
		return err
	}
	return s.undoIfTenantLeft(ctx, key, out)
}

func (s *projectStore) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	key, _, err := s.locate(ctx, key)
	if err != nil {
		return err
	}
	validateThenCheck := func(ctx context.Context, obj runtime.Object) error {
		if err := validate(ctx, obj); err != nil {
			return err
		}
		return s.tenancy.checkStillExists(ctx)
	}
	return s.Interface.Delete(ctx, key, out, preconditions, validateThenCheck, cached, opts)
}

func (s *projectStore) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	if isCRDCleanupOfAllTenants(ctx) {
		return s.listForCRDCleanup(ctx, opts, list)
	}
	key, opts, err := s.locateRange(ctx, key, opts)
	if err != nil {
		return err
	}
	return s.list(ctx, key, opts, list)
}

// list spares a consistent list the wait that other tenants' writes would cause.
//
// Upstream waits for the watch cache to reach etcd's revision. Any write to another
// resource moves that revision, and the cache hears of it only every 100 ms. The usage
// tracker hears of every write at once, so it can name the last revision that matters.
func (s *projectStore) list(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	if opts.ResourceVersion != "" || opts.Predicate.Continue != "" || !s.cached {
		return s.Interface.GetList(ctx, key, opts, list)
	}
	catchUp, cancel := context.WithTimeout(ctx, catchUpTimeout)
	defer cancel()
	now, err := s.tenancy.Usage.CatchUp(catchUp)
	if err != nil {
		return s.Interface.GetList(ctx, key, opts, list)
	}
	fresh := opts
	fresh.ResourceVersion = strconv.FormatInt(s.tenancy.Usage.LastChange(s.resource), 10)
	fresh.ResourceVersionMatch = metav1.ResourceVersionMatchNotOlderThan
	result := list.(metav1.ListInterface)
	// A continue token would name the cache's revision, which etcd may have compacted.
	if err := s.Interface.GetList(ctx, key, fresh, list); err != nil || result.GetContinue() != "" {
		if err := meta.SetList(list, nil); err != nil {
			return err
		}
		return s.Interface.GetList(ctx, key, opts, list)
	}
	listed, err := s.Versioner().ParseResourceVersion(result.GetResourceVersion())
	if err != nil {
		return err
	}
	// Nothing changed between the cache's revision and now, so the list is also the state at now.
	result.SetResourceVersion(strconv.FormatUint(max(listed, uint64(now)), 10))
	return nil
}
