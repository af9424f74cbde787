package api

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func (a *API) erase(ctx context.Context, _ string, asked *tenantplane.Erasure, isDryRun bool) (*tenantplane.Erasure, error) {
	tenant, err := a.tenant(ctx)
	if err != nil {
		return nil, err
	}
	if asked.Spec == (tenantplane.Selection{}) || !tenant.IsProject() {
		return a.eraseAll(ctx, tenant, asked, isDryRun)
	}
	if _, err := a.Sync(ctx); err != nil {
		return nil, err
	}
	if err := a.checkNotSuspended(ctx, tenant); err != nil {
		return nil, err
	}
	held, err := a.Keeper.Resources(ctx, tenant, func(keys.Location) bool { return true })
	if err != nil {
		return nil, err
	}
	selection, err := past.Resolve(asked.Spec, request.Resources(ctx), held)
	if err != nil {
		return nil, err
	}
	selects := func(at keys.Location) bool { return past.Selects(selection, at) }
	// After a slip, somebody would think that a leaked value had gone.
	if held, err := a.Keeper.Resources(ctx, tenant, selects); len(held) == 0 {
		return nil, cmp.Or[error](err, apierrors.NewBadRequest(fmt.Sprintf("the history of %s has no such object", tenant.Scope())))
	}
	answer := &tenantplane.Erasure{Spec: selection}
	if isDryRun {
		return answer, nil
	}
	a.Diary.Note(ctx, database.Entry{Tenant: tenant, Verb: forget, Resource: selection.Resource, Namespace: selection.Namespace, Name: selection.Name})
	answer.Erased, err = a.Keeper.ForgetSome(ctx, tenant, selects)
	return answer, err
}

// forget is the verb of an erasure's entry.
const forget = "forget"

func (a *API) eraseAll(ctx context.Context, tenant database.Tenant, asked *tenantplane.Erasure, isDryRun bool) (*tenantplane.Erasure, error) {
	if asked.Spec != (tenantplane.Selection{}) {
		return nil, apierrors.NewBadRequest("only a project that exists can erase a part of its old values")
	}
	answer := &tenantplane.Erasure{}
	upTo, err := a.Sync(ctx)
	if err == nil {
		err = a.checkNotSuspended(ctx, tenant)
	}
	if err != nil || isDryRun {
		return answer, err
	}
	a.Diary.Note(ctx, database.Entry{Tenant: tenant, Verb: forget})
	answer.Erased, err = a.Keeper.Forget(ctx, tenant, upTo)
	return answer, err
}

// checkNotSuspended keeps what a suspension has frozen, even once its project has been deleted.
func (a *API) checkNotSuspended(ctx context.Context, tenant database.Tenant) error {
	if a.Authorizer.IsPlatformGranted(ctx, request.Attributes(ctx)) {
		return nil
	}
	for account, err := range a.DB.AccountsIn(ctx, tenant.Organization) {
		if err != nil {
			return err
		}
		if !account.IsProject() || tenant.IsProject() && account.UID != tenant.UID {
			continue
		}
		if isSuspended, err := a.isSuspended(ctx, account); err != nil || isSuspended {
			return cmp.Or[error](err, apierrors.NewForbidden(kinds.Erasures, "", fmt.Errorf("%s is suspended, so only the platform may erase its old values", account.Scope())))
		}
	}
	return nil
}

func (a *API) isSuspended(ctx context.Context, project database.Account) (bool, error) {
	if project.IsDeleted() {
		return a.WasSuspended(ctx, project)
	}
	active, err := a.Suspensions.Of(ctx, a.Live(project.Tenant))
	return len(active) > 0, err
}
