package mirror

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/etcd3/testserver"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

func newMirror(t *testing.T) (*Mirror, *clientv3.Client) {
	config := testserver.NewTestConfig(t)
	config.TickMs, config.ElectionMs = 10, 50 // With no peer, the election only delays the start.
	client := testserver.RunEtcd(t, config).Client
	holds := func(resource schema.GroupResource) bool { return resource != kinds.Events }
	return New(client, Options{Root: "/registry/", HistoryBytes: 1 << 20, Holds: holds}), client
}

func put(t *testing.T, client *clientv3.Client, key, value string) int64 {
	response, err := client.Put(t.Context(), "/registry/"+key, value)
	require.NoError(t, err)
	return response.Header.Revision
}

func TestEveryKeyIsLoadedOnceAcrossPages(t *testing.T) {
	const maxTxnOps, stored = 128, 5*valuesPage + 3
	m, client := newMirror(t)
	var puts []clientv3.Op
	for i := range stored {
		puts = append(puts, clientv3.OpPut(fmt.Sprintf("/registry/secrets/a/default/%d", i), "123"))
	}
	for batch := range slices.Chunk(puts, maxTxnOps) {
		_, err := client.Txn(t.Context()).Then(batch...).Commit()
		require.NoError(t, err)
	}

	require.NoError(t, m.load(t.Context()))
	assert.Equal(t, Stats{Objects: stored, Bytes: 3 * stored, LastChange: m.Revision()}, m.StatsOf("/registry/secrets/"))

	snapshot, err := m.ReadEtcd(t.Context(), Query{Span: Prefix("/registry/secrets/"), Wanted: 7})
	require.NoError(t, err)
	put(t, client, "secrets/a/default/later", "")
	inMemory, _ := m.List(Prefix("/registry/secrets/"))
	var fromEtcd []*Record
	for record, err := range snapshot.Records {
		require.NoError(t, err)
		fromEtcd = append(fromEtcd, record)
	}
	assert.Equal(t, inMemory, fromEtcd)
}

func TestAMirrorThatCannotGoOnLoadsAgain(t *testing.T) {
	for name, cutOff := range map[string]func(*testing.T, *Mirror, int64){
		"etcd has compacted": func(t *testing.T, m *Mirror, revision int64) {
			_, err := m.client.Compact(t.Context(), revision)
			require.NoError(t, err)
			require.ErrorIs(t, m.follow(t.Context(), time.Minute), rpctypes.ErrCompacted)
		},
		"etcd was restored to an earlier revision": func(t *testing.T, m *Mirror, revision int64) {
			m.revision.Store(revision + 100)
			_, err := m.CatchUp(t.Context())
			require.Error(t, err)
			require.ErrorIs(t, m.follow(t.Context(), time.Minute), errRestored)
		},
	} {
		t.Run(name, func(t *testing.T) {
			m, client := newMirror(t)
			for _, name := range []string{"same", "changed", "deleted"} {
				put(t, client, "secrets/a/n/"+name, "before")
			}
			require.NoError(t, m.load(t.Context()))
			same := m.Get("/registry/secrets/a/n/same")
			watching := script{Mirror: m, t: t}
			w, servers := watching.open(Audience{}, "secrets/a/"), watching.open(Audience{IsServer: true}, "secrets/a/")
			var heard []string
			m.Subscribe(func(at keys.Location, change Change) {
				heard = append(heard, fmt.Sprint(at.Name, " ", change.New != nil))
			})

			put(t, client, "secrets/a/n/changed", "after")
			_, err := client.Delete(t.Context(), "/registry/secrets/a/n/deleted")
			require.NoError(t, err)
			last := put(t, client, "secrets/a/n/new", "after")
			cutOff(t, m, last)
			require.NoError(t, m.load(t.Context()))

			assert.Equal(t, last, m.Revision())
			assert.Equal(t, []string{"changed false", "deleted false", "changed true", "new true"}, heard)
			assert.Same(t, same, m.Get(same.Key))
			assert.EqualValues(t, 3, m.StatsOf("/registry/secrets/").Objects)
			_, _, err = w.Take()
			require.ErrorIs(t, err, ErrExpired)
			changes, _, err := servers.Take()
			require.NoError(t, err, "the server's own informers go on")
			assert.Equal(t, []string{"secrets/a/n/deleted", "secrets/a/n/changed", "secrets/a/n/new"}, keysOf(changes))
		})
	}
}

