// Package retention lets history go: when it is old, when a tenant has too much, and when its owner asks.
package retention

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
)

const (
	limitEvery  = 5 * time.Second
	expireEvery = time.Hour
	// dropBytes and dropChanges keep a transaction short.
	dropBytes, dropChanges = 4 << 20, 2000
	// spared is what an organization may keep while the disk is nearly full.
	spared = 128 << 20
)

// Keeper needs its exported fields.
type Keeper struct {
	whose.Finder
	DB *database.DB
	// HasRoom is false when the database's disk is getting full.
	HasRoom func() bool

	mu    sync.Mutex
	grown map[types.UID]database.Tenant
}

// NoteGrowth has a tenant's limits looked at soon.
func (k *Keeper) NoteGrowth(tenant database.Tenant) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.grown == nil {
		k.grown = map[types.UID]database.Tenant{}
	}
	k.grown[tenant.UID] = tenant
}

// RunLimits is for every replica, since each knows which tenants it has added to.
func (k *Keeper) RunLimits(ctx context.Context) {
	every(ctx, limitEvery, func(ctx context.Context) error {
		k.mu.Lock()
		grown := k.grown
		k.grown = nil
		k.mu.Unlock()
		err := k.Limit(ctx, slices.Collect(maps.Values(grown)))
		if err != nil {
			for _, tenant := range grown {
				k.NoteGrowth(tenant)
			}
		}
		return cmp.Or(err, k.makeRoom(ctx))
	})
}

// RunExpiry is for one replica.
func (k *Keeper) RunExpiry(ctx context.Context) {
	var expired time.Time
	every(ctx, limitEvery, func(ctx context.Context) error {
		if time.Since(expired) < expireEvery {
			return nil
		}
		err := k.Expire(ctx, time.Now())
		if err == nil {
			expired = time.Now()
		}
		return err
	})
}

func every(ctx context.Context, period time.Duration, task func(context.Context) error) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		// The recorder reports a database that is away.
		if err := task(ctx); err != nil && ctx.Err() == nil && !errors.Is(err, database.ErrAway) {
			klog.FromContext(ctx).Error(err, "Cannot let old history go; will retry")
		}
	}, period)
}

// Days returns a limit in days as a duration. It is capped far beyond any use, and short of an overflow.
func Days(limit limits.InForce) time.Duration {
	return time.Duration(min(limit.Value, 50_000)) * 24 * time.Hour
}

// scaled raises a limit on old values in step with one on objects, so that a full tenant can still be deleted and brought back.
func scaled(tenant *tenants.Tenant, limit, ofObjects *limits.Limit) int64 {
	factor := max(1, float64(tenant.Limit(ofObjects).Value)/float64(tenant.Defaults.Of(ofObjects)))
	return tenant.LimitOr(limit, int64(min(factor*float64(tenant.Defaults.Of(limit)), limits.Unlimited))).Value
}

