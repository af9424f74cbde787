package storage

import (
	"context"
	"fmt"
	"time"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// bookkeepingBytes lets a full project delete objects and drop finalizers, which
	// adds timestamps and managed fields.
	bookkeepingBytes = 1 << 10
	// countTimeout bounds how long a finished write keeps its claim, while the counts catch up with it.
	countTimeout = time.Second
)

// isLimited leaves out the platform-wide kinds that only operators write.
func isLimited(at keys.Location) bool {
	return at.Segment != "" || at.Resource == kinds.Projects || at.Resource == kinds.Organizations
}

// claimRoom refuses a put that would take its tenant past a limit, and delays one that comes too fast.
func (w *write) claimRoom(ctx context.Context, put objects.Put) error {
	switch {
	case !isLimited(w.Source.Mirror.Root.Parse(put.Key)), isCRDCleanup(ctx):
		return nil
	case request.From(ctx) == nil:
		return fmt.Errorf("refusing to write %s with no limits: %w", w.resource, request.ErrNoState)
	}
	if err := request.Budget(ctx).Write(ctx, int64(len(put.Key))+put.Size, w.startsDeletion); err != nil {
		return err
	}
	// The server's own writes in a tenant count toward its rate, since the tenant can cause any number of them.
	if tenants.IsServer(request.Caller(ctx)) && !request.IsPutback(ctx) {
		return nil
	}
	more, err := w.growthOf(ctx, put)
	if err != nil {
		return err
	}
	allowances, err := w.check(ctx, put, more)
	if err != nil {
		return err
	}
	for _, allowance := range allowances {
		claim, err := w.Tenancy.claims.Claim(ctx, allowance, more)
		if err != nil {
			return err
		}
		w.claims = append(w.claims, claim)
	}
	return nil
}

// check applies the limits of the whole server, and returns the tenant's own that the write must fit.
func (w *write) check(ctx context.Context, put objects.Put, more usage.Amount) ([]usage.Allowance, error) {
	if w.advancesDeletion && more.Objects == 0 && more.Bytes <= bookkeepingBytes {
		return nil, nil
	}
	if err := w.checkEtcdHasRoom(ctx, put, more); err != nil {
		return nil, err
	}
	allowances := w.allowancesFor(put.Key)
	if len(allowances) == 0 || more.Objects == 0 && more.Bytes <= 0 {
		return nil, nil
	}
	return allowances, request.Budget(ctx).CheckGrowth()
}

func (w *write) checkEtcdHasRoom(ctx context.Context, put objects.Put, more usage.Amount) error {
	isOperators := request.Scope(ctx).Type == scope.Platform && !request.From(ctx).IsCustomers || tenants.IsMaster(request.Caller(ctx))
	// The server puts a deleted tenant back because that tenant has asked.
	write := usage.Write{Size: put.Size, Growth: more, IsOperators: isOperators && !request.IsPutback(ctx)}
	if tenant := request.Tenant(ctx); tenant != nil {
		write.Organization = tenant.Organization
	}
	refusal := w.Room.Check(write)
	if refusal != nil {
		request.Budget(ctx).CountRefusal("etcd")
	}
	return refusal
}

func (w *write) endClaims(ctx context.Context) {
	if len(w.claims) == 0 {
		return
	}
	// The write may have happened although its client has gone.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), countTimeout)
	defer cancel()
	for _, claim := range w.claims {
		claim.End(ctx)
	}
	w.claims = nil
}

func (w *write) growthOf(ctx context.Context, put objects.Put) (usage.Amount, error) {
	if put.Replaces == 0 {
		return usage.Amount{Objects: 1, Bytes: put.Size}, nil
	}
	copied := w.Source.Mirror
	if err := copied.Await(ctx, put.Replaces); err != nil {
		return usage.Amount{}, err
	}
	if old := copied.Get(put.Key); old != nil && old.Revision == put.Replaces {
		return usage.Amount{Bytes: put.Size - old.Size}, nil
	}
	return usage.Amount{}, nil // The key has changed, so etcd will refuse this attempt.
}

func (w *write) allowancesFor(key string) []usage.Allowance {
	t := w.Tenancy
	at := t.Source.Mirror.Root.Parse(key)
	organization, inOrganization := tenants.OrganizationOf(at.Namespace)
	switch project := t.Directory.Cached(at.Scope()); {
	case w.resource == kinds.Projects:
		return []usage.Allowance{t.ofProjectCount(w.object.GetLabels()[resourcemanager.OrganizationLabel])}
	case project != nil && at.Resource == kinds.Events:
		return []usage.Allowance{t.ofEvents(project.Scope)}
	case project != nil:
		own := t.ofTenant(project.Scope, at.Resource)
		return []usage.Allowance{own, t.ofAllProjects(project.Organization, own.Bytes.Value)}
	case inOrganization && !at.Scope().IsProject() && (at.Resource == kinds.Roles || at.Resource == kinds.RoleBindings):
		return []usage.Allowance{t.ofTenant(scope.ForOrganization(organization), at.Resource)}
	default:
		return nil
	}
}
