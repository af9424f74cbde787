package mirror

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// large dwarfs the bookkeeping, so that a budget can be counted in values.
var large = strings.Repeat("x", 100_000)

// smallMirror has not yet run. It never drops a Namespace.
func smallMirror(t *testing.T, bytes int64) (*Mirror, *clientv3.Client) {
	m, client := newMirror(t)
	m.Bytes = bytes
	m.MayDrop = func(at keys.Location) bool { return at.Scope().IsProject() && at.Resource != kinds.Namespaces }
	return m, client
}

func run(t *testing.T, m *Mirror) {
	go m.Run(t.Context())
	require.NoError(t, m.Await(t.Context(), 0))
	catchUp(t, m)
}

func catchUp(t *testing.T, m *Mirror) {
	_, err := m.CatchUp(t.Context())
	require.NoError(t, err)
}

func heldKeys(m *Mirror) (held []string) {
	records, _ := m.List(Prefix("/registry/"))
	for _, record := range slices.DeleteFunc(records, func(r *Record) bool { return !hasValue(r) }) {
		held = append(held, strings.TrimPrefix(record.Key, "/registry/"))
	}
	return held
}

func valuesOf(t *testing.T, snapshot Snapshot) map[string]string {
	values := map[string]string{}
	for record, err := range snapshot.Records {
		require.NoError(t, err)
		values[strings.TrimPrefix(record.Key, "/registry/")] = string(record.Value())
	}
	return values
}

func listAs(t *testing.T, m *Mirror, in scope.Scope, prefix string) map[string]string {
	records, revision := m.List(Prefix("/registry/" + prefix))
	return valuesOf(t, m.SnapshotOf(scope.WithScope(t.Context(), in), records, revision))
}

func TestTheProjectThatWasUsedLongestAgoLosesItsValues(t *testing.T) {
	m, client := smallMirror(t, 450_000)
	run(t, m)
	write := func(project, name string) {
		put(t, client, "secrets/"+project+"/"+name, large)
		catchUp(t, m)
	}
	put(t, client, "namespaces/a/default", large)
	for _, project := range []string{"a", "b", "c", "a", "d"} {
		m.Use(project)
		write(project, "x")
	}
	inUse := []string{"namespaces/a/default", "secrets/a/x", "secrets/c/x", "secrets/d/x"}
	assert.Equal(t, inUse, heldKeys(m))

	write("e", "x")
	assert.Equal(t, inUse, heldKeys(m), "a project that is only written elsewhere")
	assert.Len(t, listAs(t, m, scope.ForAllProjects(), "secrets/"), 5)
	assert.Equal(t, inUse, heldKeys(m), "a list over all projects")

	m.Use("b")
	assert.Equal(t, map[string]string{"secrets/b/x": large}, listAs(t, m, scope.ForProject("b"), "secrets/b/"))
	assert.Equal(t, []string{"namespaces/a/default", "secrets/a/x", "secrets/b/x", "secrets/d/x"}, heldKeys(m), "a project's own list")

	for i := range 10 {
		write("b", fmt.Sprint(i))
	}
	assert.Subset(t, heldKeys(m), []string{"secrets/a/x", "secrets/d/x"}, "a project with half of the memory makes room by itself")
}

func TestADroppedValueIsInNoHistoryAndOutlastsACompaction(t *testing.T) {
	m, client := smallMirror(t, 1)
	run(t, m)
	first := put(t, client, "secrets/a/x", "first")
	put(t, client, "secrets/a/stays", "stays")
	last := put(t, client, "secrets/a/x", "second")
	catchUp(t, m)
	records, revision := m.List(Prefix("/registry/secrets/a/"))
	_, err := client.Compact(t.Context(), put(t, client, "secrets/b/x", ""))
	require.NoError(t, err)
	catchUp(t, m)
	assert.Equal(t, map[string]string{"secrets/a/stays": "stays", "secrets/a/x": "second"}, valuesOf(t, m.SnapshotOf(t.Context(), records, revision)))

	watcher, err := m.Watch(first-1, Audience{}, Span{Key: "/registry/secrets/a/x"})
	require.NoError(t, err)
	changes := watcher.Replay()
	require.Len(t, changes, 2)
	assert.False(t, hasValue(changes[0].New) || hasValue(changes[1].New), "the history must not keep what the mirror has dropped")
	assert.Equal(t, "first", string(changes[1].Old.Value()), "what a change has replaced is known, even if it had been dropped")

	put(t, client, "secrets/a/x", "third")
	catchUp(t, m)
	_, err = m.WithValue(t.Context(), changes[1].New, last)
	assert.ErrorIs(t, err, ErrExpired, "a value that has gone is never taken for a later one")
}

