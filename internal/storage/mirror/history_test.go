package mirror

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// script plays etcd's part by hand.
type script struct {
	*Mirror
	t *testing.T
}

func newScript(t *testing.T, historyBytes int64) script {
	m := New(nil, Options{Root: "/registry/", HistoryBytes: historyBytes, Holds: func(schema.GroupResource) bool { return true }})
	m.replace(newTree(), 1)
	return script{Mirror: m, t: t}
}

// write puts values of a size under the keys or, given a negative size, deletes them. It takes one revision.
func (s script) write(size int, keys ...string) int64 {
	response := &etcdserverpb.WatchResponse{}
	for _, key := range keys {
		event := &mvccpb.Event{Type: mvccpb.DELETE, Kv: &mvccpb.KeyValue{Key: []byte("/registry/" + key), ModRevision: s.Revision() + 1}}
		if size >= 0 {
			event.Type, event.Kv.Value = mvccpb.PUT, make([]byte, size)
			event.Kv.CreateRevision = event.Kv.ModRevision
		}
		response.Events = append(response.Events, event)
	}
	require.NoError(s.t, s.apply(response))
	return s.Revision()
}

func keysOf(changes []Change) (keys []string) {
	for _, change := range changes {
		keys = append(keys, strings.TrimPrefix(change.Key(), "/registry/"))
	}
	return keys
}

// replay returns the keys that a watch from a revision starts with, or "410".
func (s script) replay(prefix string, since int64) []string {
	return s.replayFor(Audience{}, prefix, since)
}

func (s script) replayFor(audience Audience, prefix string, since int64) []string {
	w, err := s.Watch(since, audience, Prefix("/registry/"+prefix))
	if err != nil {
		require.ErrorIs(s.t, err, ErrExpired)
		return []string{"410"}
	}
	defer w.Stop()
	changes, _, err := w.Take()
	require.NoError(s.t, err)
	return keysOf(changes)
}

func (s script) open(audience Audience, prefix string) *Watcher {
	_, w, err := s.ListAndWatch(audience, Prefix("/registry/"+prefix))
	require.NoError(s.t, err)
	return w
}

const projects, organizations = "resourcemanager.miloapis.com/projects/", "resourcemanager.miloapis.com/organizations/"

// create stores a tenant, and returns its audience.
func (s script) create(tenant scope.Scope) Audience {
	key := organizations + tenant.Name
	if tenant.IsProject() {
		key = projects + tenant.Name
	}
	return Audience{Lifetime: etcdclient.Lifetime{Tenant: tenant, Key: "/registry/" + key, Revision: s.write(1, key)}}
}

func TestAWatchResumesInItsOwnSpan(t *testing.T) {
	s := newScript(t, 1<<20)
	for _, key := range []string{"secrets/b/n/1", "secrets/a/n/2", "leases/a/n/3", "secrets/a-1/n/4", "secrets/a/m/5", "flowschemas/6"} {
		s.write(10, key)
	}
	assert.Equal(t, []string{"secrets/a/n/2", "secrets/a/m/5"}, s.replay("secrets/a/", 1))
	assert.Equal(t, []string{"secrets/a/m/5"}, s.replay("secrets/a/", 3))
	assert.Equal(t, []string{"secrets/a/n/2"}, s.replay("secrets/a/n/", 1))
	assert.Equal(t, []string{"secrets/b/n/1", "secrets/a/n/2", "secrets/a-1/n/4", "secrets/a/m/5"}, s.replay("secrets/", 1))
	assert.Equal(t, []string{"flowschemas/6"}, s.replay("flowschemas/", 1))
	assert.Equal(t, []string{"410"}, s.replay("secrets/a/", 0), "from before the mirror loaded")
}