// Two etcds stand for one, before and after a restore. Each step writes a value or, with none, deletes a key.
func TestARestoreIsNoticedAfterEtcdHasPassedTheMirror(t *testing.T) {
	for name, test := range map[string]struct{ before, after string }{
		"another key was written":           {before: "a=1 b=1", after: "a=1 c=1"},
		"the same key, with another value":  {before: "a=1 b=1", after: "a=1 b=2"},
		"a deletion was undone":             {before: "a=1 b=1 a=", after: "a=1 b=1 b="},
		"only the last write was repeated":  {before: "a=1 a=2 b=1", after: "a=1 a=3 b=1"},
		"what was quiet here no longer was": {before: "old=1" + strings.Repeat(" elsewhere", 2), after: "old=1 old=2 old=3"},
	} {
		t.Run(name, func(t *testing.T) {
			play := func(client *clientv3.Client, steps string) {
				for step := range strings.FieldsSeq(steps) {
					op := clientv3.OpPut(step, "")
					if key, value, isUnderRoot := strings.Cut(step, "="); value != "" {
						op = clientv3.OpPut("/registry/secrets/a/n/"+key, value)
					} else if isUnderRoot {
						op = clientv3.OpDelete("/registry/secrets/a/n/" + key)
					}
					_, err := client.Do(t.Context(), op)
					require.NoError(t, err)
				}
			}
			m, original := newMirror(t)
			require.NoError(t, m.load(t.Context()))
			ctx, disconnect := context.WithCancel(t.Context())
			ended := make(chan error)
			go func() { ended <- m.follow(ctx, time.Minute) }()
			play(original, test.before)
			_, err := m.CatchUp(t.Context())
			require.NoError(t, err)
			disconnect()
			require.ErrorIs(t, <-ended, context.Canceled)
			require.NoError(t, m.checkSamePast(t.Context()))

			_, m.client = newMirror(t)
			play(m.client, test.after+" later=1")
			require.ErrorIs(t, m.follow(t.Context(), 5*time.Second), errRestored)

			known := m.Revision()
			require.NoError(t, m.loadAgain(t.Context()))
			assert.Equal(t, []string{"410"}, script{Mirror: m, t: t}.replay("secrets/a/", known+bumpMargin-1))
		})
	}
}

func TestAProofLastsFiveSecondsFromWhenItWasAskedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newScript(t, 1)
		_, isCurrent := m.Current()
		require.False(t, isCurrent)

		asked := time.Now()
		time.Sleep(time.Second)
		m.proof.renew(asked, true)
		current, isCurrent := m.Current()
		require.True(t, isCurrent)
		<-current.Done()
		assert.Equal(t, MaxStaleness, time.Since(asked))

		beforeRestore := time.Now()
		m.proof.lapse()
		m.proof.renew(beforeRestore, true)
		_, isCurrent = m.Current()
		assert.False(t, isCurrent)
	})
}

func TestAValueThatIsNotHeldComesFromEtcd(t *testing.T) {
	m, client := newMirror(t)
	go m.Run(t.Context())
	first := put(t, client, "events/a/n/x", "first")
	require.NoError(t, m.Await(t.Context(), first))
	record := m.Get("/registry/events/a/n/x")
	held := record.IsHeld()
	assert.False(t, held)
	assert.EqualValues(t, len("first"), record.Size)

	second := put(t, client, "events/a/n/x", "second")
	whole, err := m.WithValue(t.Context(), record, first)
	require.NoError(t, err)
	assert.Equal(t, "first", string(whole.Value()))

	_, err = client.Compact(t.Context(), second)
	require.NoError(t, err)
	runtime.GC()
	_, err = m.WithValue(t.Context(), record, first)
	require.ErrorIs(t, err, ErrExpired)
}

func TestWhatIsSharedIsNotKept(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	record, builds := &Record{}, 0
	share := func(key string, failure error) (int, error) {
		return Share(record, key, func() (int, error) {
			builds++
			return builds, failure
		})
	}
	for _, step := range []struct {
		why, key string
		collect  bool
		failure  error
		want     int
	}{
		{why: "a failure", key: "v1", failure: assert.AnError, want: 1},
		{why: "the failure was not kept", key: "v1", want: 2},
		{why: "it is shared", key: "v1", want: 2},
		{why: "another key has its own", key: "v2", want: 3},
		{why: "a collection lets it go", key: "v1", collect: true, want: 4},
	} {
		if step.collect {
			runtime.GC()
		}
		got, err := share(step.key, step.failure)
		require.ErrorIs(t, err, step.failure, step.why)
		assert.Equal(t, step.want, got, step.why)
	}
}
