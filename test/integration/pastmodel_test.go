package integration_test

import (
	"archive/zip"
	"database/sql"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	_ "modernc.org/sqlite" // It registers itself.

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// objectsIn returns the files of an archive's objects, by name.
func objectsIn(t *testing.T, archive string) map[string]string {
	reader, err := zip.OpenReader(archive)
	require.NoError(t, err)
	defer reader.Close()
	files := map[string]string{}
	for _, file := range reader.File {
		if strings.HasPrefix(file.Name, "objects/") {
			files[file.Name] = fileIn(t, archive, file.Name)
		}
	}
	return files
}

// snapshot is an export that was taken at the time.
type snapshot struct {
	objects map[string]string
	// time is empty if a controller was changing things just then.
	revision, time string
	// mayLackTimes is true if the changes after it were lost from the memory of every replica that had heard them.
	mayLackTimes bool
}

// pastModel makes random changes to one project, through whichever replicas are up.
type pastModel struct {
	t         *testing.T
	random    *rand.Rand
	replicas  []*harness.Server
	widgets   string
	snapshots []*snapshot
}

func (m *pastModel) up() (up []*harness.Server) {
	return slices.DeleteFunc(slices.Clone(m.replicas), func(s *harness.Server) bool { return s.Exited() })
}

func (m *pastModel) project() *harness.Client {
	up := m.up()
	return up[m.random.IntN(len(up))].As("alice").InProject("web")
}

// change may be refused, as when its object does not exist. The exports are the judge of what happened.
func (m *pastModel) change() {
	c, namespace, name := m.project(), []string{"default", "n0", "n1"}[m.random.IntN(3)], fmt.Sprint("o", m.random.IntN(4))
	kind := []ownerKind{configMapKind, secretKind, {apiVersion: "example.com/v1", kind: "Widget", path: m.widgets}}[m.random.IntN(3)]
	collection := strings.Replace(kind.path, "default", namespace, 1)
	switch choice := m.random.IntN(30); {
	case choice == 0:
		c.Do(http.MethodDelete, namespaces+"/"+namespace, "")
	case choice < 12:
		c.Do(http.MethodPost, namespaces, named(namespace))
		c.Do(http.MethodPost, collection, fmt.Sprintf("{apiVersion: %s, kind: %s, metadata: {name: %s, finalizers: [%s]}}", kind.apiVersion, kind.kind, name, []string{"", "", hold}[choice%3]))
	case choice < 22:
		c.Do(http.MethodPatch, collection+"/"+name, fmt.Sprintf("metadata: {labels: {v: v%d}}", m.random.Uint32()))
	case choice < 25:
		c.Do(http.MethodPatch, collection+"/"+name, release)
	default:
		c.Do(http.MethodDelete, collection+"/"+name, "")
	}
}

func (m *pastModel) export(at string) (objects map[string]string, revision, refusal string) {
	file := filepath.Join(m.t.TempDir(), "export.zip")
	result := harness.Run(m.t, plugin{t: m.t, kubeconfig: m.project().Kubeconfig()}.command("export web --file "+file+at))
	if result.Code != 0 {
		return nil, "", result.Stderr
	}
	return objectsIn(m.t, file), regexp.MustCompile(`revision: "(\d+)"`).FindStringSubmatch(fileIn(m.t, file, "manifest.yaml"))[1], ""
}

func (m *pastModel) takeSnapshot() {
	objects, revision, refusal := m.export("")
	require.Empty(m.t, refusal)
	for _, replica := range m.up() {
		replica.As("alice").InProject("web").Get(configMaps) // It has now heard of every change so far.
	}
	taken := &snapshot{objects: objects, revision: tenantplane.RevisionPrefix + revision, time: time.Now().Format(time.RFC3339Nano)}
	if after, _, _ := m.export(""); !maps.Equal(objects, after) {
		taken.time = ""
	}
	m.snapshots = append(m.snapshots, taken)
}

func (m *pastModel) work() {
	for range 1 + m.random.IntN(2) {
		for range 10 + m.random.IntN(20) {
			m.change()
		}
		m.takeSnapshot()
	}
	for range 10 {
		m.change()
	}
	// All of those may have been refused, and a fault must have something to lose.
	m.project().Patch(namespaces+"/default", fmt.Sprintf("metadata: {labels: {v: v%d}}", m.random.Uint32()))
}

// killAll loses the times of whatever is not stored. Those changes come after the last so many snapshots, or just before them.
func (m *pastModel) killAll(since int) {
	for _, replica := range m.up() {
		replica.Kill()
	}
	for _, s := range m.snapshots[since:] {
		s.mayLackTimes = true
	}
}

func (m *pastModel) awaitStored() (snapshots int) {
	for _, replica := range m.up() {
		replica.As("alice").InProject("web").AwaitCode(http.StatusOK, activities+"?limit=1")
	}
	return max(0, len(m.snapshots)-1)
}

func (m *pastModel) checkAll() {
	byTime := 0
	for i, s := range m.snapshots {
		objects, _, refusal := m.export(" --at " + s.revision)
		require.Empty(m.t, refusal, "snapshot %d", i)
		require.Equal(m.t, s.objects, objects, "snapshot %d", i)
		if s.time == "" {
			continue
		}
		objects, _, refusal = m.export(" --at " + s.time)
		if !s.mayLackTimes || !strings.Contains(refusal, "gap in its times") {
			require.Empty(m.t, refusal, "snapshot %d", i)
			require.Equal(m.t, s.objects, objects, "snapshot %d, by its time", i)
			byTime++
		}
	}
	require.Positive(m.t, byTime)
}

func newPastModel(t *testing.T, replicas ...*harness.Server) *pastModel {
	m := &pastModel{t: t, random: rand.New(rand.NewPCG(2026, 27)), replicas: replicas, widgets: defineWidgets(replicas[0])}
	replicas[0].Organization("acme", "alice").Project("web").Get(configMaps)
	for _, replica := range replicas {
		replica.As("alice").InProject("web").AwaitCode(http.StatusOK, m.widgets)
		aggregated(replica.Admin).AwaitBody("/apis", "widgets")
	}
	return m
}

func TestThePastEqualsWhatWasExportedThenWithPostgreSQL(t *testing.T) {
	t.Parallel()
	etcd, database := harness.StartEtcd(t, 1), harness.StartPostgres(t)
	one, two := startTwoReplicas(t, etcd.Flag(), database.Flag())
	m := newPastModel(t, one, two)
	m.work()
	m.awaitStored()
	for _, entry := range activityOf(m.project(), "") {
		assert.NotNil(t, entry.Actor, "one replica has stored the other's change without its actor: %v", entry)
	}

	require.Zero(t, one.Stop()) // The other becomes the leader.
	m.work()
	one.Start()
	m.work()
	stored := m.awaitStored()

	database.Crash()
	m.work()
	assert.Contains(t, m.project().Want(http.StatusServiceUnavailable, http.MethodGet, activities, "").Body, "not available")
	harness.Until(t, "the alert's metric", func() bool { return one.Admin.Metric("tenantplane_history_lag_seconds") > 1 })
	etcd.Compact() // Only the replicas' memory has those changes now.
	two.Kill()
	two.Start()
	m.work()
	database.Start()
	m.work()
	assert.Less(t, stored, m.awaitStored())

	stored = m.awaitStored()
	database.Crash()
	m.work()
	m.project().Create(configMaps, named("anonymous"))
	m.killAll(stored)
	one.Start()
	two.Start()
	database.Start()
	m.work()
	m.awaitStored()
	m.checkAll()
	harness.Until(t, "the entry of a change whose actor was lost", func() bool {
		return slices.Equal([]string{"? create configmaps anonymous"}, linesOf(activityOf(m.project(), "target.name=anonymous")))
	})
	assert.Zero(t, one.Admin.Metric("tenantplane_history_losses_total")+two.Admin.Metric("tenantplane_history_losses_total"))

	// Now a real gap, and then another of another kind.
	for _, lose := range []func(){
		func() {
			database.Crash()
			m.work()
			m.killAll(0)
			etcd.Compact()
			database.Start()
			one.Start()
		},
		func() {
			backup := etcd.Snapshot()
			m.work()
			m.awaitStored()
			m.killAll(0)
			etcd.Restore(backup)
			one.Start()
		},
	} {
		earlier := m.snapshots[len(m.snapshots)-1]
		lose()
		m.awaitStored()
		_, _, refusal := m.export(" --at " + earlier.revision)
		assert.Contains(t, refusal, "history has a gap")
		assert.InDelta(t, 1, one.Admin.Metric("tenantplane_history_losses_total", "gap"), 0)
		m.snapshots = nil
		m.work()
		m.checkAll()
	}
}

// SQLite is for embedded etcd, which has one replica.
func TestThePastEqualsWhatWasExportedThenWithSQLite(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "--watch-cache-sizes=secrets#0")
	m := newPastModel(t, s)
	lock := func() (unlock func()) {
		file, err := sql.Open("sqlite", "file:"+filepath.Join(s.Dir, "history.db")+"?_txlock=immediate&_pragma=busy_timeout(10000)")
		require.NoError(t, err)
		tx, err := file.Begin()
		require.NoError(t, err)
		return func() { require.NoError(t, errors.Join(tx.Rollback(), file.Close())) }
	}
	m.work()
	unlock := lock()
	m.work()
	unlock()
	m.work()
	require.Zero(t, s.Stop())
	s.Start()
	m.work()

	stored := m.awaitStored()
	unlock = lock()
	m.work()
	m.killAll(stored)
	unlock()
	s.Start()
	stored = m.awaitStored()
	m.work()
	m.killAll(stored)
	s.Start()
	m.work()
	m.checkAll()

	backup := filepath.Join(t.TempDir(), "backup.zip")
	require.Zero(t, apiserver(t, "backup", "--data-dir", s.Dir, backup).Code)
	restored := harness.New(t)
	require.Zero(t, apiserver(t, "restore", "--data-dir", restored.Dir, backup).Code)
	restored.Start()
	m.replicas = []*harness.Server{restored}
	m.work()
	m.checkAll()
}
