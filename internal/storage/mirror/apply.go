package mirror

import (
	"cmp"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// apply relies on etcd never splitting a revision between two responses.
func (m *Mirror) apply(response *etcdserverpb.WatchResponse) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	known, lastEvent := m.Revision(), m.lastEvent
	revision, now, get := known, time.Now(), m.getLocked
	if len(response.Events) == 0 {
		revision = max(revision, response.Header.Revision)
	}
	for _, event := range response.Events {
		if event.Kv.ModRevision <= lastEvent {
			continue
		}
		if event.Kv.ModRevision <= known {
			return errRestored // etcd had said that nothing happened here.
		}
		revision, m.lastEvent = event.Kv.ModRevision, event.Kv.ModRevision
		record := newRecord(event.Kv)
		at := m.Root.Parse(record.Key)
		c := m.collectionLocked(at)
		if c.held {
			record = m.packed(at, record)
		} else {
			record = m.withoutValue(record)
		}
		change := Change{Revision: revision}
		if event.Type == mvccpb.PUT {
			change.New = record
			change.Old, _ = m.records.ReplaceOrInsert(record)
		} else {
			change.Old, _ = m.records.Delete(record)
		}
		if change.Old == nil && change.New == nil {
			continue
		}
		organization := m.organizationOf(at, change)
		m.witnesses.consider(record.Key, revision)
		m.noteLocked(at, change)
		if c.held && change.Old != nil && !change.Old.IsHeld() && event.PrevKv != nil {
			change.Old = newRecord(event.PrevKv) // etcd may compact it before a watcher or the follower gets to it.
		}
		m.history.add(at, organization, c, change, now)
		change.New = m.forQueuesLocked(at, change.New)
		if m.follower != nil {
			m.follower.Changed(at, change, get)
		}
		c.offer(at, change, organization)
		m.offerToCirclesLocked(at, c, change)
		if change.New == nil {
			m.endLifetimeLocked(record.Key)
		}
		if change.New == nil && at.Resource == kinds.Projects {
			m.residents.forgetIfEmpty(at.Name)
		}
		m.makeRoomLocked(at.Segment)
	}
	m.advanceLocked(revision)
	return nil
}

// organizationOf returns the organization whose own object changed, if it is known to be one's: a Project, or a grant.
func (m *Mirror) organizationOf(at keys.Location, change Change) string {
	if at.Resource == kinds.Projects && m.OwnerOf != nil {
		return m.OwnerOf(at.Name, cmp.Or(change.Old, change.New).Created)
	}
	return organizationOfNamespace(at)
}

func organizationOfNamespace(at keys.Location) string {
	if organization, ok := tenants.OrganizationOf(at.Namespace); ok && at.Segment == keys.PlatformSegment {
		return organization
	}
	return ""
}

// noteLocked counts a change, and tells the subscribers.
func (m *Mirror) noteLocked(at keys.Location, change Change) {
	c := m.collectionLocked(at)
	c.lastChange = max(c.lastChange, change.Revision)
	m.countLocked(at, change.Old, change.New)
	if m.IsMarker(at) {
		m.noteMarkerLocked(at, change)
	}
	for _, subscriber := range m.subscribers {
		(*subscriber)(at, change)
	}
}

func (m *Mirror) advanceLocked(revision int64) {
	m.revision.Store(revision)
	close(m.advanced)
	m.advanced = make(chan struct{})
}
