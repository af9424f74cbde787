package storage_test

import (
	"cmp"
	"context"
	"path"
	goruntime "runtime"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/apitesting"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/apis/example"
	exampleinstall "k8s.io/apiserver/pkg/apis/example/install"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/registry/generic"
	upstream "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/etcd3/testserver"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	conformance "k8s.io/apiserver/pkg/storage/testing"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var (
	perProjectPods   = schema.GroupResource{Group: "example.com", Resource: "pods"}
	platformWidePods = schema.GroupResource{Resource: "pods"}

	podCodec = func() runtime.Codec {
		scheme := runtime.NewScheme()
		exampleinstall.Install(scheme)
		metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
		return apitesting.TestCodec(serializer.NewCodecFactory(scheme), examplev1.SchemeGroupVersion)
	}()
)

// setup is one way to store upstream's example Pods.
type setup struct {
	resource schema.GroupResource
	tenant   scope.Scope
	// unheld is as with --watch-cache=false.
	unheld       bool
	historyBytes int64
}

// fixture is one tenant's storage on a real etcd. If the kind is per-project, neighbours have some Pods already.
type fixture struct {
	asTenant
	etcd        *clientv3.Client
	transformer *switchable
}

func newFixture(t *testing.T, s setup) fixture {
	etcdConfig := testserver.NewTestConfig(t)
	etcdConfig.TickMs, etcdConfig.ElectionMs = 10, 50 // With no peer, the election only delays the start.
	client := testserver.RunEtcd(t, etcdConfig)
	copied := mirror.New(client.Client, mirror.Options{
		Root: "/registry/", HistoryBytes: cmp.Or(s.historyBytes, 1<<20), Holds: func(schema.GroupResource) bool { return !s.unheld },
	})
	go copied.Run(t.Context())
	require.NoError(t, copied.Await(t.Context(), 0))

	transformer := &switchable{}
	transformer.use(conformance.NewPrefixTransformer([]byte("test!"), false))
	config := storagebackend.NewDefaultConfig(path.Join("/registry", s.resource.Group), podCodec)
	config.Transformer = transformer
	config.LeaseManagerConfig.ReuseDurationSeconds = 1
	ledger := usage.NewLedger()
	tenancy := &storage.Tenancy{
		Source: objects.Source{Etcd: client, Mirror: copied}, Directory: tenantstest.Directory(t),
		Usage: ledger, Room: usage.NewRoom(ledger, etcdclient.Space{Quota: etcdclient.DefaultQuota}),
	}
	options, err := storage.Using(generic.RESTOptions{}, tenancy.Open).GetRESTOptions(s.resource, nil)
	require.NoError(t, err)
	store, destroy, err := options.Decorator(config.ForResource(s.resource), "/pods", nil,
		func() runtime.Object { return &example.Pod{} }, func() runtime.Object { return &example.PodList{} }, nil, nil, nil)
	require.NoError(t, err)
	t.Cleanup(destroy)

	for _, neighbour := range []scope.Scope{scope.ForProject("a"), scope.ForProject("a-1"), scope.ForPlatform()} {
		if neighbour != s.tenant && s.resource == perProjectPods {
			pod := &example.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "test-ns", Name: "foo"}}
			require.NoError(t, store.Create(requestIn(t.Context(), neighbour), "/pods/test-ns/foo", pod, nil, 0))
		}
	}
	return fixture{asTenant: asTenant{Interface: store, tenant: s.tenant}, etcd: client.Client, transformer: transformer}
}

// increaseRevision writes outside the mirror's root, as another user of the same etcd would.
func (f fixture) increaseRevision(ctx context.Context, t *testing.T) int64 {
	// etcd answers in order, so after this no earlier request for progress can report the write.
	barrier, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	<-f.etcd.Watch(barrier, "barrier", clientv3.WithCreatedNotify())

	response, err := f.etcd.Put(ctx, "elsewhere", "")
	require.NoError(t, err)
	return response.Header.Revision
}

// compact does as upstream's compactor, which also writes a key.
func (f fixture) compact(ctx context.Context, t *testing.T, resourceVersion string) {
	revision, err := strconv.ParseInt(resourceVersion, 10, 64)
	require.NoError(t, err)
	_, _, _, err = etcd3.Compact(ctx, f.etcd, 0, revision)
	require.NoError(t, err)
}

func (f fixture) checkStored(ctx context.Context, t *testing.T, key string) {
	require.NoError(t, f.Get(ctx, key, upstream.GetOptions{}, &example.Pod{}))
}

func (f fixture) UpdateTransformer(modify conformance.TransformerModifier) (revert func()) {
	before := f.transformer.current()
	f.transformer.use(modify(before))
	goruntime.GC() // Lets go of what was decoded through the old one.
	return func() { f.transformer.use(before) }
}

func (f fixture) UpdatePrefixTransformer(modify conformance.PrefixTransformerModifier) (revert func()) {
	return f.UpdateTransformer(func(value.Transformer) value.Transformer {
		return modify(conformance.NewPrefixTransformer([]byte("test!"), false))
	})
}

// loseKey makes every stored value unreadable, or readable again.
func (f fixture) loseKey(lost bool) {
	prefix := "test!"
	if lost {
		prefix = "other!"
	}
	f.transformer.use(conformance.NewPrefixTransformer([]byte(prefix), false))
}

// switchable is a transformer that a test can replace.
type switchable struct {
	inUse atomic.Pointer[value.Transformer]
}

func (s *switchable) use(transformer value.Transformer) { s.inUse.Store(&transformer) }

func (s *switchable) current() value.Transformer { return *s.inUse.Load() }

func (s *switchable) TransformFromStorage(ctx context.Context, data []byte, authenticated value.Context) ([]byte, bool, error) {
	return s.current().TransformFromStorage(ctx, data, authenticated)
}

func (s *switchable) TransformToStorage(ctx context.Context, data []byte, authenticated value.Context) ([]byte, error) {
	return s.current().TransformToStorage(ctx, data, authenticated)
}
