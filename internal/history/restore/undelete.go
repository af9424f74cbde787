package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// A tenant comes back with its own UID, so that whatever names it still does. It is made with RefillingAnnotation, which keeps it
// from being set up or served. It gets its suspensions and its objects, and only then the record that lets its users in.

var tenantsVersion = resourcemanager.SchemeGroupVersion.Version

// StartUndelete answers a request to bring a tenant back. The caller has checked that it may be.
func (r *Restorer) StartUndelete(ctx context.Context, account database.Account, spec tenantplane.RestoreSpec, isDryRun bool) (*tenantplane.Restore, error) {
	now, err := r.Sync(ctx)
	if err != nil {
		return nil, err
	}
	if err := r.checkNameIsFree(ctx, account.Tenant); err != nil {
		return nil, err
	}
	restore := tenantplane.Restore{Spec: spec, Status: tenantplane.RestoreStatus{Phase: tenantplane.RestorePlanned, Revision: account.Ending.Revision - 1, StartRevision: now}}
	if isDryRun {
		return &restore, nil
	}
	return r.begin(ctx, &database.Job{Restore: restore, Tenant: account.Tenant, Undeletes: true})
}

// checkNameIsFree does what admission would for anybody but the server.
func (r *Restorer) checkNameIsFree(ctx context.Context, tenant database.Tenant) error {
	if r.Source.Mirror.Get(whose.KeyOf(r.Source.Mirror.Root, tenant.Scope())) != nil {
		return apistatus.Errorf(http.StatusUnprocessableEntity, "%s cannot come back while another has its name", tenant.Scope())
	}
	isOthers, err := r.IsHeldForOthers(ctx, tenant.Scope(), tenant.Organization)
	if err == nil && isOthers {
		return apistatus.Errorf(http.StatusUnprocessableEntity, "%s cannot come back: somebody else has had its name since, and it is held for them", tenant.Scope())
	}
	return err
}

func (r *run) undelete(ctx context.Context) error {
	account, err := r.DB.Account(ctx, r.job.Tenant.UID)
	if err != nil {
		return err
	}
	if err := r.bringBack(ctx, account, ""); err != nil || account.IsProject() {
		return err
	}
	for project, err := range r.DB.AccountsIn(ctx, account.UID) {
		if err != nil {
			return err
		}
		// One whose deletion had begun before its organization's was not deleted with it.
		if !project.IsProject() || project.Ending.Revision <= r.job.Restore.Status.Revision || project.DeletedRevision == 0 {
			continue
		}
		switch err := r.bringBack(ctx, project, project.Name); {
		case isInterruption(ctx, err):
			return cmp.Or(err, ctx.Err())
		case err != nil:
			r.finished(&step{at: r.locate(project.Tenant), action: tenantplane.ActionFail, reason: err.Error()}, project.Name)
		}
	}
	return nil
}

func (r *run) locate(tenant database.Tenant) keys.Location {
	root := r.Source.Mirror.Root
	return root.Parse(whose.KeyOf(root, tenant.Scope()))
}

// bringBack goes on from wherever an earlier attempt got to. project is for the steps that it reports.
func (r *run) bringBack(ctx context.Context, account database.Account, project string) error {
	if err := r.Directory.CatchUp(ctx); err != nil {
		return err
	}
	live := r.Live(account.Tenant)
	if live != nil && !live.IsRefilling() {
		return r.awaitReady(ctx, account.Tenant)
	}
	w, err := newWriter(r.Handler, server)
	if err != nil {
		return err
	}
	moment, err := r.BeforeDeletion(ctx, account)
	if err != nil {
		return err
	}
	own, err := r.Object(ctx, moment, moment.Own)
	if err != nil {
		return err
	}
	suspended, _, _ := unstructured.NestedSlice(own.Object, "status", "suspensions")
	if live == nil {
		if err := r.create(ctx, w, account, own); err != nil {
			return err
		}
	}
	if err := r.suspendAgain(ctx, w, account, len(suspended) > 0); err != nil {
		return err
	}
	failedBefore := r.failures()
	if err := r.putBack(ctx, tenantplane.RestoreSpec{Access: true}, server, project, func() (*past.Moment, error) { return moment, nil }); err != nil {
		return err
	}
	if failed := r.failures() - failedBefore; failed > 0 && !r.job.Restore.Spec.Partial {
		return fmt.Errorf("%s stays deleted, because %d of its objects were refused: mend the cause, or add --partial to go without them", account.Scope(), failed)
	}
	release := fmt.Appendf(nil, `{"metadata": {"uid": %q, "annotations": {%q: %[1]q, %[3]q: null}}}`, account.UID, tenants.InitializedAnnotation, tenants.RefillingAnnotation)
	if err := w.patch(ctx, r.locate(account.Tenant), tenantsVersion, release); err != nil {
		return err
	}
	return r.awaitReady(ctx, account.Tenant)
}

