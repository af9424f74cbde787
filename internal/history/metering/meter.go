// Package metering keeps what each project uses, by the hour, so that it can be billed.
//
// Each replica counts in memory, and adds its counts to history's database in numbered batches.
package metering

import (
	"context"
	"math"
	"net/http"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// maxUnsent bounds the memory that is taken while the database is away. Past it, further projects and hours are not counted.
const maxUnsent = 500_000

// Meter needs its exported fields.
type Meter struct {
	whose.Finder
	DB    *database.DB
	Usage *usage.Ledger
	// HasRoom is false when the database's disk is nearly full.
	HasRoom func() bool
	// IsGuest reports whether a caller is a provider of the request's project. It must be set before the server runs.
	IsGuest func(context.Context, scope.Scope, user.Info) bool

	mu     sync.Mutex
	counts map[slot]*reading

	outbox outbox
}

type slot struct {
	project types.UID
	hour    database.Hour
}

type reading struct {
	database.Reading
	// isEventful is false if the project has only been looked at.
	isEventful bool
	// isRough is true if it was weighed before the mirror knew every size.
	isRough bool
}

// Serve is the step that puts a request on its project's bill. It comes once the request is authorized.
func (m *Meter) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	if project := request.Tenant(ctx); project != nil && project.Scope.IsProject() && m.isProjects(ctx) {
		request.Budget(ctx).BillTo(func(more budget.Tally) { m.add(project, more) })
	}
	return next(w, req)
}

// isProjects follows the budgets: a provider pays for itself, and system:masters, which the server is in, pays nothing.
func (m *Meter) isProjects(ctx context.Context) bool {
	info, caller := request.Info(ctx), request.Caller(ctx)
	isOpenToAll := !info.IsResourceRequest || kinds.IsSelfReview(schema.GroupResource{Group: info.APIGroup, Resource: info.Resource})
	return !tenants.IsMaster(caller) && request.PassOf(ctx) == nil && (!isOpenToAll || !m.IsGuest(ctx, request.Scope(ctx), caller))
}

func (m *Meter) add(project *tenants.Tenant, more budget.Tally) {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.readingOf(project.UID, func() *tenants.Tenant { return project })
	r.isEventful = true
	r.Requests += more.Requests
	r.BytesSent += more.BytesSent
	r.BytesWritten += more.BytesWritten
	r.CPUMicroseconds += int64(math.Round(more.CPUSeconds * 1e6))
}

// readingOf is called with the lock held. It calls find only for a project that has no reading in this hour yet.
func (m *Meter) readingOf(uid types.UID, find func() *tenants.Tenant) *reading {
	now := slot{project: uid, hour: database.HourOf(time.Now())}
	if r := m.counts[now]; r != nil {
		return r
	}
	project := find()
	if project == nil || project.UID != uid {
		return &reading{}
	}
	if len(m.counts) >= maxUnsent {
		metrics.HistoryLosses.WithLabelValues("usage").Inc()
		return &reading{}
	}
	r := &reading{Reading: database.Reading{Project: m.Of(project), Metered: database.Metered{Hour: now.hour, Plan: project.Plan()}}}
	m.look(r)
	if m.counts == nil {
		m.counts = map[slot]*reading{}
	}
	m.counts[now] = r
	return r
}

// look notes what a project stores now, and its plan.
func (m *Meter) look(r *reading) {
	r.Revision, r.LastStored = m.Source.Mirror.Revision(), 0
	if project := m.Live(r.Project); project != nil {
		r.Plan = project.Plan()
		m.weigh(r, project.Scope)
	}
}

func (m *Meter) weigh(r *reading, project scope.Scope) {
	r.isRough = !m.Source.Mirror.IsMeasured()
	_, r.LastStored = m.Usage.Totals(project, schema.GroupResource{})
	r.MostStored = max(r.MostStored, r.LastStored)
}

// Record follows what projects store. Subscribe it to the mirror after the ledger.
func (m *Meter) Record(at keys.Location, change mirror.Change) {
	if change.Old != nil && change.New != nil && change.Old.Size == change.New.Size || at.Resource == kinds.Events {
		return
	}
	project, found := m.Directory.Projects.Find(at.Segment)
	if !found {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.readingOf(project.UID, func() *tenants.Tenant { return m.Directory.Cached(at.Scope()) })
	r.isEventful, r.Revision = true, max(r.Revision, change.Revision)
	m.weigh(r, at.Scope())
}

// lookAt is for a project whose plan may have changed, or that may never have been metered. It may be nil.
func (m *Meter) lookAt(project *tenants.Tenant) {
	if project != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		m.look(m.readingOf(project.UID, func() *tenants.Tenant { return project }))
	}
}

// keptFor lets a year be compared with the one before.
const keptFor = 400 * 24 * time.Hour

// RunController is for one replica. It first looks at every project.
func (m *Meter) RunController(ctx context.Context) {
	if m.Source.Mirror.AwaitMeasured(ctx) != nil {
		return
	}
	m.Directory.Projects.OnChange(ctx, func(name string) {
		m.awaitRoom(ctx)
		m.lookAt(m.Directory.Cached(scope.ForProject(name)))
	})
	m.Directory.Organizations.OnChange(ctx, func(name string) {
		for _, project := range m.Directory.ProjectsOf(name) {
			m.awaitRoom(ctx)
			m.lookAt(project)
		}
	})
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for isMore := true; isMore; {
			isMore, _ = m.DB.DropMetered(ctx, database.HourOf(time.Now().Add(-keptFor))) // The recorder reports a database that is away.
		}
	}, 24*time.Hour)
}

// awaitRoom keeps a look at every project from crowding out requests.
func (m *Meter) awaitRoom(ctx context.Context) {
	_ = wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
		m.mu.Lock()
		defer m.mu.Unlock()
		return len(m.counts) < maxUnsent/50, nil
	})
}
