// Package usage counts what each tenant stores. The counts enforce limits, size requests
// for fairness, and say which kinds a project holds.
package usage

import (
	"slices"
	"sync"
	"unique"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Amount is how much of one resource a tenant stores.
type Amount struct{ Objects, Bytes int64 }

// Ledger holds the counts. An organization is charged for its platform namespace.
type Ledger struct {
	mu       sync.RWMutex
	accounts map[scope.Scope]account
	// owners has each project's organization, and ofProjects each organization's bytes over all of them.
	owners     map[string]unique.Handle[string]
	ofProjects map[string]bytesOf
}

// bytesOf keeps Events apart, since they have room of their own.
type bytesOf struct{ objects, events int64 }

// account is a slice because most tenants use a few kinds, and a map would cost each of them several times as much.
type account []line

type line struct {
	resource unique.Handle[schema.GroupResource]
	Amount
}

// NewLedger returns an empty ledger. Subscribe its Record to a mirror that has not yet run.
func NewLedger() *Ledger {
	return &Ledger{accounts: map[scope.Scope]account{}, owners: map[string]unique.Handle[string]{}, ofProjects: map[string]bytesOf{}}
}

// SetOwner says whose a project is, which its keys do not. The organization is empty once the project has gone.
func (l *Ledger) SetOwner(project, organization string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	lines := l.accounts[scope.ForProject(project)]
	for _, line := range lines {
		l.chargeOwner(project, line.resource.Value(), -line.Bytes)
	}
	delete(l.owners, project)
	if organization != "" {
		l.owners[project] = unique.Make(organization)
		for _, line := range lines {
			l.chargeOwner(project, line.resource.Value(), line.Bytes)
		}
	}
}

func (l *Ledger) chargeOwner(project string, resource schema.GroupResource, bytes int64) {
	owner, ok := l.owners[project]
	if !ok {
		return
	}
	total := l.ofProjects[owner.Value()]
	if resource == kinds.Events {
		total.events += bytes
	} else {
		total.objects += bytes
	}
	l.ofProjects[owner.Value()] = total
	if total == (bytesOf{}) {
		delete(l.ofProjects, owner.Value())
	}
}

// BytesOfProjects returns what all of an organization's projects store, but for their Events.
func (l *Ledger) BytesOfProjects(organization string) int64 {
	l.mu.RLock()
	defer l.mu.RUnlock()
	return l.ofProjects[organization].objects
}

// BytesOfOrganization adds those Events, and the organization's own grants.
func (l *Ledger) BytesOfOrganization(organization string) int64 {
	_, grants := l.Totals(scope.ForOrganization(organization), schema.GroupResource{})
	l.mu.RLock()
	defer l.mu.RUnlock()
	return grants + l.ofProjects[organization].objects + l.ofProjects[organization].events
}

// OrganizationOf returns the organization that an object belongs to, if any does.
func (l *Ledger) OrganizationOf(at keys.Location) string {
	if organization, ok := tenants.OrganizationOf(at.Namespace); ok && at.Segment == keys.PlatformSegment {
		return organization
	}
	project := at.Segment
	if at.Resource == kinds.Projects {
		project = at.Name
	}
	l.mu.RLock()
	defer l.mu.RUnlock()
	if owner, ok := l.owners[project]; ok {
		return owner.Value()
	}
	return ""
}

// Record counts one change.
func (l *Ledger) Record(at keys.Location, change mirror.Change) {
	if at.Segment == "" {
		return
	}
	var delta Amount
	if change.New != nil {
		delta = Amount{Objects: 1, Bytes: change.New.Size}
	}
	if change.Old != nil {
		delta = Amount{Objects: delta.Objects - 1, Bytes: delta.Bytes - change.Old.Size}
	}
	if delta == (Amount{}) {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.charge(at.Scope(), at.Resource, delta)
	l.chargeOwner(at.Segment, at.Resource, delta.Bytes)
	if organization, ok := tenants.OrganizationOf(at.Namespace); ok && at.Segment == keys.PlatformSegment {
		l.charge(scope.ForOrganization(organization), at.Resource, delta)
	}
}

// Measured counts the size of an object that Record had to count with none.
func (l *Ledger) Measured(at keys.Location, size int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.charge(at.Scope(), at.Resource, Amount{Bytes: size})
	l.chargeOwner(at.Segment, at.Resource, size)
}

func (l *Ledger) charge(s scope.Scope, resource schema.GroupResource, delta Amount) {
	lines := l.accounts[s]
	at := slices.IndexFunc(lines, func(line line) bool { return line.resource.Value() == resource })
	if at < 0 {
		at, lines = len(lines), slices.Concat(lines, account{{resource: unique.Make(resource)}}) // append would leave room to spare.
	}
	lines[at].Objects += delta.Objects
	lines[at].Bytes += delta.Bytes
	if lines[at].Objects == 0 {
		lines = slices.Delete(lines, at, at+1)
	}
	if len(lines) == 0 {
		delete(l.accounts, s)
	} else {
		l.accounts[s] = lines
	}
}

// Of returns what a tenant stores, by resource.
func (l *Ledger) Of(s scope.Scope) map[schema.GroupResource]Amount {
	l.mu.RLock()
	defer l.mu.RUnlock()
	amounts := map[schema.GroupResource]Amount{}
	for _, line := range l.accounts[s] {
		amounts[line.resource.Value()] = line.Amount
	}
	return amounts
}

// Totals returns what a tenant stores of one resource, and its bytes of all resources but Events.
func (l *Ledger) Totals(s scope.Scope, resource schema.GroupResource) (amount Amount, allBytes int64) {
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, line := range l.accounts[s] {
		if line.resource.Value() != kinds.Events {
			allBytes += line.Bytes
		}
		if line.resource.Value() == resource {
			amount = line.Amount
		}
	}
	return amount, allBytes
}
