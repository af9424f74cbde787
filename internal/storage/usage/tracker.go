// Package usage follows etcd with one watch and counts what each tenant stores.
// The counts enforce limits, size requests for fairness, and tell the controllers
// which kinds a project holds, and so which keys to purge.
package usage

import (
	"context"
	"maps"
	"path"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// PlatformSegment takes a project's place in the platform's own keys. No project can have this name.
const PlatformSegment = "_platform"

// Amount is how much of one resource a tenant stores.
type Amount struct{ Objects, Bytes int64 }

// Tracker holds the counts. An organization is charged for its platform namespace.
type Tracker struct {
	// Latest returns a revision that includes every acknowledged write. By default it asks the cluster.
	Latest func(context.Context) (int64, error)

	client *clientv3.Client
	prefix string

	mu       sync.RWMutex
	ledger   *ledger
	revision int64
	advanced chan struct{} // Closed and replaced whenever revision moves.
}

type ledger struct {
	accounts map[scope.Scope]map[schema.GroupResource]Amount
	// changed is the last revision to touch each resource since scanned, in any tenant.
	changed map[schema.GroupResource]int64
	scanned int64
}

// NewTracker returns a tracker of the keys under --etcd-prefix. It is empty until it runs.
func NewTracker(client *clientv3.Client, etcdPrefix string) *Tracker {
	t := &Tracker{
		client:   client,
		prefix:   strings.TrimSuffix(path.Join("/", etcdPrefix), "/"),
		ledger:   &ledger{},
		advanced: make(chan struct{}),
	}
	t.Latest = t.askCluster
	return t
}

func (t *Tracker) askCluster(ctx context.Context) (int64, error) {
	response, err := t.client.Get(ctx, t.prefix+"/", clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return response.Header.Revision, nil
}

// HasSynced reports whether the first scan has finished.
func (t *Tracker) HasSynced() bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.revision > 0
}

// Of returns what a tenant stores, by resource.
func (t *Tracker) Of(s scope.Scope) map[schema.GroupResource]Amount {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return maps.Clone(t.ledger.accounts[s])
}

// Totals returns what a tenant stores of one resource, and its bytes of all resources.
func (t *Tracker) Totals(s scope.Scope, resource schema.GroupResource) (amount Amount, allBytes int64) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	account := t.ledger.accounts[s]
	for _, amount := range account {
		allBytes += amount.Bytes
	}
	return account[resource], allBytes
}

// LastChange returns a revision after which resource has not changed, as far as the tracker has seen.
func (t *Tracker) LastChange(resource schema.GroupResource) int64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return max(t.ledger.changed[resource], t.ledger.scanned)
}

// CatchUp waits until the counts include every write acknowledged before the call,
// and returns etcd's revision at the call.
func (t *Tracker) CatchUp(ctx context.Context) (int64, error) {
	latest, err := t.Latest(ctx)
	if err != nil {
		return 0, err
	}
	for patience := 5 * time.Millisecond; ; {
		t.mu.RLock()
		reached, advanced := t.revision >= latest, t.advanced
		t.mu.RUnlock()
		if reached {
			return latest, nil
		}
		select {
		case <-advanced:
		case <-time.After(patience):
			// The last write may lie outside the prefix, where the watch hears nothing of it.
			if err := t.client.RequestProgress(clientv3.WithRequireLeader(ctx)); err != nil {
				return 0, err
			}
			patience = min(2*patience, time.Second)
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

// record adds delta to the accounts that the key, taken from below the prefix, belongs to.
func (l *ledger) record(key string, delta Amount, revision int64) {
	resource, rest, ok := kinds.ParseStorageKey(key)
	if !ok {
		return
	}
	l.changed[resource] = revision
	segment, rest, ok := strings.Cut(rest, "/")
	if !ok {
		return
	}
	if segment != PlatformSegment {
		l.charge(scope.ForProject(segment), resource, delta)
		return
	}
	l.charge(scope.ForPlatform(), resource, delta)
	if namespace, _, namespaced := strings.Cut(rest, "/"); namespaced {
		if organization, ok := tenants.OrganizationOf(namespace); ok {
			l.charge(scope.ForOrganization(organization), resource, delta)
		}
	}
}

func (l *ledger) charge(s scope.Scope, resource schema.GroupResource, delta Amount) {
	account := l.accounts[s]
	if account == nil {
		account = map[schema.GroupResource]Amount{}
		l.accounts[s] = account
	}
	amount := Amount{Objects: account[resource].Objects + delta.Objects, Bytes: account[resource].Bytes + delta.Bytes}
	if amount.Objects > 0 {
		account[resource] = amount
		return
	}
	delete(account, resource)
	if len(account) == 0 {
		delete(l.accounts, s)
	}
}
