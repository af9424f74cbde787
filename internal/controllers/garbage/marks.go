package garbage

import (
	"context"
	"net/http"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const markTimeout = 5 * time.Second

// marks are empty keys in etcd, each of which asks for a sweep of one tenant's objects in backends.
// So the collector hears of a delete that went through another replica, and remembers it after a restart.
type marks struct{ objects.Source }

func (m marks) prefix() string { return string(m.Mirror.Root) + "tenantplane/sweeps/" }

func (m marks) keyOf(s scope.Scope) string { return m.prefix() + string(s.Type) + "/" + s.Name }

// scopeOf reports false for a key that is no mark.
func (m marks) scopeOf(key string) (scope.Scope, bool) {
	rest, isMark := strings.CutPrefix(key, m.prefix())
	scopeType, name, _ := strings.Cut(rest, "/")
	return scope.Scope{Type: scope.Type(scopeType), Name: name}, isMark
}

// revisionOf is zero if the tenant has no mark.
func (m marks) revisionOf(s scope.Scope) int64 {
	if record := m.Mirror.Get(m.keyOf(s)); record != nil {
		return record.Revision
	}
	return 0
}

func (m marks) set(ctx context.Context, s scope.Scope) error {
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	_, err := m.Etcd.Put(ctx, m.keyOf(s), "")
	return err
}

// clear leaves a mark that has been set again since revision.
func (m marks) clear(ctx context.Context, s scope.Scope, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, markTimeout)
	defer cancel()
	key := m.keyOf(s)
	_, err := m.Etcd.KV.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(clientv3.OpDelete(key)).Commit()
	return err
}

// Sweeps asks for a sweep after each delete that goes to a backend.
type Sweeps struct{ objects.Source }

// Serve is the step for a backend's requests.
func (sweeps Sweeps) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx, m := req.Context(), marks(sweeps)
	s := request.Scope(ctx)
	if request.From(ctx).Resource.IsShared {
		s = scope.ForPlatform()
	}
	// Even a delete that fails here may have reached the backend.
	defer func() {
		// While a sweep waits, an update may have removed the finalizer or the reference that it waits for.
		isUpdate := req.Method == http.MethodPut || req.Method == http.MethodPatch
		if req.Method == http.MethodDelete || isUpdate && m.revisionOf(s) != 0 {
			_ = request.Budget(ctx).Write(ctx, int64(len(m.keyOf(s))), true) // A deletion is never refused.
			if err := m.set(context.WithoutCancel(ctx), s); err != nil {
				klog.FromContext(ctx).V(2).Info("Garbage in backends will wait for the next delete", "tenant", s, "reason", err)
			}
		}
	}()
	return next(w, req)
}