func TestTheLargestLogPaysForAFullHistory(t *testing.T) {
	s := newScript(t, 10_000)
	s.write(10, "secrets/quiet/n/x")
	s.write(10, "leases/quiet/n/x")
	for i := range 100 {
		// Spread over many kinds, it is still one tenant's.
		s.write(50, fmt.Sprintf("example.com/kind%d/loud/x", i))
		s.write(1000, "secrets/loud/n/x")
		assert.LessOrEqual(t, s.history.bytes, int64(10_000))
	}
	assert.Equal(t, []string{"secrets/quiet/n/x"}, s.replay("secrets/quiet/", 1))
	assert.Empty(t, s.replay("secrets/idle/", 1))
	assert.Equal(t, []string{"410"}, s.replay("secrets/loud/", 1))
	assert.Equal(t, []string{"secrets/loud/n/x"}, s.replay("secrets/loud/", s.Revision()-1))
	assert.Equal(t, []string{"410"}, s.replay("secrets/", 1))
	assert.Equal(t, []string{"leases/quiet/n/x"}, s.replay("leases/", 1))
}

func TestOldChangesGoOnlyWhenTheHistoryIsCrowded(t *testing.T) {
	s, later := newScript(t, 2000), time.Now().Add(2*keepFor)
	s.write(600, "secrets/a/n/x")
	s.history.expire(later)
	assert.Equal(t, []string{"secrets/a/n/x"}, s.replay("secrets/a/", 1))

	last := s.write(600, "secrets/a/n/x")
	s.history.expire(later)
	assert.Empty(t, s.history.logs, "an idle tenant costs nothing")
	assert.Equal(t, []string{"410"}, s.replay("secrets/a/", 1))
	assert.Empty(t, s.replay("secrets/a/", last))
	assert.Empty(t, s.replay("leases/a/", 1), "no Lease was lost")

	s.write(10, "secrets/a/n/y")
	assert.Equal(t, []string{"410"}, s.replay("secrets/a/", 1), "its new log does not reach back")
}

func TestAWatcherThatFallsBehindEndsBetweenTwoRevisions(t *testing.T) {
	s := newScript(t, 1)
	const large = maxBacklog/2 + 1
	s.write(large, "secrets/a/n/1", "secrets/a/n/2", "secrets/a/n/3")
	slow, neighbour := s.open(Audience{}, "secrets/a/"), s.open(Audience{}, "secrets/b/")
	s.write(-1, "secrets/a/n/1", "secrets/a/n/2", "secrets/a/n/3")
	last := s.write(1, "secrets/a/n/4", "secrets/b/n/5")

	changes, _, err := slow.Take()
	require.ErrorIs(t, err, ErrTooSlow)
	assert.Equal(t, []string{"secrets/a/n/1", "secrets/a/n/2", "secrets/a/n/3"}, keysOf(changes))
	changes, upTo, err := neighbour.Take()
	require.NoError(t, err)
	assert.Equal(t, []string{"secrets/b/n/5"}, keysOf(changes))
	assert.Equal(t, last, upTo)
}

func TestAWatchFromARevisionThatTheStoreNeverHadIsRefused(t *testing.T) {
	s := newScript(t, 1<<20)
	assert.Empty(t, s.replay("secrets/a/", s.Revision()))
	assert.Equal(t, []string{"410"}, s.replay("secrets/a/", s.Revision()+1))
}

func TestAWatchSeesOnlyOneTenantOfAName(t *testing.T) {
	s := newScript(t, 1<<20)
	first := s.create(scope.ForProject("a"))
	w, before := s.open(first, "secrets/a/"), s.write(1, "secrets/a/n/first")
	s.write(-1, projects+"a")
	second := s.create(scope.ForProject("a"))
	s.write(1, "secrets/a/n/second")

	changes, _, err := w.Take()
	require.ErrorIs(t, err, ErrTenantGone)
	assert.Equal(t, []string{"secrets/a/n/first"}, keysOf(changes))
	require.ErrorContains(t, s.CheckLasts(first.Lifetime), "has been deleted")
	_, _, err = s.ListAndWatch(first, Prefix("/registry/secrets/a/"))
	require.ErrorContains(t, err, "has been deleted")
	assert.Equal(t, []string{"410"}, s.replayFor(second, "secrets/a/", before))
	assert.Equal(t, []string{"secrets/a/n/second"}, s.replayFor(second, "secrets/a/", second.Lifetime.Revision))
	w.Stop()
	assert.Empty(t, s.mortal)
}

