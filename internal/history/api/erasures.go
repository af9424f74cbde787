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
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

func (a *API) erase(ctx context.Context, _ string, asked *tenantplane.Erasure, isDryRun bool) (*tenantplane.Erasure, error) {
	tenant, err := a.tenant(ctx)
	if err != nil {
		return nil, err
	}
	if err := a.checkNotSuspended(ctx, request.Tenant(ctx)); err != nil {
		return nil, err
	}
	if asked.Spec == (tenantplane.Selection{}) || !tenant.IsProject() {
		return a.eraseAll(ctx, tenant, asked, isDryRun)
	}
	if _, err := a.Sync(ctx); err != nil {
		return nil, err
	}
	held, err := a.Keeper.Resources(ctx, tenant)
	if err != nil {
		return nil, err
	}
	selection, err := past.Resolve(asked.Spec, request.Resources(ctx), held)
	answer := &tenantplane.Erasure{Spec: selection}
	if err != nil || isDryRun {
		return answer, err
	}
	a.Diary.Note(ctx, database.Entry{Tenant: tenant, Verb: forget, Resource: selection.Resource, Namespace: selection.Namespace, Name: selection.Name})
	answer.Erased, err = a.Keeper.ForgetSome(ctx, tenant, func(at keys.Location) bool { return past.Selects(selection, at) })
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
	if err != nil || isDryRun {
		return answer, err
	}
	a.Diary.Note(ctx, database.Entry{Tenant: tenant, Verb: forget})
	answer.Erased, err = a.Keeper.Forget(ctx, tenant, upTo)
	return answer, err
}

// checkNotSuspended keeps what a suspension has frozen, as it does the objects themselves.
func (a *API) checkNotSuspended(ctx context.Context, tenant *tenants.Tenant) error {
	if a.Authorizer.IsPlatformGranted(ctx, request.Attributes(ctx)) {
		return nil
	}
	projects := []*tenants.Tenant{tenant}
	if !tenant.Scope.IsProject() {
		projects = a.Directory.ProjectsOf(tenant.Name)
	}
	for _, project := range projects {
		if active, err := a.Suspensions.Of(ctx, project); err != nil || len(active) > 0 {
			return cmp.Or[error](err, apierrors.NewForbidden(kinds.Erasures, "", fmt.Errorf("%s is suspended, so only the platform may erase its old values", project.Scope)))
		}
	}
	return nil
}
