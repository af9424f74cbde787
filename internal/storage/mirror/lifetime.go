package mirror

import (
	"errors"
	"fmt"

	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
)

// ErrTenantGone ends a watcher whose tenant has been deleted. It has had all of that tenant's changes.
var ErrTenantGone = errors.New("the watcher's tenant has been deleted")

// CheckLasts fails if the mirror shows that a lifetime has ended. The mirror only moves on, so what was read from it before
// a check that passes is that tenant's.
func (m *Mirror) CheckLasts(lifetime etcdclient.Lifetime) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	_, err := m.startOfLocked(lifetime)
	return err
}

// CheckLastsSince also fails, with ErrExpired, if an earlier tenant may have had the name at a revision.
func (m *Mirror) CheckLastsSince(lifetime etcdclient.Lifetime, revision int64) error {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.checkLastsSinceLocked(lifetime, revision)
}

func (m *Mirror) checkLastsSinceLocked(lifetime etcdclient.Lifetime, revision int64) error {
	start, err := m.startOfLocked(lifetime)
	if err == nil && revision < start {
		return fmt.Errorf("%w: %d is from before %s was created", ErrExpired, revision, lifetime.Tenant)
	}
	return err
}

func (m *Mirror) startOfLocked(lifetime etcdclient.Lifetime) (revision int64, _ error) {
	if lifetime == (etcdclient.Lifetime{}) {
		return 0, nil
	}
	tenant, _ := m.records.Get(&Record{Key: lifetime.Key})
	if tenant == nil || tenant.Created > lifetime.Revision {
		return 0, lifetime.Ended()
	}
	return tenant.Created, nil
}

// endLifetimeLocked comes before the next change, which may be a later tenant's.
func (m *Mirror) endLifetimeLocked(deletedKey string) {
	for w := range m.mortal[deletedKey] {
		w.end(ErrTenantGone)
	}
}
