package storage_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/apis/example"
	upstream "k8s.io/apiserver/pkg/storage"
	conformance "k8s.io/apiserver/pkg/storage/testing"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

var setups = map[string]setup{
	"in a project":               {resource: perProjectPods, tenant: scope.ForProject("a")},
	"in a project, not held":     {resource: perProjectPods, tenant: scope.ForProject("a"), unheld: true},
	"at the platform":            {resource: perProjectPods, tenant: scope.ForPlatform()},
	"of a kind with no projects": {resource: platformWidePods, tenant: scope.ForPlatform()},
}

type suite = func(*testing.T, setup)

func plain(run func(context.Context, *testing.T, upstream.Interface)) suite {
	return func(t *testing.T, s setup) { run(t.Context(), t, newFixture(t, s)) }
}

// suites has the cases that upstream runs against its watch cache, and most that it runs only against etcd.
// Left out are those for what only the cache itself asks of a store: progress notifications and the compacted revision.
var suites = map[string]suite{
	"CreateWithKeyExist":                               plain(conformance.RunTestCreateWithKeyExist),
	"CreateWithTTL":                                    plain(conformance.RunTestCreateWithTTL),
	"UnconditionalDelete":                              plain(conformance.RunTestUnconditionalDelete),
	"ConditionalDelete":                                plain(conformance.RunTestConditionalDelete),
	"DeleteWithSuggestion":                             plain(conformance.RunTestDeleteWithSuggestion),
	"DeleteWithSuggestionAndConflict":                  plain(conformance.RunTestDeleteWithSuggestionAndConflict),
	"DeleteWithConflict":                               plain(conformance.RunTestDeleteWithConflict),
	"DeleteWithSuggestionOfDeletedObject":              plain(conformance.RunTestDeleteWithSuggestionOfDeletedObject),
	"ValidateDeletionWithSuggestion":                   plain(conformance.RunTestValidateDeletionWithSuggestion),
	"ValidateDeletionWithOnlySuggestionValid":          plain(conformance.RunTestValidateDeletionWithOnlySuggestionValid),
	"PreconditionalDeleteWithSuggestion":               plain(conformance.RunTestPreconditionalDeleteWithSuggestion),
	"PreconditionalDeleteWithOnlySuggestionPass":       plain(conformance.RunTestPreconditionalDeleteWithOnlySuggestionPass),
	"GetListRecursivePrefix":                           plain(conformance.RunTestGetListRecursivePrefix),
	"ListPaging":                                       plain(conformance.RunTestListPaging),
	"NamespaceScopedList":                              plain(conformance.RunTestNamespaceScopedList),
	"GuaranteedUpdateWithConflict":                     plain(conformance.RunTestGuaranteedUpdateWithConflict),
	"GuaranteedUpdateWithSuggestionAndConflict":        plain(conformance.RunTestGuaranteedUpdateWithSuggestionAndConflict),
	"GuaranteedUpdateWithTTL":                          plain(conformance.RunTestGuaranteedUpdateWithTTL),
	"KeySchema":                                        plain(conformance.RunTestKeySchema),
	"Watch":                                            plain(conformance.RunTestWatch),
	"DeleteTriggerWatch":                               plain(conformance.RunTestDeleteTriggerWatch),
	"WatchFromNonZero":                                 plain(conformance.RunTestWatchFromNonZero),
	"DelayedWatchDelivery":                             plain(conformance.RunTestDelayedWatchDelivery),
	"WatchContextCancel":                               plain(conformance.RunTestWatchContextCancel),
	"WatcherTimeout":                                   plain(conformance.RunTestWatcherTimeout),
	"WatchDeleteEventObjectHaveLatestRV":               plain(conformance.RunTestWatchDeleteEventObjectHaveLatestRV),
	"WatchInitializationSignal":                        plain(conformance.RunTestWatchInitializationSignal),
	"ClusterScopedWatch":                               plain(conformance.RunTestClusterScopedWatch),
	"NamespaceScopedWatch":                             plain(conformance.RunTestNamespaceScopedWatch),
	"OptionalWatchBookmarksWithCorrectResourceVersion": plain(conformance.RunTestOptionalWatchBookmarksWithCorrectResourceVersion),
	"SendInitialEventsBackwardCompatibility":           plain(conformance.RunSendInitialEventsBackwardCompatibility),

	"Create": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestCreate(t.Context(), t, f, f.checkStored)
	},
	"List": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestList(context.Background(), t, f, f.compact, false, nil) // Its cases outlive this function.
	},
	"ConsistentList": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestConsistentList(t.Context(), t, f, f.increaseRevision, !s.unheld, true, false)
	},
	"GetListNonRecursive": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestGetListNonRecursive(t.Context(), t, f.increaseRevision, f)
	},
	"ListContinuation": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestListContinuation(t.Context(), t, f, nil)
	},
	"ListContinuationWithFilter": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestListContinuationWithFilter(t.Context(), t, f, nil)
	},
	"ListPaginationRareObject": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestListPaginationRareObject(t.Context(), t, f, nil)
	},
	"ListInconsistentContinuation": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestListInconsistentContinuation(t.Context(), t, f, f.compact)
	},
	"ListResourceVersionMatch": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestListResourceVersionMatch(t.Context(), t, f)
	},
	"GuaranteedUpdate": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestGuaranteedUpdate(t.Context(), t, f, f.checkStored)
	},
	"GuaranteedUpdateChecksStoredData": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestGuaranteedUpdateChecksStoredData(t.Context(), t, f)
	},
	"TransformationFailure": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestTransformationFailure(t.Context(), t, f)
	},
	"DeleteExpectedTransformOrDecodeError": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestDeleteExpectedTransformOrDecodeError(t.Context(), t, f, f.loseKey)
	},
	"DeleteWithConflictAndMissingExpectedError": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestDeleteWithConflictAndMissingExpectedTransformOrDecodeError(t.Context(), t, f, f.loseKey)
	},
	"DeleteWithSuggestionAndMissingExpectedError": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestDeleteWithSuggestionAndMissingExpectedTransformOrDecodeError(t.Context(), t, f)
	},
	"WatchError": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestWatchError(t.Context(), t, f)
	},
	"WatchErrorIsBlockingFurtherEvents": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunWatchErrorIsBlockingFurtherEvents(t.Context(), t, f)
	},
	"WatchWithUnsafeDelete": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestWatchWithUnsafeDelete(t.Context(), t, f, errors.New("bits flipped"))
	},
	"WatchDispatchBookmarkEvents": func(t *testing.T, s setup) {
		f := newFixture(t, s)
		conformance.RunTestWatchDispatchBookmarkEvents(t.Context(), t, f, true)
	},
	"Get": func(t *testing.T, s setup) {
		conformance.RunTestGet(t.Context(), t, neverExpiring{Interface: newFixture(t, s)})
	},
	"WatchFromZero": func(t *testing.T, s setup) {
		// It expects a compaction to take the history too.
		s.historyBytes = 1
		f := newFixture(t, s)
		conformance.RunTestWatchFromZero(t.Context(), t, f, f.compact)
	},
}