// Limit holds some tenants, and their organizations, to their limits on bytes.
func (k *Keeper) Limit(ctx context.Context, some []database.Tenant) error {
	if len(some) == 0 {
		return nil
	}
	busy, err := k.DB.BusyOrganizations(ctx)
	if err != nil {
		return err
	}
	// A restore makes old values itself, which must not push out those that it has yet to read.
	slack := func(tenant database.Tenant) int64 {
		if slices.Contains(busy, tenant.Organization) {
			return 2
		}
		return 1
	}
	organizations := map[types.UID]database.Tenant{}
	for _, tenant := range some {
		account, err := k.DB.Account(ctx, tenant.UID)
		if err != nil {
			return err
		}
		own := k.LimitsOf(tenant, account.Terms)
		limit := slack(tenant) * scaled(own, limits.HistoryBytes, limits.Bytes)
		if own.Limit(limits.HistoryDays).Value == 0 {
			limit = 0
		}
		if err := k.shed(ctx, tenant.UID, account.Bytes-limit); err != nil {
			return err
		}
		organizations[tenant.Organization] = tenant
	}
	for _, tenant := range organizations {
		limit, err := k.limitOfOrganization(ctx, tenant)
		if err == nil {
			err = k.limitOrganization(ctx, tenant.Organization, slack(tenant)*limit)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (k *Keeper) limitOfOrganization(ctx context.Context, of database.Tenant) (int64, error) {
	account, err := k.DB.Account(ctx, of.Organization)
	organization := k.OrganizationOf(of, account.Terms)
	limit := scaled(organization, limits.TotalHistoryBytes, limits.TotalBytes)
	if organization.LimitOr(limits.TotalHistoryBytes, -1).Value < 0 {
		// Raising one project's limit would do nothing if its organization's stayed below it.
		if project := k.Live(of); project != nil {
			limit = max(limit, scaled(project, limits.HistoryBytes, limits.Bytes))
		}
	}
	return limit, err
}

// limitOrganization takes from whichever of its tenants has most.
func (k *Keeper) limitOrganization(ctx context.Context, organization types.UID, limit int64) error {
	for {
		bytes, err := k.DB.BytesIn(ctx, organization)
		if err != nil || bytes <= limit {
			return err
		}
		heaviest, err := k.DB.HeaviestIn(ctx, organization)
		if heaviest == nil {
			return err
		}
		if err := k.shed(ctx, heaviest.UID, min(bytes-limit, max(heaviest.Bytes/2, 1))); err != nil {
			return err
		}
	}
}

// makeRoom takes from the heaviest organization, so that its history does not end everybody's.
func (k *Keeper) makeRoom(ctx context.Context) error {
	for !k.HasRoom() {
		heaviest, err := k.DB.HeaviestOrganization(ctx)
		if heaviest == nil || heaviest.Bytes <= spared {
			return err
		}
		if err := cmp.Or(k.limitOrganization(ctx, heaviest.UID, max(spared, heaviest.Bytes-spared)), k.DB.GiveBack(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// shed drops at least so many bytes of a tenant's oldest changes.
func (k *Keeper) shed(ctx context.Context, tenant types.UID, bytes int64) error {
	if bytes <= 0 {
		return nil
	}
	return k.dropWhile(ctx, tenant, func(change database.Change) bool {
		isDue := bytes > 0
		bytes -= change.Size
		return isDue
	})
}

func (k *Keeper) dropWhile(ctx context.Context, tenant types.UID, isDue func(database.Change) bool) error {
	var upTo database.Mark
	var bytes, changes int64
	drop := func() error {
		if changes == 0 {
			return nil
		}
		bytes, changes = 0, 0
		return k.DB.Write(ctx, func(tx *database.Tx) error { return tx.DropChanges(tenant, upTo) })
	}
	// Most tenants have nothing due, and one row shows that.
	if first, err := k.DB.NextChange(ctx, tenant, 0); first == nil || !isDue(database.Change{Revision: first.Revision, Time: first.Time}) {
		return err
	}
	for change, err := range k.DB.Changes(ctx, tenant, 0, math.MaxInt64) {
		if err != nil {
			return err
		}
		if !isDue(change) {
			break
		}
		upTo, bytes, changes = database.Mark{Revision: change.Revision, Time: change.Time}, bytes+change.Size, changes+1
		if bytes >= dropBytes || changes >= dropChanges {
			if err := drop(); err != nil {
				return err
			}
		}
	}
	return drop()
}

// Expire drops whatever has had its time.
func (k *Keeper) Expire(ctx context.Context, now time.Time) error {
	for account, err := range k.DB.Accounts(ctx) {
		if err == nil {
			err = k.expire(ctx, account, now)
		}
		if err != nil {
			return err
		}
	}
	return k.DB.GiveBack(ctx)
}

func (k *Keeper) expire(ctx context.Context, account database.Account, now time.Time) error {
	own := k.LimitsOf(account.Tenant, account.Terms)
	// An entry may go on counting repeats after it is stored.
	expired := now.Add(-Days(own.Limit(limits.ActivityDays)) - database.MaxSpan)
	if ending := account.Ending.Time.Go(); account.IsDeleted() && account.Bytes > 0 && ending.Before(expired) {
		expired = ending // An undelete needs to know whose access was revoked after that.
	}
	if err := k.DB.DropEntries(ctx, account.UID, expired); err != nil {
		return err
	}
	if account.Bytes == 0 && k.Live(account.Tenant) == nil {
		return k.DB.Write(ctx, func(tx *database.Tx) error { return tx.CloseAccount(account.UID) })
	}
	if job, err := k.DB.NextJob(ctx, account.Organization); job != nil || err != nil {
		return err
	}
	// Those below the floor are what an erasure that was cut short has left.
	oldest := database.TimeOf(now.Add(-Days(own.Limit(limits.HistoryDays))))
	return k.dropWhile(ctx, account.UID, func(c database.Change) bool { return c.Time < oldest || c.Revision <= account.Floor.Revision })
}