func (r *run) failures() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.job.Restore.Status.Counts[tenantplane.ActionFail]
}

func (r *run) create(ctx context.Context, w writer, account database.Account, own *unstructured.Unstructured) error {
	if err := cmp.Or(r.checkNameIsFree(ctx, account.Tenant), r.clearSuspensions(ctx, w, account.Tenant)); err != nil {
		return err
	}
	if account.IsProject() && r.OrganizationOf(account.Tenant, database.Terms{}).UID == "" {
		return errors.New("its organization has been deleted") // A later one of that name must not get it.
	}
	annotations := labels.Merge(own.GetAnnotations(), labels.Set{tenants.RefillingAnnotation: string(account.UID)})
	delete(annotations, tenants.InitializedAnnotation)
	own.SetAnnotations(annotations)
	own.SetResourceVersion("")
	delete(own.Object, "status")
	if err := w.put(ctx, r.locate(account.Tenant), own); err != nil {
		return err
	}
	var live *tenants.Tenant
	err := until(ctx, func() bool {
		live = r.Live(account.Tenant)
		return live != nil && live.IsRefilling()
	})
	if err != nil {
		return err
	}
	return r.empty(ctx, live)
}

// empty deletes a refilling project's keys, whatever finalizers they have. Nobody is let in who could remove those.
func (r *run) empty(ctx context.Context, tenant *tenants.Tenant) error {
	if !tenant.Scope.IsProject() {
		return nil
	}
	revision, _ := strconv.ParseInt(tenant.ResourceVersion, 10, 64) // Storage wrote it.
	return r.Purge(ctx, tenant.Name, revision)
}

func (r *run) awaitReady(ctx context.Context, tenant database.Tenant) error {
	var live *tenants.Tenant
	err := until(ctx, func() bool {
		live = r.Live(tenant)
		return live == nil || live.Phase == tenants.Active || live.Phase.IsDeleting()
	})
	if err == nil && (live == nil || live.Phase != tenants.Active) {
		return fmt.Errorf("%s has been deleted again", tenant.Scope())
	}
	return err
}

// abandonHalfFilled deletes what a job that has given up would leave unserved for ever. It can be brought back again.
func (r *run) abandonHalfFilled(ctx context.Context) error {
	w, err := newWriter(r.Handler, server)
	if err != nil {
		return err
	}
	all := []*tenants.Tenant{r.Live(r.job.Tenant)}
	if !r.job.Tenant.IsProject() && all[0] != nil {
		all = append(all, r.Directory.ProjectsOf(r.job.Tenant.Name)...)
	}
	for _, tenant := range all {
		if tenant == nil || !tenant.IsRefilling() {
			continue
		}
		err := r.empty(ctx, tenant)
		if err == nil {
			err = w.remove(ctx, r.locate(r.Of(tenant)), tenantsVersion, tenant.UID)
		}
		if isInterruption(ctx, err) {
			return err
		}
		_ = until(ctx, func() bool { return r.Live(r.Of(tenant)) == nil }) // So that the next attempt finds its name free.
	}
	return nil
}
