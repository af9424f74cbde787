package objects

import (
	"context"
	"time"

	"go.etcd.io/etcd/client/v3/kubernetes"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/kube/stack"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// settleTimeout bounds what a broken watch adds to each write.
const settleTimeout = time.Second

// settle holds a write's answer until the mirror shows it. Then the writer's next request finds it
// there: a new binding grants, a new namespace takes objects, and a limit counts what was stored.
func (s *Store) settle(ctx context.Context, written runtime.Object) {
	revision, _ := parseRevision(written.(metav1.Object).GetResourceVersion()) // Upstream has just set it.
	if !s.mirror.HasSynced() || s.mirror.Revision() >= revision {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, settleTimeout)
	defer cancel()
	_ = s.mirror.Await(ctx, revision) // The write has happened either way.
}

// suggestion returns the mirror's object, or nil. Upstream tries it first, and reads etcd only if it was stale.
func (s *Store) suggestion(ctx context.Context, key string) runtime.Object {
	object := s.newObject()
	if record := s.mirror.Get(key); record == nil || !record.IsHeld() || s.source.CheckTenantLasts(ctx) != nil || s.decodeInto(ctx, record, object) != nil {
		return nil
	}
	return object
}

// Create stores a new object.
func (s *Store) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	span, err := s.span(key, false)
	if err != nil {
		return err
	}
	if out == nil {
		out = s.newObject()
	}
	if err := s.Interface.Create(ctx, key, obj, out, ttl); err != nil {
		return err
	}
	at := s.mirror.Root.Parse(span.Key)
	s.finish(out.(metav1.Object), at)
	s.journal(ctx, Write{At: at, New: out}, out)
	s.settle(ctx, out)
	return nil
}

// GuaranteedUpdate changes an object, and tries again until nobody has changed it in between.
func (s *Store) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, suggested runtime.Object,
) error {
	defer request.Budget(ctx).Keep()()
	stack.Grow() // tryUpdate runs field management, admission and validation.
	span, err := s.span(key, false)
	if err != nil {
		return err
	}
	if err := s.makeRoomToChange(ctx, span.Key); err != nil {
		return err
	}
	if suggested == nil {
		suggested = s.suggestion(ctx, span.Key)
	}
	at := s.mirror.Root.Parse(span.Key)
	var write Write
	var oldRevision uint64
	onFinished := func(existing runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
		if err := ctx.Err(); err != nil {
			return nil, nil, err // It may have ended while it waited for a turn, and has none.
		}
		write, oldRevision = Write{At: at, New: out}, response.ResourceVersion
		if oldRevision != 0 {
			write.Old, write.WasDeleting = existing, existing.(metav1.Object).GetDeletionTimestamp() != nil
			s.finish(existing.(metav1.Object), at)
		}
		return tryUpdate(existing, response)
	}
	if err := s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, onFinished, suggested); err != nil {
		return err
	}
	s.finish(out.(metav1.Object), at)
	if revision, _ := s.Versioner().ObjectResourceVersion(out); revision != oldRevision { // Upstream has just set it.
		s.journal(ctx, write, out)
	}
	s.settle(ctx, out)
	return nil
}

// Delete removes an object, even one that cannot be read if the request's treatment allows.
func (s *Store) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, suggested runtime.Object, opts storage.DeleteOptions,
) error {
	span, err := s.span(key, false)
	if err != nil {
		return err
	}
	if opts.ExpectTransformOrDecodeError {
		// Upstream's own way to delete an unreadable object, which takes a special grant.
		return s.Interface.Delete(ctx, key, out, preconditions, validate, suggested, opts)
	}
	if err := s.makeRoomToChange(ctx, span.Key); err != nil {
		return err
	}
	if suggested == nil {
		suggested = s.suggestion(ctx, span.Key)
	}
	at := s.mirror.Root.Parse(span.Key)
	onFinished := func(ctx context.Context, existing runtime.Object) error {
		s.finish(existing.(metav1.Object), at)
		return validate(ctx, existing)
	}
	deleted := false
	if suggested == nil {
		deleted, err = s.deleteIfUnreadable(ctx, span.Key, out, preconditions, onFinished)
	}
	if !kinds.IsBuiltInGroup(s.resource.Group) {
		// Upstream would encode it in the storage version, which its converter may refuse.
		suggested = nil
	}
	if !deleted && err == nil {
		err = s.Interface.Delete(ctx, key, out, preconditions, onFinished, suggested, opts)
	}
	if err != nil {
		return err
	}
	s.finish(out.(metav1.Object), at)
	s.journal(ctx, Write{At: at, Old: out, WasDeleting: out.(metav1.Object).GetDeletionTimestamp() != nil}, out)
	s.settle(ctx, out)
	return nil
}

// deleteIfUnreadable shows the preconditions and admission a stand-in. It leaves any other object to upstream.
func (s *Store) deleteIfUnreadable(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions, validate storage.ValidateObjectFunc,
) (deleted bool, _ error) {
	treatment := s.treat(ctx, false)
	if !treatment.standsIn() {
		return false, nil
	}
	record, _, err := s.mirror.GetFromEtcd(ctx, key, 0)
	if record == nil {
		return false, err
	}
	problem := s.decodeInto(ctx, record, s.newObject())
	if problem == nil {
		return false, nil
	}
	standIn, err := s.standIn(ctx, record, treatment, problem)
	if err != nil {
		return false, err
	}
	if err := preconditions.Check(key, standIn); err != nil {
		return false, err
	}
	if err := validate(ctx, standIn); err != nil {
		return false, err
	}
	result, err := s.source.Etcd.Kubernetes.OptimisticDelete(ctx, key, record.Revision, kubernetes.DeleteOptions{})
	if err != nil {
		return false, err
	}
	if !result.Succeeded {
		return false, storage.NewResourceVersionConflictsError(key, record.Revision)
	}
	klog.FromContext(ctx).Info("Deleted an object that could not be read", "reason", problem)
	setRevision(standIn.(metav1.Object), result.Revision)
	overwrite(out, standIn)
	return true, nil
}
