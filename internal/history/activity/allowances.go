package activity

import (
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	"github.com/tenantplane/tenantplane/internal/history/database"
)

// No entry is dropped before its time, so what bounds a tenant's part of the database is how many it gets in a day.
// Past that, the actors who have had many are summarized. The others are still listed, so a flood hides nobody else.
const (
	// projectsPerOrganization is how many projects' allowances an organization has, for all of its own.
	projectsPerOrganization = 4
	// perActor is what each actor has after the allowance is used up.
	perActor = 1000
	// An entry counts once more for each bytesPerEntry of its texts.
	bytesPerEntry = 400
)

// level is how much an entry leaves out.
type level int

const (
	inFull level = iota
	// byKind names no object.
	byKind
	// byActor names no kind either, since a tenant can make those up, and takes all service accounts for one.
	byActor
)

func (l level) summarize(e *database.Entry) {
	d := e.Details
	e.Namespace, e.Name, e.Deleted = "", "", ""
	e.Details = database.Details{IsSummary: true, IsRefused: d.IsRefused, Impersonator: d.Impersonator, Provider: d.Provider, Restore: d.Restore}
	if l == byActor {
		e.Resource = ""
		if isServiceAccount(e.Actor) {
			e.Actor = serviceaccount.AllServiceAccountsGroup
		}
	}
}

func isServiceAccount(name string) bool {
	return strings.HasPrefix(name, serviceaccount.ServiceAccountUsernamePrefix)
}

// allowances counts one day's entries, on this replica.
type allowances struct {
	day            time.Time
	byTenant       map[types.UID]int64
	byOrganization map[types.UID]*overflow
}

// overflow is an organization's count, and what it has had past its allowance.
type overflow struct {
	all, past int64
	byActor   map[string]int64
	// kinds has each actor's kinds that have been summarized.
	kinds map[[2]string]bool
}

// spend takes an entry that repeats none.
func (a *allowances) spend(e *database.Entry, bytes int, perDay int64, now time.Time) level {
	if day := now.Truncate(24 * time.Hour); !day.Equal(a.day) {
		*a = allowances{day: day, byTenant: map[types.UID]int64{}, byOrganization: map[types.UID]*overflow{}}
	}
	o, cost := a.byOrganization[e.Tenant.Organization], int64(1+bytes/bytesPerEntry)
	if o == nil {
		o = &overflow{}
		a.byOrganization[e.Tenant.Organization] = o
	}
	if a.byTenant[e.Tenant.UID] < perDay && o.all/projectsPerOrganization < perDay {
		a.byTenant[e.Tenant.UID] += cost
		o.all += cost
		return inFull
	}
	return o.spend(e, cost, max(perDay, perActor))
}

// spend takes an entry past the allowance. A tenant can make any number of service accounts, so those share one more allowance.
func (o *overflow) spend(e *database.Entry, cost, shared int64) level {
	if o.byActor == nil {
		o.byActor, o.kinds = map[string]int64{}, map[[2]string]bool{}
	}
	isAccount, kind := isServiceAccount(e.Actor), [2]string{e.Actor, e.Resource}
	switch {
	case o.byActor[e.Actor] < perActor && (!isAccount || o.past < shared):
		o.byActor[e.Actor] += cost
		if isAccount {
			o.past += cost
		}
		return inFull
	case o.kinds[kind] || len(o.kinds) < perActor:
		o.kinds[kind] = true
		return byKind
	default:
		return byActor
	}
}
