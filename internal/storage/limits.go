package storage

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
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

// limited refuses a write that would take its tenant past a limit, and delays one that comes too fast.
type limited struct {
	storage.Interface
	tenancy  *Tenancy
	resource schema.GroupResource
}

// isLimited leaves out the platform-wide kinds that only operators write.
func isLimited(resource schema.GroupResource) bool {
	return kinds.ClassOf(resource) == kinds.PerProject || resource == kinds.Projects
}

// limitedWrite is one call, which may make several attempts.
type limitedWrite struct {
	limited
	object metav1.Object
	// startsDeletion happens once in an object's life. advancesDeletion may happen for each of its finalizers.
	startsDeletion, advancesDeletion bool
	claims                           []*usage.Claim
}

func (s limited) begin(ctx context.Context) (context.Context, *limitedWrite) {
	w := &limitedWrite{limited: s}
	return objects.WithPutCheck(ctx, w.claimRoom), w
}

func (s limited) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	ctx, w := s.begin(ctx)
	defer w.endClaims(ctx)
	w.object = obj.(metav1.Object)
	return s.Interface.Create(ctx, key, obj, out, ttl)
}

func (s limited) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	ctx, w := s.begin(ctx)
	defer w.endClaims(ctx)
	update := func(existing runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
		w.endClaims(ctx) // The last attempt met a conflict.
		// tryUpdate may change existing in place.
		before := existing.(metav1.Object)
		wasDeleting, finalizers := before.GetDeletionTimestamp() != nil, len(before.GetFinalizers())
		updated, ttl, err := tryUpdate(existing, response)
		if err == nil {
			w.object = updated.(metav1.Object)
			w.startsDeletion = !wasDeleting && w.object.GetDeletionTimestamp() != nil
			w.advancesDeletion = w.startsDeletion || wasDeleting && len(w.object.GetFinalizers()) < finalizers
		}
		return updated, ttl, err
	}
	return s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions, update, cached)
}

func (w *limitedWrite) claimRoom(ctx context.Context, put objects.Put) error {
	if err := request.Budget(ctx).Write(ctx, int64(len(put.Key))+put.Size, w.startsDeletion); err != nil {
		return err
	}
	// The server's own writes in a tenant count toward its rate, since the tenant can cause any number of them.
	if caller := request.Caller(ctx); caller == nil || tenants.IsServer(caller) {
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
		claim, err := w.tenancy.claims.Claim(ctx, allowance, more)
		if err != nil {
			return err
		}
		w.claims = append(w.claims, claim)
	}
	return nil
}

// check applies the limits of the whole server, and returns the tenant's own that the write must fit.
func (w *limitedWrite) check(ctx context.Context, put objects.Put, more usage.Amount) ([]usage.Allowance, error) {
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

func (w *limitedWrite) checkEtcdHasRoom(ctx context.Context, put objects.Put, more usage.Amount) error {
	s := request.Scope(ctx)
	caller := request.Caller(ctx)
	write := usage.Write{Size: put.Size, Growth: more, IsOperators: s.Type == scope.Platform || tenants.IsMaster(caller)}
	if tenant := request.Tenant(ctx); tenant != nil {
		write.Organization = tenant.Organization
	}
	refusal := w.tenancy.Room.Check(write)
	if refusal != nil {
		request.Budget(ctx).CountRefusal("etcd")
	}
	return refusal
}

func (w *limitedWrite) endClaims(ctx context.Context) {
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

func (w *limitedWrite) growthOf(ctx context.Context, put objects.Put) (usage.Amount, error) {
	if put.Replaces == 0 {
		return usage.Amount{Objects: 1, Bytes: put.Size}, nil
	}
	copied := w.tenancy.Source.Mirror
	if err := copied.Await(ctx, put.Replaces); err != nil {
		return usage.Amount{}, err
	}
	if old := copied.Get(put.Key); old != nil && old.Revision == put.Replaces {
		return usage.Amount{Bytes: put.Size - old.Size}, nil
	}
	return usage.Amount{}, nil // The key has changed, so etcd will refuse this attempt.
}

func (w *limitedWrite) allowancesFor(key string) []usage.Allowance {
	t := w.tenancy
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
