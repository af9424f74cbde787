package storage_test

import (
	"context"
	"path"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/api/apitesting"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apiserver/pkg/apis/example"
	exampleinstall "k8s.io/apiserver/pkg/apis/example/install"
	examplev1 "k8s.io/apiserver/pkg/apis/example/v1"
	"k8s.io/apiserver/pkg/registry/generic"
	upstream "k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	conformance "k8s.io/apiserver/pkg/storage/testing"

	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func podAttrs(obj runtime.Object) (labels.Set, fields.Set, error) {
	pod := obj.(*example.Pod)
	return pod.Labels, fields.Set{
		"metadata.name": pod.Name, "metadata.namespace": pod.Namespace,
		"spec.nodeName": pod.Spec.NodeName, "spec.restartPolicy": string(pod.Spec.RestartPolicy), "status.phase": string(pod.Status.Phase),
	}, nil
}

// newStore returns tenant storage for upstream's example Pods, on a real etcd, where a neighbour has some already.
func newStore(t *testing.T, cached bool) upstream.Interface {
	client := startEtcd(t)
	tracker := usage.NewTracker(client, "/registry")
	go tracker.Run(t.Context())

	scheme := runtime.NewScheme()
	exampleinstall.Install(scheme)
	metav1.AddToGroupVersion(scheme, metav1.SchemeGroupVersion)
	resource := schema.GroupResource{Group: "example.com", Resource: "pods"}
	config := storagebackend.NewDefaultConfig("/registry/example.com", apitesting.TestCodec(serializer.NewCodecFactory(scheme), examplev1.SchemeGroupVersion))
	config.Transport.ServerList = client.Endpoints()

	tenancy := &storage.Tenancy{Usage: tracker, Cached: func(schema.GroupResource) bool { return cached }}
	options, err := tenancy.Wrap(generic.RESTOptions{}).GetRESTOptions(resource, nil)
	require.NoError(t, err)
	store, destroy, err := options.Decorator(config.ForResource(resource), "/pods",
		func(obj runtime.Object) (string, error) {
			return path.Join("/pods", obj.(*example.Pod).Namespace, obj.(*example.Pod).Name), nil
		},
		func() runtime.Object { return &example.Pod{} }, func() runtime.Object { return &example.PodList{} }, podAttrs, nil, nil)
	require.NoError(t, err)
	t.Cleanup(destroy)
	require.Eventually(t, func() bool { return tracker.HasSynced() && store.ReadinessCheck() == nil }, time.Minute, 5*time.Millisecond)

	for _, neighbour := range []scope.Scope{scope.ForProject("a-1"), scope.ForPlatform()} {
		pod := &example.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "test-ns", Name: "foo"}}
		require.NoError(t, store.Create(scope.WithScope(t.Context(), neighbour), "/pods/test-ns/foo", pod, nil, 0))
	}
	return store
}

