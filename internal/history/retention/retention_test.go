package retention

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/limits"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const day = 24 * time.Hour

// newKeeper knows the organization acme, with the projects a and b. Its other projects have been deleted.
func newKeeper(t *testing.T, organizationsAnnotations map[string]string) *Keeper {
	acme := tenantstest.Organization("acme", tenants.Active)
	acme.Annotations = labels.Merge(acme.Annotations, organizationsAnnotations)
	directory := tenantstest.Directory(t, acme, tenantstest.Project("a", "acme", tenants.Active), tenantstest.Project("b", "acme", tenants.Active))
	db, err := database.Open(database.Location{File: filepath.Join(t.TempDir(), "history.db")})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	require.NoError(t, db.Prepare(t.Context(), "ours"))
	return &Keeper{Finder: whose.Finder{Directory: directory}, DB: db, HasRoom: func() bool { return true }}
}

// add gives a project changes of about 1 KiB, and an entry for each.
func (k *Keeper) add(t *testing.T, project string, count int, when time.Time, event database.Event) database.Tenant {
	tenant := database.Tenant{UID: types.UID("gone-" + project), Name: project, Organization: k.Directory.Cached(scope.ForOrganization("acme")).UID, OrganizationName: "acme"}
	if live := k.Directory.Cached(scope.ForProject(project)); live != nil {
		tenant.UID = live.UID
	}
	require.NoError(t, k.DB.Write(t.Context(), func(tx *database.Tx) (err error) {
		for range count {
			tx.Revision++
			change := database.Change{Tenant: tenant, Revision: tx.Revision, Key: "k", Time: database.TimeOf(when), OldValue: make([]byte, 823), Event: event}
			err = errors.Join(err, tx.AddChanges([]database.Change{change}), tx.PutEntries([]*database.Entry{{Tenant: tenant}}, when))
		}
		return err
	}))
	return tenant
}

// kept counts a tenant's changes, and its entries.
func (k *Keeper) kept(t *testing.T, tenant database.Tenant) [2]int {
	account, err := k.DB.Account(t.Context(), tenant.UID)
	require.NoError(t, err)
	entries, _, err := k.DB.Entries(t.Context(), database.Query{Tenant: tenant, Limit: 1000})
	require.NoError(t, err)
	return [2]int{int(account.Bytes >> 10), len(entries)}
}

func TestEachThingHasItsTime(t *testing.T) {
	k, start := newKeeper(t, nil), time.Now()
	live := k.add(t, "a", 2, start, database.Event{})
	gone := k.add(t, "gone", 1, start, database.Event{Ending: &database.Terms{Annotations: map[string]string{limits.HistoryDays.Annotation(): "40"}}})
	k.add(t, "a", 1, start.Add(2*day), database.Event{})
	for _, test := range []struct {
		after      time.Duration
		live, gone [2]int
	}{
		{after: 6 * day, live: [2]int{3, 3}, gone: [2]int{1, 1}},
		{after: 8 * day, live: [2]int{1, 3}, gone: [2]int{1, 1}},
		{after: 30 * day, live: [2]int{0, 3}, gone: [2]int{1, 1}},
		{after: 31 * day, live: [2]int{0, 1}, gone: [2]int{1, 0}},
		{after: 41 * day},
	} {
		require.NoError(t, k.Expire(t.Context(), start.Add(test.after)))
		assert.Equal(t, [][2]int{test.live, test.gone}, [][2]int{k.kept(t, live), k.kept(t, gone)}, test.after)
	}

	require.NoError(t, k.Expire(t.Context(), start.Add(41*day)))
	var left []string
	for account, err := range k.DB.Accounts(t.Context()) {
		require.NoError(t, err)
		left = append(left, fmt.Sprint(account.Name, " from ", account.Floor.Revision))
	}
	assert.Equal(t, []string{"a from 4"}, left, "a project that lives must remember what it has let go")
}

func TestAnOrganizationOverItsLimitLosesFromItsHeaviest(t *testing.T) {
	k := newKeeper(t, map[string]string{limits.TotalHistoryBytes.Annotation(): "100Ki"})
	quiet, deleted := k.add(t, "a", 10, time.Now(), database.Event{}), k.add(t, "gone", 200, time.Now(), database.Event{})
	loud := k.add(t, "b", 30, time.Now(), database.Event{})
	require.NoError(t, k.Limit(t.Context(), []database.Tenant{loud}))
	assert.Equal(t, [][2]int{{10, 10}, {30, 30}, {60, 200}}, [][2]int{k.kept(t, quiet), k.kept(t, loud), k.kept(t, deleted)})
}
