package usage

import (
	"fmt"
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Shares of etcd's quota.
const (
	// Past crowdedAt, no organization may hold more than the room that is left. So the heaviest is refused first.
	crowdedAt = 0.7
	// Tenants' room ends at tenantsEndAt, except for small updates.
	tenantsEndAt = 0.9
	// What is past reservedAt is kept for deletions, and for operators to suspend and limit tenants.
	reservedAt = 0.95
	// Past fileEndsAt, the database's file must not grow, however many of its pages are free. A large value may fit none of those.
	fileEndsAt = 0.97
)

const (
	// smallWrite is more than a Lease takes, and operatorsWrite more than a Project can.
	smallWrite, operatorsWrite = 4 << 10, 64 << 10

	// fadeBy makes replaced bytes count half as much after about a minute. In a crowded etcd, they are compacted sooner.
	fadeBy = 0.99

	// quotaPerWriteRate gives a project 2 MiB a second of 8 GiB. An organization that writes four times that, from its
	// savings on, fills about crowdedAt in the ten minutes for which etcd may keep its history.
	quotaPerWriteRate = 4096
)

// Room refuses writes before etcd would, since etcd refuses everybody's, and even those that would make room.
type Room struct {
	ledger *Ledger

	mu    sync.Mutex
	space etcdclient.Space
	// added has been written since space was measured.
	added int64
	// replaced is what each organization has lately turned into history, through any replica. It fades.
	replaced map[string]float64
}

// NewRoom returns one whose Record the caller subscribes to the mirror.
func NewRoom(ledger *Ledger, space etcdclient.Space) *Room {
	return &Room{ledger: ledger, space: space, replaced: map[string]float64{}}
}

// Measured takes etcd's own figures, about once a second.
func (r *Room) Measured(space etcdclient.Space) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if space != r.space {
		r.space, r.added = space, 0
	}
	for organization := range r.replaced {
		r.replaced[organization] *= fadeBy
		if r.replaced[organization] < smallWrite {
			delete(r.replaced, organization)
		}
	}
}

// Record counts one change.
func (r *Room) Record(at keys.Location, change mirror.Change) {
	organization := r.ledger.OrganizationOf(at)
	r.mu.Lock()
	defer r.mu.Unlock()
	if change.New != nil && change.Revision > r.space.Revision {
		r.added += change.New.Size
	}
	if change.Old != nil && organization != "" {
		r.replaced[organization] += float64(change.Old.Size)
	}
}

// WriteRate is how many bytes a second a project may write by default.
func (r *Room) WriteRate() int64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(1, r.space.Quota/quotaPerWriteRate)
}

// Write is a value that a client is about to store.
type Write struct {
	// IsOperators is true at the platform, and for a member of system:masters.
	IsOperators bool
	// Organization is empty outside tenants.
	Organization string
	Size         int64
	Growth       Amount
}

var errNoRoom = apistatus.Errorf(http.StatusInsufficientStorage,
	"the server's database is full, and keeps what is left for deletions: delete something, or ask the platform's operators for more room")

// Check returns the refusal of a write, if any.
func (r *Room) Check(w Write) error {
	r.mu.Lock()
	space, added, replaced := r.space, r.added+w.Size, r.replaced[w.Organization]
	r.mu.Unlock()
	quota, used := float64(space.Quota), float64(space.InUse+added)
	left := tenantsEndAt*quota - used
	isFileFull := float64(space.Size+added) > fileEndsAt*quota
	switch {
	case used < crowdedAt*quota && !isFileFull, w.IsOperators && w.Size <= operatorsWrite:
		return nil
	case used >= reservedAt*quota, isFileFull && w.Size > smallWrite:
		return errNoRoom
	case used < crowdedAt*quota, w.IsOperators, w.Size <= smallWrite && w.Growth.Objects == 0:
		return nil
	case left <= 0:
		return errNoRoom
	case w.Growth.Bytes > 0 && float64(r.ledger.BytesOfOrganization(w.Organization)) > left:
		return apistatus.Errorf(http.StatusInsufficientStorage,
			"the server's database is full for %s, which stores more than the room that is left for all: delete something, or ask the platform's operators for more room",
			scope.ForOrganization(w.Organization))
	case replaced > left:
		return apierrors.NewTooManyRequests(fmt.Sprintf(
			"the server's database is filling up, and %s has written most to it lately: try again later", scope.ForOrganization(w.Organization)), 5)
	default:
		return nil
	}
}