func TestUpstreamConformance(t *testing.T) {
	type suite = func(context.Context, *testing.T, upstream.Interface)
	increaseRevision := func(store upstream.Interface) conformance.IncreaseRVFunc {
		return func(ctx context.Context, t *testing.T) int64 {
			name := string(uuid.NewUUID())
			pod := &example.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "other", Name: name}}
			require.NoError(t, store.(asProject).Interface.Create(scope.WithScope(ctx, scope.ForProject("b")), "/pods/other/"+name, pod, pod, 0))
			revision, err := store.Versioner().ObjectResourceVersion(pod)
			require.NoError(t, err)
			return int64(revision)
		}
	}
	for name, run := range map[string]suite{
		"Create": func(ctx context.Context, t *testing.T, s upstream.Interface) {
			conformance.RunTestCreate(ctx, t, s, func(ctx context.Context, t *testing.T, key string) {
				require.NoError(t, s.Get(ctx, key, upstream.GetOptions{}, &example.Pod{}))
			})
		},
		"GetListNonRecursive": func(ctx context.Context, t *testing.T, s upstream.Interface) {
			conformance.RunTestGetListNonRecursive(ctx, t, increaseRevision(s), s)
		},
		"ListContinuation": func(ctx context.Context, t *testing.T, s upstream.Interface) {
			conformance.RunTestListContinuation(ctx, t, s, nil)
		},
		"ListContinuationWithFilter": func(ctx context.Context, t *testing.T, s upstream.Interface) {
			conformance.RunTestListContinuationWithFilter(ctx, t, s, nil)
		},
		"WatchFromZero": func(ctx context.Context, t *testing.T, s upstream.Interface) {
			conformance.RunTestWatchFromZero(ctx, t, s, nil)
		},

		"CreateWithKeyExist":                        conformance.RunTestCreateWithKeyExist,
		"CreateWithTTL":                             conformance.RunTestCreateWithTTL,
		"Get":                                       conformance.RunTestGet,
		"UnconditionalDelete":                       conformance.RunTestUnconditionalDelete,
		"ConditionalDelete":                         conformance.RunTestConditionalDelete,
		"DeleteWithSuggestion":                      conformance.RunTestDeleteWithSuggestion,
		"DeleteWithSuggestionAndConflict":           conformance.RunTestDeleteWithSuggestionAndConflict,
		"DeleteWithConflict":                        conformance.RunTestDeleteWithConflict,
		"DeleteWithSuggestionOfDeletedObject":       conformance.RunTestDeleteWithSuggestionOfDeletedObject,
		"PreconditionalDeleteWithSuggestion":        conformance.RunTestPreconditionalDeleteWithSuggestion,
		"GetListRecursivePrefix":                    conformance.RunTestGetListRecursivePrefix,
		"ListPaging":                                conformance.RunTestListPaging,
		"NamespaceScopedList":                       conformance.RunTestNamespaceScopedList,
		"GuaranteedUpdateWithConflict":              conformance.RunTestGuaranteedUpdateWithConflict,
		"GuaranteedUpdateWithSuggestionAndConflict": conformance.RunTestGuaranteedUpdateWithSuggestionAndConflict,
		"GuaranteedUpdateWithTTL":                   conformance.RunTestGuaranteedUpdateWithTTL,
		"Watch":                                     conformance.RunTestWatch,
		"DeleteTriggerWatch":                        conformance.RunTestDeleteTriggerWatch,
		"WatchFromNonZero":                          conformance.RunTestWatchFromNonZero,
		"DelayedWatchDelivery":                      conformance.RunTestDelayedWatchDelivery,
		"WatchDeleteEventObjectHaveLatestRV":        conformance.RunTestWatchDeleteEventObjectHaveLatestRV,
		"WatchInitializationSignal":                 conformance.RunTestWatchInitializationSignal,
		"ClusterScopedWatch":                        conformance.RunTestClusterScopedWatch,
		"NamespaceScopedWatch":                      conformance.RunTestNamespaceScopedWatch,
		"SendInitialEventsBackwardCompatibility":    conformance.RunSendInitialEventsBackwardCompatibility,
		"WatchSemantics":                            conformance.RunWatchSemantics,
		"WatchSemanticInitialEventsExtended":        conformance.RunWatchSemanticInitialEventsExtended,
		"WatchListMatchSingle":                      conformance.RunWatchListMatchSingle,
	} {
		for mode, cached := range map[string]bool{"cached": true, "uncached": false} {
			t.Run(name+"/"+mode, func(t *testing.T) {
				run(t.Context(), t, asProject{Interface: newStore(t, cached), project: scope.ForProject("a")})
			})
		}
	}
}

func TestStorageRefusesACallerWithNoTenant(t *testing.T) {
	store := newStore(t, true)
	for name, ctx := range map[string]context.Context{
		"no scope":         t.Context(),
		"a malformed name": scope.WithScope(t.Context(), scope.ForProject("../_platform")),
		"all projects":     scope.WithScope(t.Context(), scope.ForAllProjects()),
	} {
		err := store.Get(ctx, "/pods/test-ns/foo", upstream.GetOptions{}, &example.Pod{})
		require.Error(t, err, name)
		assert.False(t, upstream.IsNotFound(err), name)
		require.Error(t, store.Create(ctx, "/pods/test-ns/bar", &example.Pod{}, nil, 0), name)
	}
}
