package bench_test

import (
	"context"
	"database/sql"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	_ "modernc.org/sqlite" // It registers itself.

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const activities = "/apis/tenantplane.io/v1alpha1/activities"

// BenchmarkHistoryCost compares a server that keeps history with one that does not.
// Each turn ends by waiting until history is stored, so that its CPU is counted.
func BenchmarkHistoryCost(b *testing.B) {
	const clients, units = 32, 10_000
	fleets := []*fleet{newFleet(b, "--history-database=none"), newFleet(b)}
	for _, f := range fleets {
		f.grow(0, clients)
	}
	var created atomic.Int64
	value := strings.Repeat("x", 1000)
	for _, l := range []struct {
		name string
		of   func(*fleet) work
	}{
		{name: "create a ConfigMap of 1 KB", of: func(f *fleet) work {
			return func(i int) error {
				body := fmt.Sprintf(`{"metadata":{"name":"o%d"},"data":{"k":%q}}`, created.Add(1), value)
				return want(http.StatusCreated, f.project(i%clients).Do(http.MethodPost, configMaps, body))
			}
		}},
		{name: "patch one, in no way twice", of: func(f *fleet) work {
			for i := range clients {
				f.project(i).Create(configMaps, fmt.Sprintf(`{"metadata":{"name":"patched"},"data":{"k":%q}}`, value))
			}
			// Each has a client of its own, so none is counted as a repeat, which would be cheaper.
			return func(i int) error {
				n := fmt.Sprint(created.Add(1))
				return want(http.StatusOK, f.project(i%clients).With("User-Agent", "bench/"+n).Do(http.MethodPatch, configMaps+"/patched", `{"data":{"n":"`+n+`"}}`))
			}
		}},
		{name: "get one", of: func(f *fleet) work {
			return func(i int) error {
				return want(http.StatusOK, f.project(i%clients).Do(http.MethodGet, configMaps+"/patched", ""))
			}
		}},
		{name: "renew a Lease", of: func(f *fleet) work {
			var owners []*harness.Client
			for i := range clients {
				owners = append(owners, f.project(i))
			}
			return renewals(b, owners)
		}},
	} {
		var contenders []contender
		for _, f := range fleets {
			contenders = append(contenders, contender{
				processes: []*harness.Process{f.Process}, do: l.of(f), finish: func() { f.project(0).Do(http.MethodGet, activities+"?limit=1", "") },
			})
		}
		cpu, _ := compare(b, 8, units, contenders...)
		report("%-27s %v CPU without history, and %v with: %.2f", l.name, cpu[0], cpu[1], ratio(cpu[1], cpu[0]))
	}
}

// addEntries writes straight to a stopped server's database. One in a hundred is the project's, and the rest are 10,000 other tenants'.
func addEntries(b *testing.B, f *fleet, project metav1.PartialObjectMetadata, count int) {
	db, err := sql.Open("sqlite", "file:"+filepath.Join(f.Dir, "history.db")+"?_pragma=journal_mode(off)&_pragma=synchronous(off)&_pragma=cache_size(-2000000)")
	require.NoError(b, err)
	defer db.Close()
	_, err = db.ExecContext(b.Context(), `WITH RECURSIVE numbers (i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM numbers WHERE i + 1 < $1)
		INSERT INTO activities SELECT
			IIF(i % 100 = 0, $2, printf('%036d', i % 10000)), $4 + i, IIF(i % 100 = 0, $3, printf('o%035d', i % 1000)), 'p0', $4 + i, $4 + i, 1, 0, 0,
			'update', 'alice', 'configmaps', 'default', 'o' || i, NULL, '{"client":"kubectl/v1.34.0 (linux/amd64)","paths":["data.size"]}'
		FROM numbers`, count, string(project.UID), string(project.OwnerReferences[0].UID), time.Now().Add(-time.Hour).UnixMicro())
	require.NoError(b, err)
}

// BenchmarkHistoryPages times a page of 100 entries, from a random place in one project's activity.
func BenchmarkHistoryPages(b *testing.B) {
	var took []time.Duration
	for _, entries := range []int{50_000, 5_000_000} {
		f := newFleet(b)
		f.grow(0, 1)
		project := f.Admin.Get(harness.Projects + "/p0").Object()
		require.Zero(b, f.Stop())
		addEntries(b, f, project, entries)
		f.Start()
		ids := f.project(0).Get(activities).Names()
		require.Greater(b, len(ids), entries/100)
		took = append(took, medianOf(b, 400, func(i int) error {
			from := ids[i*7919%(len(ids)-200)]
			if page := f.project(0).Get(activities + "?limit=100&continue=" + from); strings.Count(page.Body, `"verb"`) != 100 {
				return fmt.Errorf("a short page: %.200s", page.Body)
			}
			return nil
		}))
		report("%d entries: a page takes %v", entries, took[len(took)-1])
		f.Kill()
	}
	report("%.2f times as long", ratio(took[1], took[0]))
}

// BenchmarkHistoryRestore restores ConfigMaps of 1 KB, and imports the same.
func BenchmarkHistoryRestore(b *testing.B) {
	const objects = 20_000
	f := newFleet(b)
	acme, plugin, file := f.Organization("acme", "alice"), harness.Binary(b, "cmd/kubectl-project"), filepath.Join(b.TempDir(), "export.zip")
	source, value := acme.Project("source"), strings.Repeat("x", 1000)
	inParallel(b, 16, 0, objects, func(i int) error {
		return want(http.StatusCreated, source.Do(http.MethodPost, configMaps, fmt.Sprintf(`{"metadata":{"name":"o%d"},"data":{"k":%q}}`, i, value)))
	})
	before := time.Now().Format(time.RFC3339Nano)
	timed(b, acme.Kubeconfig(), nil, plugin, "export", "source", "--file", file)
	inParallel(b, 16, 0, objects, func(i int) error {
		return want(http.StatusOK, source.Do(http.MethodDelete, fmt.Sprint(configMaps, "/o", i), ""))
	})

	restoring, _ := timed(b, acme.Kubeconfig(), nil, plugin, "restore", "source", "--yes", "--at", before)
	require.Len(b, source.Get(configMaps).Names(), objects)
	importing, _ := timed(b, acme.Kubeconfig(), nil, plugin, "import", "copy", "--file", file)
	report("%d objects: restore %v; import %v; %.2f times as long", objects, restoring, importing, ratio(restoring, importing))
}

var historyNuisances = []nuisance{
	{name: "history-flood", prepare: func(l *loudTenant) func(context.Context) {
		value := strings.Repeat("x", 5000)
		return l.repeat(64/min(len(l.projects), 16), func(ctx context.Context, c *harness.Client, i int) {
			discard(l.send(ctx, c, http.MethodPost, configMaps, fmt.Sprintf(`{"metadata":{"name":"o%d"},"data":{"k":%q}}`, i, value)))
			discard(l.send(ctx, c, http.MethodDelete, fmt.Sprint(configMaps, "/o", i), ""))
		})
	}},
	{name: "history-queries", prepare: func(l *loudTenant) func(context.Context) {
		before := fmt.Sprintf(`"spec":{"at":"revision:%s"`, l.Admin.Get(namespaces).List().ResourceVersion)
		l.storeLarge(configMaps, l.perProject(5000), 1000)
		const group = `{"apiVersion":"tenantplane.io/v1alpha1",`
		questions := [][3]string{
			{http.MethodGet, activities},
			{http.MethodGet, activities + "?fieldSelector=actor=nobody"},
			{http.MethodPost, "/apis/tenantplane.io/v1alpha1/moments", group + `"kind":"Moment","spec":{"at":"0s","resource":"configmaps"}}`},
			{http.MethodPost, "/apis/tenantplane.io/v1alpha1/restores?dryRun=All", group + `"kind":"Restore",` + before + `}}`},
			{http.MethodPost, "/apis/tenantplane.io/v1alpha1/restores", group + `"kind":"Restore",` + before + `}}`},
		}
		return l.repeat(64/min(len(l.projects), 16), func(ctx context.Context, c *harness.Client, i int) {
			q := questions[i%len(questions)]
			discard(l.send(ctx, c, q[0], q[1], q[2]))
		})
	}},
}
