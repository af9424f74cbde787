package api

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/registry/rest"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/customers/computed"
	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/metering"
	"github.com/tenantplane/tenantplane/internal/history/restore"
	"github.com/tenantplane/tenantplane/internal/history/retention"
	"github.com/tenantplane/tenantplane/internal/history/words"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// API needs all of its fields. With no DB, it answers that there is no history.
type API struct {
	*restore.Restorer
	Keeper     *retention.Keeper
	Meter      *metering.Meter
	Authorizer *auth.Authorizer
	// WasOwner reports whether a caller owned a deleted organization.
	WasOwner func(ctx context.Context, caller user.Info, name string, organization types.UID) bool
	// CheckMayBringBack refuses a customer who is suspended for misconduct.
	CheckMayBringBack func(ctx context.Context, caller user.Info, tenant scope.Scope, organization string) error
}

// Storage returns the resources, by name.
func (a *API) Storage() map[string]rest.Storage {
	all := map[string]rest.Storage{
		kinds.Activities.Resource: struct {
			kind
			getter[*tenantplane.Activity]
			lister[*tenantplane.ActivityList]
		}{
			kind: kindOf(&tenantplane.Activity{}), getter: getter[*tenantplane.Activity]{api: a, get: a.getActivity},
			lister: lister[*tenantplane.ActivityList]{
				api: a, empty: &tenantplane.ActivityList{}, list: a.listActivities,
				TableConvertor: computed.Table[*tenantplane.Activity]{Columns: words.ActivityColumns, Cells: words.ActivityCells},
			},
		},
		kinds.Activities.Resource + "/diff": struct {
			kind
			getter[*tenantplane.Difference]
		}{kind: kindOf(&tenantplane.Difference{}), getter: getter[*tenantplane.Difference]{api: a, get: a.getDifference}},
		kinds.Moments.Resource:      onlyCreated(a, &tenantplane.Moment{}, a.readMoment),
		kinds.Erasures.Resource:     onlyCreated(a, &tenantplane.Erasure{}, a.erase),
		kinds.UsageReports.Resource: onlyCreated(a, &tenantplane.UsageReport{}, a.report),
		kinds.Restores.Resource: struct {
			kind
			creator[*tenantplane.Restore]
			getter[*tenantplane.Restore]
			lister[*tenantplane.RestoreList]
		}{
			kind: kindOf(&tenantplane.Restore{}), creator: creator[*tenantplane.Restore]{api: a, act: a.createRestore},
			getter: getter[*tenantplane.Restore]{api: a, get: a.getRestore},
			lister: lister[*tenantplane.RestoreList]{api: a, empty: &tenantplane.RestoreList{}, list: a.listRestores, TableConvertor: restoresTable},
		},
	}
	a.addDeleted(all)
	return all
}

func onlyCreated[T runtime.Object](a *API, empty T, act action[T]) rest.Storage {
	return struct {
		kind
		creator[T]
	}{kind: kindOf(empty), creator: creator[T]{api: a, act: act}}
}

// tenant returns that of a request. The platform serves every kind, and has no history of its own.
func (a *API) tenant(ctx context.Context) (database.Tenant, error) {
	tenant := request.Tenant(ctx)
	if tenant == nil {
		return database.Tenant{}, apistatus.Errorf(http.StatusNotFound, "%s has no history: ask in the context of a project or an organization", request.Scope(ctx))
	}
	return a.Of(tenant), nil
}

func (a *API) readMoment(ctx context.Context, _ string, asked *tenantplane.Moment, _ bool) (*tenantplane.Moment, error) {
	project, err := a.tenant(ctx)
	if err != nil {
		return nil, err
	}
	moment, err := a.At(ctx, project, asked.Spec.At)
	if err != nil {
		return nil, err
	}
	answer := &tenantplane.Moment{Spec: asked.Spec}
	if asked.Spec.Resource == "" {
		for _, resource := range a.Resources(moment) {
			answer.Status.Resources = append(answer.Status.Resources, resource.String())
		}
	} else {
		resource := schema.ParseGroupResource(asked.Spec.Resource)
		answer.Status, err = a.Page(ctx, a.Access, moment, resource, asked.Spec.Continue)
		if resource == kinds.Secrets && len(answer.Status.Objects) > 0 {
			a.Diary.NoteOldSecrets(ctx, project)
		}
	}
	answer.Status.Revision = moment.Revision
	return answer, err
}

func (a *API) report(ctx context.Context, _ string, asked *tenantplane.UsageReport, _ bool) (*tenantplane.UsageReport, error) {
	return a.Meter.Report(ctx, asked.Spec)
}

var restoresTable = computed.Table[*tenantplane.Restore]{
	Columns: []string{"At", "Phase", "Done", "Message"},
	Cells: func(r *tenantplane.Restore) []string {
		return []string{r.Spec.At, string(r.Status.Phase), strconv.FormatInt(r.Status.Done, 10), r.Status.Message}
	},
}

// maxSpecText is longer than any name that a selection can usefully have.
const maxSpecText = 1024

func (a *API) createRestore(ctx context.Context, _ string, asked *tenantplane.Restore, isDryRun bool) (*tenantplane.Restore, error) {
	if _, err := a.tenant(ctx); err != nil {
		return nil, err
	}
	if spec := asked.Spec; len(spec.At)+len(spec.Namespace)+len(spec.Resource)+len(spec.Name) > maxSpecText {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the texts of a spec may have %d bytes together", maxSpecText))
	}
	return a.Start(ctx, asked.Spec, isDryRun)
}

func (a *API) getRestore(ctx context.Context, name string) (*tenantplane.Restore, error) {
	project, err := a.tenant(ctx)
	if err != nil {
		return nil, err
	}
	job, err := a.DB.Job(ctx, project.UID, name)
	if job == nil {
		return nil, cmp.Or[error](err, apierrors.NewNotFound(kinds.Restores, name))
	}
	return &job.Restore, nil
}

func (a *API) listRestores(ctx context.Context, options *metainternalversion.ListOptions) (*tenantplane.RestoreList, error) {
	var all []tenantplane.Restore
	if project := request.Tenant(ctx); project != nil {
		jobs, err := a.DB.Jobs(ctx, project.UID)
		if err != nil {
			return nil, err
		}
		for _, job := range jobs {
			all = append(all, job.Restore)
		}
	}
	return &tenantplane.RestoreList{Items: matching(all, options)}, nil
}
