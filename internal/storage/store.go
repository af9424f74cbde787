package storage

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

// projectStore stores one per-project resource for every tenant. The embedded
// methods, such as Stats, take no key and speak for the whole server.
type projectStore struct {
	storage.Interface
	stored    *objects.Store // What Interface wraps.
	tenancy   *Tenancy
	resource  schema.GroupResource
	prefix    string
	newObject func() runtime.Object
	// isOwn is true if the keys are in keys.OwnFolder.
	isOwn bool
}

func (s *projectStore) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	key, _, err := s.locate(ctx, key, false)
	if err != nil {
		return err
	}
	return s.Interface.Get(ctx, key, opts, out)
}

func (s *projectStore) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	key, tenant, err := s.locate(ctx, key, false)
	if err != nil {
		return err
	}
	// Reads take the tenant from the key. Release 1 takes it from the stored stamp, and may share this etcd.
	objects.Stamp(obj.(metav1.Object), tenant)
	if err := s.checkHomeOf(ctx, obj); err != nil {
		return err
	}
	if err := s.Interface.Create(ctx, key, obj, out, ttl); err != nil {
		return err
	}
	return s.undoIfHomeLeft(ctx, key, obj)
}

func (s *projectStore) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	key, tenant, err := s.locate(ctx, key, false)
	if err != nil {
		return err
	}
	var creating bool
	update := func(existing runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
		creating = existing.(metav1.Object).GetResourceVersion() == ""
		updated, ttl, err := tryUpdate(existing, response)
		if err != nil {
			return nil, nil, err
		}
		objects.Stamp(updated.(metav1.Object), tenant)
		// Admission ran inside tryUpdate, and a webhook can take long enough for the project to go.
		if creating {
			return updated, ttl, s.checkHomeOf(ctx, updated)
		}
		return updated, ttl, s.tenancy.checkStillExists(ctx)
	}
	if err := s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, update, cached); err != nil || !creating {
		return err
	}
	return s.undoIfHomeLeft(ctx, key, out)
}

func (s *projectStore) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	key, _, err := s.locate(ctx, key, false)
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
	if custom, isCustom := list.(*unstructured.UnstructuredList); isCustom && isCRDCleanup(ctx) {
		return s.listForCRDCleanup(ctx, key, opts, custom)
	}
	if tenant := request.Scope(ctx); tenant.IsAllProjects() {
		view := s.inAllProjects(key, opts.Recursive)
		opts.Recursive = true
		return view.GetList(ctx, s.storedPrefix(), opts, list)
	}
	key, _, err := s.locate(ctx, key, opts.Recursive)
	if err != nil {
		return err
	}
	return s.Interface.GetList(ctx, key, opts, list)
}

func (s *projectStore) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	if tenant := request.Scope(ctx); tenant.IsAllProjects() {
		view := s.inAllProjects(key, opts.Recursive)
		opts.Recursive = true
		return view.Watch(ctx, s.storedPrefix(), opts)
	}
	key, _, err := s.locate(ctx, key, opts.Recursive)
	if err != nil {
		return nil, err
	}
	return s.Interface.Watch(ctx, key, opts)
}
