package storage

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/request/budget"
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

// Limits cap what one tenant stores.
type Limits struct {
	// ObjectsPerKind and Bytes cap a project.
	ObjectsPerKind, Bytes int64
	// OrganizationGrants caps an organization's Roles, and its RoleBindings. Bytes caps both together.
	OrganizationGrants int64
	// Projects caps an organization's.
	Projects int64
}

// ProjectCounts counts each organization's projects.
type ProjectCounts interface {
	CountProjects(organization string) int64
	CountProjectsExactly(ctx context.Context, organization string) (int64, error)
}

// limited refuses a write that would take its tenant past a limit, and delays one that comes too fast.
type limited struct {
	storage.Interface
	tenancy  *Tenancy
	resource schema.GroupResource
}

// limitedWrite is one call, which may make several attempts.
type limitedWrite struct {
	limited
	object metav1.Object
	// startsDeletion happens once in an object's life. advancesDeletion may happen for each of its finalizers.
	startsDeletion, advancesDeletion bool
	claim                            *usage.Claim
}

func (s limited) begin(ctx context.Context) (context.Context, *limitedWrite) {
	w := &limitedWrite{limited: s}
	if caller, _ := request.UserFrom(ctx); caller == nil || tenants.IsServer(caller) {
		return ctx, w
	}
	return objects.WithPutCheck(ctx, w.claimRoom), w
}

func (s limited) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	ctx, w := s.begin(ctx)
	defer w.endClaim(ctx)
	w.object = obj.(metav1.Object)
	return s.Interface.Create(ctx, key, obj, out, ttl)
}

func (s limited) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	ctx, w := s.begin(ctx)
	defer w.endClaim(ctx)
	update := func(existing runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
		w.endClaim(ctx) // The last attempt met a conflict.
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
	if err := budget.Write(ctx, int64(len(put.Key))+put.Size, w.startsDeletion); err != nil {
		return err
	}
	allowance, isLimited := w.allowanceFor(put.Key)
	if !isLimited {
		return nil
	}
	more, err := w.growthOf(ctx, put)
	if err != nil || more.Objects == 0 && (more.Bytes <= 0 || more.Bytes <= bookkeepingBytes && w.advancesDeletion) {
		return err
	}
	w.claim, err = w.tenancy.claims.Claim(ctx, allowance, more)
	return err
}

func (w *limitedWrite) endClaim(ctx context.Context) {
	if w.claim != nil {
		// The write may have happened although its client has gone.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), countTimeout)
		defer cancel()
		w.claim.End(ctx)
		w.claim = nil
	}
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

// allowanceFor reports false for a key that no limit applies to.
func (w *limitedWrite) allowanceFor(key string) (usage.Allowance, bool) {
	t := w.tenancy
	if w.resource == kinds.Projects {
		return t.allowanceOfProjects(w.object.GetLabels()[resourcemanager.OrganizationLabel]), true
	}
	at := t.Source.Mirror.Root.Parse(key)
	account, maxObjects := at.Scope(), t.Limits.ObjectsPerKind
	if !account.IsProject() {
		organization, ok := tenants.OrganizationOf(at.Namespace)
		if !ok || at.Resource != kinds.Roles && at.Resource != kinds.RoleBindings {
			return usage.Allowance{}, false
		}
		account, maxObjects = scope.ForOrganization(organization), t.Limits.OrganizationGrants
	}
	owner := t.Current(account)
	return usage.Allowance{
		Account: account, Resource: at.Resource, ObjectsAnnotation: tenants.MaxObjectsAnnotation,
		Max: usage.Amount{Objects: owner.Limit(tenants.MaxObjectsAnnotation, maxObjects), Bytes: owner.Limit(tenants.MaxBytesAnnotation, t.Limits.Bytes)},
		Used: func() usage.Amount {
			ofResource, allBytes := t.Usage.Totals(account, at.Resource)
			return usage.Amount{Objects: ofResource.Objects, Bytes: allBytes}
		},
		CatchUp: func(ctx context.Context) error {
			_, err := t.Source.Mirror.CatchUp(ctx)
			return err
		},
	}, true
}

func (t *Tenancy) allowanceOfProjects(organization string) usage.Allowance {
	account := scope.ForOrganization(organization)
	return usage.Allowance{
		Account: account, Resource: kinds.Projects, ObjectsAnnotation: tenants.MaxProjectsAnnotation,
		Max:  usage.Amount{Objects: t.Current(account).Limit(tenants.MaxProjectsAnnotation, t.Limits.Projects), Bytes: budget.Unlimited},
		Used: func() usage.Amount { return usage.Amount{Objects: t.Projects.CountProjects(organization)} },
		CatchUp: func(ctx context.Context) error {
			_, err := t.Projects.CountProjectsExactly(ctx, organization)
			return err
		},
	}
}
