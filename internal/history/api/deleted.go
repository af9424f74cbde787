package api

import (
	"cmp"
	"context"
	"iter"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/history/retention"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// deleted serves an organization's deleted projects, or the deleted organizations.
type deleted struct {
	*API
	resource schema.GroupResource
}

var deletedColumns = []string{"Tenant", "Deleted", "Kept Until", "Lost"}

func cellsOf(t tenantplane.DeletedTenant) []string {
	return []string{t.Tenant, t.DeletedAt.UTC().Format(time.RFC3339), t.KeptUntil.UTC().Format(time.RFC3339), t.Lost}
}

func (a *API) addDeleted(to map[string]rest.Storage) {
	projects, organizations := deleted{API: a, resource: kinds.DeletedProjects}, deleted{API: a, resource: kinds.DeletedOrganizations}
	to[projects.resource.Resource] = onlyListed(a, &tenantplane.DeletedProject{}, lister[*tenantplane.DeletedProjectList]{
		empty: &tenantplane.DeletedProjectList{}, list: projects.listProjects,
		TableConvertor: computed.Table[*tenantplane.DeletedProject]{
			Columns: deletedColumns, Cells: func(p *tenantplane.DeletedProject) []string { return cellsOf(p.DeletedTenant) },
		},
	})
	to[organizations.resource.Resource] = onlyListed(a, &tenantplane.DeletedOrganization{}, lister[*tenantplane.DeletedOrganizationList]{
		empty: &tenantplane.DeletedOrganizationList{}, list: organizations.listOrganizations,
		TableConvertor: computed.Table[*tenantplane.DeletedOrganization]{
			Columns: deletedColumns, Cells: func(o *tenantplane.DeletedOrganization) []string { return cellsOf(o.DeletedTenant) },
		},
	})
	for _, d := range []deleted{projects, organizations} {
		to[d.resource.Resource+"/undelete"] = struct {
			kind
			namedCreator[*tenantplane.Restore]
			getter[*tenantplane.Restore]
		}{
			kind: kindOf(&tenantplane.Restore{}), namedCreator: namedCreator[*tenantplane.Restore]{api: a, act: d.undelete},
			getter: getter[*tenantplane.Restore]{api: a, get: d.lastUndelete},
		}
		to[d.resource.Resource+"/forget"] = struct {
			kind
			namedCreator[*tenantplane.Erasure]
		}{kind: kindOf(&tenantplane.Erasure{}), namedCreator: namedCreator[*tenantplane.Erasure]{api: a, act: d.forget}}
	}
}

func onlyListed[L runtime.Object](a *API, empty runtime.Object, list lister[L]) rest.Storage {
	list.api = a
	return struct {
		kind
		lister[L]
	}{kind: kindOf(empty), lister: list}
}

func (d deleted) listProjects(ctx context.Context, options *metainternalversion.ListOptions) (*tenantplane.DeletedProjectList, error) {
	var items []tenantplane.DeletedProject
	var err error
	if organization := request.Tenant(ctx); organization != nil {
		err = d.each(ctx, d.DB.DeletedProjects(ctx, organization.UID), func(name metav1.ObjectMeta, tenant tenantplane.DeletedTenant) {
			items = append(items, tenantplane.DeletedProject{ObjectMeta: name, DeletedTenant: tenant})
		})
	}
	return &tenantplane.DeletedProjectList{Items: matching(items, options)}, err
}

func (d deleted) listOrganizations(ctx context.Context, options *metainternalversion.ListOptions) (*tenantplane.DeletedOrganizationList, error) {
	var items []tenantplane.DeletedOrganization
	err := d.each(ctx, d.DB.DeletedOrganizations(ctx), func(name metav1.ObjectMeta, tenant tenantplane.DeletedTenant) {
		items = append(items, tenantplane.DeletedOrganization{ObjectMeta: name, DeletedTenant: tenant})
	})
	return &tenantplane.DeletedOrganizationList{Items: matching(items, options)}, err
}

// each visits those that the caller may see.
func (d deleted) each(ctx context.Context, accounts iter.Seq2[database.Account, error], visit func(metav1.ObjectMeta, tenantplane.DeletedTenant)) error {
	if err := d.syncToRead(ctx); err != nil {
		return err
	}
	gaps, err := d.DB.Gaps(ctx)
	if err != nil {
		return err
	}
	isCallers := d.callers(ctx)
	for account, err := range accounts {
		if err != nil {
			return err
		}
		request.Yield(ctx)
		if !isCallers(account) || account.Bytes == 0 || d.isBack(account) {
			continue
		}
		if err := computed.MakeRoom(ctx, 1); err != nil {
			return err
		}
		tenant := tenantplane.DeletedTenant{Tenant: account.Name, DeletedAt: metav1.NewTime(account.Ending.Time.Go()), KeptUntil: metav1.NewTime(d.keptUntil(account))}
		if err := d.checkCanComeBack(account, gaps); err != nil {
			tenant.Lost = err.Error()
		}
		visit(metav1.ObjectMeta{Name: string(account.UID)}, tenant)
	}
	return nil
}

// callers says whose tenants are. Everybody is authorized for deleted organizations, so for those this is what keeps strangers out.
func (d deleted) callers(ctx context.Context) func(database.Account) bool {
	if d.resource == kinds.DeletedProjects {
		organization := request.Tenant(ctx)
		return func(a database.Account) bool {
			return organization != nil && a.IsProject() && a.Organization == organization.UID
		}
	}
	isOperator := d.Authorizer.IsPlatformGranted(ctx, request.Attributes(ctx))
	return func(a database.Account) bool {
		return a.UID != "" && !a.IsProject() && (isOperator || d.WasOwner(ctx, request.Caller(ctx), a.Name, a.UID))
	}
}

func (d deleted) keptUntil(account database.Account) time.Time {
	return account.Ending.Time.Go().Add(retention.Days(d.LimitsOf(account.Tenant, account.Terms).Limit(limits.HistoryDays)))
}

// isBack is for one whose return lies in a gap. The directory may still have one that has just gone.
func (d deleted) isBack(account database.Account) bool {
	live := d.Live(account.Tenant)
	return live != nil && !live.Phase.IsDeleting()
}

func (d deleted) checkCanComeBack(account database.Account, gaps []database.Gap) error {
	switch {
	case account.Ending.Revision == 0:
		return apistatus.Errorf(http.StatusGone, "it was never set up, or history lacks the start of its deletion")
	case d.keptUntil(account).Before(time.Now()):
		return apistatus.Errorf(http.StatusGone, "its time has run out")
	default:
		return past.CheckReach(account, gaps, account.Ending.Revision-1, account.DeletedRevision)
	}
}

// find returns one of the caller's, which may have come back since.
func (d deleted) find(ctx context.Context, uid string) (database.Account, error) {
	account, err := d.DB.Account(ctx, types.UID(uid))
	if err == nil && !d.callers(ctx)(account) {
		err = apierrors.NewNotFound(d.resource, uid)
	}
	return account, err
}

func (d deleted) findDeleted(ctx context.Context, uid string) (database.Account, error) {
	if _, err := d.Sync(ctx); err != nil {
		return database.Account{}, err
	}
	account, err := d.find(ctx, uid)
	if err == nil && !account.IsDeleted() {
		err = apierrors.NewNotFound(d.resource, uid)
	}
	return account, err
}

func (d deleted) undelete(ctx context.Context, uid string, asked *tenantplane.Restore, isDryRun bool) (*tenantplane.Restore, error) {
	if asked.Spec != (tenantplane.RestoreSpec{Partial: asked.Spec.Partial}) {
		return nil, apierrors.NewBadRequest("a tenant comes back as it last was, so the spec may have only partial")
	}
	account, err := d.findDeleted(ctx, uid)
	if err != nil {
		return nil, err
	}
	gaps, err := d.DB.Gaps(ctx)
	if err := cmp.Or(err, d.checkCanComeBack(account, gaps)); err != nil {
		return nil, err
	}
	if err := d.CheckMayBringBack(ctx, request.Caller(ctx), account.Scope(), account.OrganizationName); err != nil {
		return nil, err
	}
	return d.StartUndelete(ctx, account, asked.Spec, isDryRun)
}

func (d deleted) lastUndelete(ctx context.Context, uid string) (*tenantplane.Restore, error) {
	account, err := d.find(ctx, uid)
	if err != nil {
		return nil, err
	}
	jobs, err := d.DB.Jobs(ctx, account.UID)
	for _, job := range jobs {
		if job.Undeletes {
			return &job.Restore, nil
		}
	}
	return nil, cmp.Or[error](err, apierrors.NewNotFound(d.resource, uid))
}

func (d deleted) forget(ctx context.Context, uid string, asked *tenantplane.Erasure, isDryRun bool) (*tenantplane.Erasure, error) {
	account, err := d.findDeleted(ctx, uid)
	if err != nil {
		return nil, err
	}
	return d.eraseAll(ctx, account.Tenant, asked, isDryRun)
}
