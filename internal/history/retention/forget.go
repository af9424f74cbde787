package retention

import (
	"cmp"
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// Forget erases all of a tenant's old values up to a revision, and returns how many there were. For an organization, that includes its projects'.
func (k *Keeper) Forget(ctx context.Context, tenant database.Tenant, upTo int64) (erased int64, _ error) {
	all := []types.UID{tenant.UID}
	if !tenant.IsProject() {
		for account, err := range k.DB.AccountsIn(ctx, tenant.UID) {
			if err != nil {
				return 0, err
			}
			all = append(all, account.UID)
		}
	}
	for _, uid := range all {
		// First, so that nobody can read what is left if this is cut short.
		err := k.DB.Write(ctx, func(tx *database.Tx) error {
			return tx.RaiseFloor(uid, database.Mark{Revision: upTo, Time: database.TimeOf(time.Now())})
		})
		if err == nil {
			err = k.dropWhile(ctx, uid, func(change database.Change) bool {
				if change.HasOldValue && change.Revision <= upTo {
					erased++
				}
				return change.Revision <= upTo
			})
		}
		if err != nil {
			return erased, err
		}
	}
	return erased, k.DB.GiveBack(ctx)
}

// ForgetSome erases the old values of some objects in a project. Their changes stay, so the rest can still be rebuilt.
func (k *Keeper) ForgetSome(ctx context.Context, project database.Tenant, selects func(keys.Location) bool) (erased int64, _ error) {
	var batch []database.Change
	var bytes int64
	erase := func() error {
		defer func() { batch, bytes = nil, 0 }()
		return k.DB.Write(ctx, func(tx *database.Tx) error { return tx.ReplaceOldValues(batch) })
	}
	for change, err := range k.DB.Changes(ctx, project.UID, 0, math.MaxInt64) {
		if at := k.Source.Mirror.Root.Parse(change.Key); err == nil && change.HasOldValue && at.Scope().IsProject() && selects(at) {
			change.Tenant = project
			batch, bytes, erased = append(batch, change), bytes+change.Size, erased+1
		}
		if err == nil && (bytes >= dropBytes || len(batch) >= dropChanges) {
			err = erase()
		}
		if err != nil {
			return erased, err
		}
	}
	return erased, cmp.Or(erase(), k.DB.GiveBack(ctx))
}

// Resources returns those of which a project has changes, among some objects.
func (k *Keeper) Resources(ctx context.Context, project database.Tenant, selects func(keys.Location) bool) ([]schema.GroupResource, error) {
	found := sets.New[schema.GroupResource]()
	for change, err := range k.DB.Changes(ctx, project.UID, 0, math.MaxInt64) {
		if err != nil {
			return nil, err
		}
		if at := k.Source.Mirror.Root.Parse(change.Key); at.Scope().IsProject() && selects(at) {
			found.Insert(at.Resource)
		}
	}
	return found.UnsortedList(), nil
}