func TestAStartReadsNoIdleValuesAndCountsThemLater(t *testing.T) {
	m, client := smallMirror(t, 0)
	sizes := map[string]int64{}
	m.OnMeasured = func(at keys.Location, size int64) { sizes[at.Segment] += size }
	m.Subscribe(func(at keys.Location, change Change) { sizes[at.Segment] += change.New.Size })
	for _, key := range []string{"configmaps/a/x", "configmaps/b/x", "events/a/x", "namespaces/b/default", "secrets/_platform/x", "secrets/a/x"} {
		put(t, client, key, "123")
	}
	require.NoError(t, m.load(t.Context()))
	assert.Equal(t, map[string]int64{"a": 0, "b": 3, "_platform": 3}, sizes)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	go func() { _ = m.follow(ctx, maxPatience) }()
	m.Paused(func(int64) { m.Bytes = 1 << 20 }) // Measuring keeps no value, even with room for it.
	require.NoError(t, m.Measure(ctx, "a"))
	assert.Equal(t, map[string]int64{"a": 9, "b": 3, "_platform": 3}, sizes)
	assert.False(t, m.IsMeasured())

	m.MeasureAll(ctx)
	assert.Equal(t, map[string]int64{"a": 9, "b": 6, "_platform": 3}, sizes)
	assert.True(t, m.IsMeasured())
	assert.Equal(t, []string{"namespaces/b/default", "secrets/_platform/x"}, heldKeys(m))
}

func TestASmallMirrorAgreesWithAModel(t *testing.T) {
	const limit = 4000
	m, client := smallMirror(t, limit)
	random, model := rand.New(rand.NewPCG(1, 2)), map[string]string{}
	change := func(project string) {
		key := fmt.Sprintf("secrets/%s/%d", project, random.IntN(8))
		if random.IntN(4) > 0 {
			model[key] = strings.Repeat(fmt.Sprint(random.IntN(10)), random.IntN(400))
			put(t, client, key, model[key])
			return
		}
		delete(model, key)
		_, err := client.Delete(t.Context(), "/registry/"+key)
		require.NoError(t, err)
	}
	for i := range 50 {
		change(fmt.Sprint("p", i%6))
	}
	run(t, m)
	for range 300 {
		project := fmt.Sprint("p", random.IntN(6))
		m.Use(project)
		records, revision := m.List(Prefix("/registry/secrets/" + project + "/"))
		want := maps.Clone(model)
		maps.DeleteFunc(want, func(key, _ string) bool { return !strings.Contains(key, project) })
		change(fmt.Sprint("p", random.IntN(6)))
		catchUp(t, m)
		require.Equal(t, want, valuesOf(t, m.SnapshotOf(scope.WithScope(t.Context(), scope.ForProject(project)), records, revision)))

		var held int64
		m.Paused(func(int64) {
			for _, record := range m.listLocked(Prefix("/registry/")) {
				held += int64(len(record.value))
			}
			require.Equal(t, held, m.heldBytes)
		})
		require.LessOrEqual(t, held, int64(limit))
	}
	go m.MeasureAll(t.Context())
	require.NoError(t, m.AwaitMeasured(t.Context()))
	assert.EqualValues(t, len(strings.Join(slices.Collect(maps.Values(model)), "")), m.StatsOf("/registry/secrets/").Bytes)
}

func TestWhatCannotBeDroppedTakesAllButAnEighthOfTheBudget(t *testing.T) {
	for namespaces, wantHeld := range map[int]int{0: 16, 10: 6, 30: 2} {
		m, client := smallMirror(t, 1_680_000)
		run(t, m)
		put := func(key string) {
			_, err := client.Put(t.Context(), "/registry/"+key, large)
			require.NoError(t, err)
		}
		for i := range 20 {
			put(fmt.Sprintf("configmaps/p%d/default/x", i))
		}
		for i := range namespaces {
			put(fmt.Sprintf("namespaces/a/n%d", i))
		}
		catchUp(t, m)
		assert.Len(t, heldKeys(m), namespaces+wantHeld, "with %d namespaces", namespaces)
	}
}

func TestABacklogKeepsNoLargeValueOnceTheMirrorIsFull(t *testing.T) {
	m, client := smallMirror(t, 1)
	run(t, m)
	since := put(t, client, "secrets/a/first", large)
	catchUp(t, m)
	watcher, err := m.Watch(since, Audience{}, Prefix("/registry/secrets/a/"))
	require.NoError(t, err)
	put(t, client, "secrets/a/large", large)
	put(t, client, "secrets/a/small", "small")
	catchUp(t, m)

	changes, _, err := watcher.Take()
	require.NoError(t, err)
	require.Len(t, changes, 2)
	assert.False(t, changes[0].New.IsHeld())
	assert.True(t, changes[1].New.IsHeld())
	valued, err := m.WithValue(t.Context(), changes[0].New, changes[0].Revision)
	require.NoError(t, err)
	assert.Equal(t, large, string(valued.Value()))
}