func TestEachOrganizationPaysForTheHistoryOfItsProjectsAndGrants(t *testing.T) {
	const grants = "rolebindings/_platform/organization-"
	s := newScript(t, 10_000)
	s.OwnerOf = func(project string, _ int64) string { return strings.TrimSuffix(project, "-web") }
	loud, quiet := s.create(scope.ForOrganization("loud")), s.create(scope.ForOrganization("quiet"))
	start := s.Revision()
	s.write(10, projects+"quiet-web", grants+"quiet/x", "configmaps/_platform/default/x")
	for range 100 {
		s.write(1000, projects+"loud-web", grants+"loud/x", "configmaps/a/default/x")
	}
	assert.Equal(t, []string{projects + "quiet-web"}, s.replayFor(quiet, projects, start))
	assert.Equal(t, []string{grants + "quiet/x"}, s.replayFor(quiet, grants+"quiet/", start))
	assert.Equal(t, []string{"configmaps/_platform/default/x"}, s.replay("configmaps/_platform/", start))
	assert.Equal(t, []string{"410"}, s.replayFor(loud, projects, start))
	assert.Equal(t, []string{"410"}, s.replayFor(loud, grants+"loud/", start))
	for _, everybodys := range []string{projects, "rolebindings/_platform/"} {
		assert.Equal(t, []string{"410"}, s.replay(everybodys, start))
		assert.Len(t, s.replay(everybodys, s.Revision()-1), 1)
	}
}

func TestWatchersThatFallBehindShareTheirTenantsBudget(t *testing.T) {
	const size, limit = 100 << 10, 1 << 20
	s := newScript(t, 1)
	request := budget.NewBook(limits.Unlimited).Open(true)
	share := budget.Share{Name: scope.ForProject("a"), Limits: budget.Limits{budget.Watches: 1, budget.WatchBytes: limit}}
	request.Charge(budget.Payer{Own: share, Group: share})
	require.NoError(t, request.OpenWatch(false))
	backlog := request.Backlog()
	watch := func() *Watcher { return s.open(Audience{Payer: backlog}, "secrets/a/") }
	drain := func(w *Watcher) (taken int, err error) {
		for more := true; more && err == nil; {
			var changes []Change
			changes, _, err = w.Take()
			taken, more = taken+len(changes), len(changes) > 0
		}
		return taken, err
	}
	writeTimes := func(times int) {
		for range times {
			s.write(size, "secrets/a/n/x")
		}
	}

	briefly := []*Watcher{watch(), watch(), watch(), watch()}
	stalled := watch()
	writeTimes(8)
	for _, w := range briefly {
		taken, err := drain(w)
		require.NoError(t, err, "a change that five watchers hold is in memory once")
		assert.Equal(t, 8, taken)
		w.Stop()
	}
	writeTimes(8)
	taken, err := drain(stalled)
	require.ErrorIs(t, err, ErrTooSlow)
	assert.Equal(t, 1, taken, "the rest is dropped, and its client resumes")
	assert.False(t, backlog.Add(limit), "something is still charged")
}

func TestAPageFromEtcdIsBoundedInBytes(t *testing.T) {
	s := newScript(t, 1<<30)
	for i := range 20 {
		s.write(1<<20, fmt.Sprint("events/large/n/", i), fmt.Sprint("events/gone/n/", i))
		s.write(100, fmt.Sprint("events/small/n/", i))
	}
	earlier := s.Revision()
	for i := range 20 {
		s.write(-1, fmt.Sprint("events/gone/n/", i))
	}
	for project, want := range map[string]int64{"large": 4, "small": valuesPage, "gone": 5} {
		span := Prefix("/registry/events/" + project + "/")
		limit, _ := s.sizePage(Query{Span: span, Revision: earlier}, span.Key, valuesPage)
		assert.Equal(t, want, limit, project)
	}
}
