// Package restore puts a project's objects back as they were, and brings deleted tenants back.
//
// A restore is a job in the database. One replica carries it out, and after a crash works its plan out again from what is stored then.
package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/history/activity"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	lookEvery   = time.Second
	reportEvery = 500 * time.Millisecond
	// maxAge ends a job whose requester's groups are no longer known to be fresh.
	maxAge = 6 * time.Hour
	// restFactor bounds an organization's share of a core: no budget counts the making of a plan.
	restFactor = 4
)

// Restorer needs its exported fields.
type Restorer struct {
	past.Past
	Access      past.Access
	Diary       *activity.Diary
	Resolver    *resources.Resolver
	Suspensions *customers.Suspensions
	// Handler is the server's whole chain.
	Handler http.Handler
	// IsHeldForOthers reports whether a name is held for anybody but one organization.
	IsHeldForOthers func(ctx context.Context, name scope.Scope, organization types.UID) (bool, error)
	// Purge deletes whatever keys are left under a project's name, if its Project is still at a revision.
	Purge func(ctx context.Context, project string, revision int64) error

	// planning lets one job at a time make its plan.
	planning sync.Mutex
	wakeOnce sync.Once
	wake     chan struct{}
}

func (r *Restorer) woken() chan struct{} {
	r.wakeOnce.Do(func() { r.wake = make(chan struct{}, 1) })
	return r.wake
}

// Run is a controller. Each organization's jobs run one after another, beside those of others.
func (r *Restorer) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	var busy sync.Map
	for ctx.Err() == nil {
		organizations, _ := r.DB.BusyOrganizations(ctx) // The recorder reports a database that is away.
		for _, organization := range organizations {
			if _, isBusy := busy.LoadOrStore(organization, true); !isBusy {
				running.Go(func() {
					defer busy.Delete(organization)
					r.runJobsOf(ctx, organization)
				})
			}
		}
		select {
		case <-r.woken():
		case <-time.After(lookEvery):
		case <-ctx.Done():
		}
	}
}

func (r *Restorer) runJobsOf(ctx context.Context, organization types.UID) {
	for {
		job, _ := r.DB.NextJob(ctx, organization) // As in Run.
		if job == nil {
			return
		}
		current := &run{Restorer: r, job: job}
		if err := current.carryOut(ctx); err != nil {
			klog.FromContext(ctx).V(2).Info("A restore has been interrupted, and will go on", "tenant", job.Tenant.Scope(), "reason", err)
			return
		}
		select {
		case <-time.After(restFactor * current.planned):
		case <-ctx.Done():
		}
	}
}

// run is one attempt at a job.
type run struct {
	*Restorer
	// planned is how long it has spent on plans.
	planned time.Duration

	mu  sync.Mutex
	job *database.Job
}

// isInterruption is true if the job may yet succeed.
func isInterruption(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, database.ErrAway) || err != nil && (mayPass(err) || etcdclient.IsAway(err))
}

// carryOut fails if the job has not finished.
func (r *run) carryOut(ctx context.Context) error {
	job, status := r.job, &r.job.Restore.Status
	ctx = activity.OnBehalfOf(ctx, activity.Author{Name: job.Requester.Username, Impersonator: job.Impersonator, Client: job.Client, Restore: job.Restore.Name})
	// What an earlier attempt skipped, or failed at, this one finds again.
	status.Steps = nil
	delete(status.Counts, tenantplane.ActionSkip)
	delete(status.Counts, tenantplane.ActionFail)

	working, stop := context.WithDeadline(ctx, job.Restore.CreationTimestamp.Add(maxAge))
	var reporting sync.WaitGroup
	reporting.Go(func() { wait.UntilWithContext(working, r.reportProgress, reportEvery) })
	work := r.restore
	if job.Undeletes {
		work = r.undelete
	}
	err := work(working)
	isLate := working.Err() != nil
	stop()
	reporting.Wait()

	switch failed := status.Counts[tenantplane.ActionFail]; {
	case ctx.Err() != nil, !isLate && isInterruption(ctx, err):
		return cmp.Or(err, ctx.Err())
	case isLate:
		status.Phase, status.Message = tenantplane.RestoreFailed, fmt.Sprintf("it did not finish within %s", maxAge)
	case err != nil:
		status.Phase, status.Message = tenantplane.RestoreFailed, database.Text(err.Error())
	case failed > 0:
		status.Phase, status.Message = tenantplane.RestoreFailed, fmt.Sprintf("%d objects could not be put back, and the rest have been", failed)
	default:
		status.Phase = tenantplane.RestoreSucceeded
	}
	if job.Undeletes {
		if err := r.abandonHalfFilled(ctx); err != nil {
			return err
		}
	}
	return r.DB.UpdateJob(ctx, job)
}

func (r *run) reportProgress(ctx context.Context) {
	r.mu.Lock()
	copied := *r.job
	copied.Restore = *r.job.Restore.DeepCopy()
	r.mu.Unlock()
	_ = r.DB.UpdateJob(ctx, &copied) // The last update is the one that matters.
}

// finished names only what the activity does not.
func (r *run) finished(s *step, project string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	status := &r.job.Restore.Status
	named := len(status.Steps)
	report(status, s, project)
	if s.action != tenantplane.ActionSkip && s.action != tenantplane.ActionFail {
		status.Steps, status.Done = status.Steps[:named], status.Done+1
	}
}

func (r *run) restore(ctx context.Context) error {
	asker, restore := r.job.Requester, r.job.Restore
	as := &user.DefaultInfo{Name: asker.Username, UID: asker.UID, Groups: asker.Groups, Extra: map[string][]string{}}
	for key, values := range asker.Extra {
		as.Extra[key] = values
	}
	return r.putBack(ctx, restore.Spec, as, "", func() (*past.Moment, error) {
		return r.At(ctx, r.job.Tenant, tenantplane.RevisionPrefix+strconv.FormatInt(restore.Status.Revision, 10))
	})
}

func (r *run) putBack(ctx context.Context, spec tenantplane.RestoreSpec, as user.Info, project string, rebuild func() (*past.Moment, error)) error {
	p, err := r.plan(ctx, spec, as, rebuild)
	if err != nil {
		return err
	}
	w, err := newWriter(r.Handler, as)
	if err != nil {
		return err
	}
	return p.apply(ctx, w, func(s *step) { r.finished(s, project) })
}

func (r *run) plan(ctx context.Context, spec tenantplane.RestoreSpec, as user.Info, rebuild func() (*past.Moment, error)) (*plan, error) {
	r.planning.Lock()
	defer r.planning.Unlock()
	defer func(began time.Time) { r.planned += time.Since(began) }(time.Now())
	moment, err := rebuild()
	if err != nil {
		return nil, err
	}
	return r.newPlan(ctx, moment, spec, as)
}
