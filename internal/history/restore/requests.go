package restore

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"

	"github.com/tenantplane/tenantplane/internal/history/activity"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// Start answers a request for a restore of its project: with the plan, or with a job that has begun.
func (r *Restorer) Start(ctx context.Context, spec tenantplane.RestoreSpec, isDryRun bool) (*tenantplane.Restore, error) {
	project := request.Tenant(ctx)
	if err := project.CheckTakesObjects(); err != nil {
		return nil, apierrors.NewForbidden(kinds.Restores, "", err)
	}
	// Each write would be refused.
	if err := r.Suspensions.CheckWrite(ctx, request.Caller(ctx), kinds.ConfigMaps, ""); err != nil {
		return nil, apistatus.Errorf(http.StatusForbidden, "%s is suspended: it can be read, but not restored", project.Scope)
	}
	moment, err := r.At(ctx, r.Of(project), spec.At)
	if err != nil {
		return nil, err
	}
	spec.Selection, err = r.resolve(ctx, moment, spec.Selection)
	if err != nil {
		return nil, err
	}
	if spec.PruneUpTo <= 0 || spec.PruneUpTo > moment.PresentRevision {
		spec.PruneUpTo = moment.PresentRevision
	}
	restore := tenantplane.Restore{Spec: spec, Status: tenantplane.RestoreStatus{Revision: moment.Revision, StartRevision: moment.PresentRevision}}
	if !isDryRun {
		return r.begin(ctx, &database.Job{Restore: restore, Tenant: moment.Tenant})
	}
	p, err := r.newPlan(ctx, moment, spec, request.Caller(ctx))
	if err != nil {
		return nil, err
	}
	restore.Status.Phase = tenantplane.RestorePlanned
	p.foresee(ctx, &restore.Status)
	return &restore, nil
}

// resolve refuses a selection that picks nothing, then or now, which is most likely a slip.
func (r *Restorer) resolve(ctx context.Context, moment *past.Moment, selection tenantplane.Selection) (tenantplane.Selection, error) {
	selection, err := past.Resolve(selection, request.Resources(ctx), r.Resources(moment))
	if err != nil {
		return selection, err
	}
	isSelected := func(key string) bool { return past.Selects(selection, r.Source.Mirror.Root.Parse(key)) }
	for key := range moment.Versions {
		if isSelected(key) {
			return selection, nil
		}
	}
	if slices.ContainsFunc(moment.Newer, func(record *mirror.Record) bool { return isSelected(record.Key) }) {
		return selection, nil
	}
	return selection, apierrors.NewBadRequest(fmt.Sprintf("%s had no such object then, and has none now", moment.Tenant.Scope()))
}

var verbsOf = map[tenantplane.RestoreAction][]string{
	tenantplane.ActionCreate: {"create"}, tenantplane.ActionUpdate: {"update"}, tenantplane.ActionReplace: {"delete", "create"}, tenantplane.ActionDelete: {"delete"},
}

// foresee reports a plan, with the steps that the caller's grants would refuse. Admission and limits have their say only later.
func (p *plan) foresee(ctx context.Context, into *tenantplane.RestoreStatus) {
	type question struct {
		verb string
		all  keys.Location
	}
	answers := map[question]error{}
	for _, s := range p.steps {
		for _, verb := range verbsOf[s.action] {
			asked := question{verb: verb, all: s.at}
			asked.all.Name = ""
			refusal, isKnown := answers[asked]
			if !isKnown {
				refusal = p.Access.Check(ctx, verb, asked.all)
				answers[asked] = refusal
			}
			if refusal != nil && p.Access.Check(ctx, verb, s.at) != nil {
				s.action, s.reason = tenantplane.ActionFail, refusal.Error()
			}
		}
		report(into, s, "")
	}
}

// begin stores a job as the caller's, and notes it as activity.
func (r *Restorer) begin(ctx context.Context, job *database.Job) (*tenantplane.Restore, error) {
	caller, author, now := request.Caller(ctx), activity.AuthorOf(ctx), time.Now()
	job.Requester = authenticationv1.UserInfo{Username: caller.GetName(), UID: caller.GetUID(), Groups: caller.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{}}
	for key, values := range caller.GetExtra() {
		job.Requester.Extra[key] = values
	}
	job.Impersonator, job.Client = author.Impersonator, database.Text(author.Client)
	job.Restore.ObjectMeta = metav1.ObjectMeta{Name: database.ID(database.TimeOf(now)).String(), UID: uuid.NewUUID(), CreationTimestamp: metav1.NewTime(now)}
	job.Restore.Status.Phase = tenantplane.RestoreRunning

	// A client that hangs up must not leave a job with no entry.
	err := r.DB.Write(context.WithoutCancel(ctx), func(tx *database.Tx) error { return tx.AddJob(job, database.TimeOf(now)) })
	if errors.Is(err, database.ErrBusy) {
		return nil, apistatus.Errorf(http.StatusConflict, "%s: %s", job.Tenant.Scope(), err)
	}
	if err != nil {
		return nil, err
	}
	entry := database.Entry{
		Tenant: job.Tenant, Revision: job.Restore.Status.StartRevision + 1, Verb: "restore", Resource: kinds.Restores.String(), Name: job.Restore.Name,
	}
	if job.Undeletes {
		entry.Verb = "undelete"
	}
	r.Diary.Note(ctx, entry)
	select {
	case r.woken() <- struct{}{}:
	default:
	}
	return &job.Restore, nil
}