// neverExpiring is for a case that gives its object one second to live, and then reads it for longer on a busy machine.
type neverExpiring struct{ upstream.Interface }

func (s neverExpiring) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *upstream.Preconditions, tryUpdate upstream.UpdateFunc, cached runtime.Object,
) error {
	withoutTTL := func(existing runtime.Object, response upstream.ResponseMeta) (runtime.Object, *uint64, error) {
		updated, _, err := tryUpdate(existing, response)
		return updated, nil, err
	}
	return s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, withoutTTL, cached)
}

func TestUpstreamConformance(t *testing.T) {
	for name, run := range suites {
		for where, s := range setups {
			t.Run(name+" "+where, func(t *testing.T) {
				t.Parallel()
				run(t, s)
			})
		}
	}
}

// These set a feature gate, so they cannot run at once.
func TestUpstreamConformanceOfStreamingLists(t *testing.T) {
	for name, run := range map[string]suite{
		"WatchSemantics":                     plain(conformance.RunWatchSemantics),
		"WatchSemanticInitialEventsExtended": plain(conformance.RunWatchSemanticInitialEventsExtended),
		"WatchListMatchSingle":               plain(conformance.RunWatchListMatchSingle),
	} {
		for where, s := range setups {
			t.Run(name+" "+where, func(t *testing.T) { run(t, s) })
		}
	}
}

// Stats are for all tenants together, so this has no neighbours.
func TestUpstreamConformanceOfStats(t *testing.T) {
	f := newFixture(t, setup{resource: platformWidePods, tenant: scope.ForPlatform()})
	conformance.RunTestStats(t.Context(), t, f, podCodec, f.transformer, true)
}

func TestStorageRefusesACallerWithNoTenant(t *testing.T) {
	store := newFixture(t, setups["in a project"]).Interface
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

func TestAWriteOutsideARequestIsRefusedAndNotUnlimited(t *testing.T) {
	f := newFixture(t, setups["in a project"])
	pod := &example.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "test-ns", Name: "bar"}}
	err := f.Interface.Create(scope.WithScope(t.Context(), f.tenant), "/pods/test-ns/bar", pod, nil, 0)
	assert.ErrorIs(t, err, request.ErrNoState)
}

func TestTheStampIsShownOnlyAcrossProjectsAndNeverStored(t *testing.T) {
	f := newFixture(t, setups["in a project"])
	ctx, created := requestIn(t.Context(), f.tenant), &example.Pod{}
	pod := &example.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "test-ns", Name: "bar", Annotations: map[string]string{scope.ProjectAnnotation: "forged"}}}
	require.NoError(t, f.Interface.Create(ctx, "/pods/test-ns/bar", pod, created, 0))
	assert.Empty(t, created.Annotations)

	var everywhere example.PodList
	all := upstream.ListOptions{Recursive: true, Predicate: upstream.Everything}
	require.NoError(t, f.Interface.GetList(requestIn(t.Context(), scope.ForAllProjects()), "/pods", all, &everywhere))
	require.NotEmpty(t, everywhere.Items)
	assert.True(t, slices.ContainsFunc(everywhere.Items, func(pod example.Pod) bool { return pod.Annotations[scope.ProjectAnnotation] == f.tenant.Name }))

	var unchanged example.Pod
	require.NoError(t, f.Interface.GuaranteedUpdate(ctx, "/pods/test-ns/bar", &unchanged, false, nil,
		func(existing runtime.Object, _ upstream.ResponseMeta) (runtime.Object, *uint64, error) {
			return existing, nil, nil
		}, nil))
	assert.Equal(t, created.ResourceVersion, unchanged.ResourceVersion, "an update that changes nothing writes nothing")

	stored, err := f.etcd.Get(t.Context(), "/registry/", clientv3.WithPrefix())
	require.NoError(t, err)
	require.NotEmpty(t, stored.Kvs)
	for _, kv := range stored.Kvs {
		assert.NotContains(t, string(kv.Value), scope.ProjectAnnotation, "%s", kv.Key)
	}
}
