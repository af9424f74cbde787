package budget

import (
	"cmp"
	"maps"
	"net/http"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// TopPath is where the platform serves its Top, as JSON.
const TopPath = "/top-tenants"

const (
	topMinutes = 5
	// When a minute has maxRows tenants, it keeps only the keptRows heaviest by each measure.
	maxRows  = 2000
	keptRows = 100
)

// Tally is what a tenant has used.
type Tally struct {
	Requests int64 `json:"requests"`
	// CPUSeconds is how long its requests held turns.
	CPUSeconds    float64 `json:"cpuSeconds"`
	BytesSent     int64   `json:"bytesSent"`
	BytesWritten  int64   `json:"bytesWritten"`
	WatchesOpened int64   `json:"watchesOpened"`
	Refusals      int64   `json:"refusals"`
}

func (t *Tally) add(more Tally) {
	t.Requests += more.Requests
	t.CPUSeconds += more.CPUSeconds
	t.BytesSent += more.BytesSent
	t.BytesWritten += more.BytesWritten
	t.WatchesOpened += more.WatchesOpened
	t.Refusals += more.Refusals
}

func (a *account) count(more Tally) {
	a.tally.add(more)
	a.group.tally.add(more)
}

// Row is a project, an organization with all its projects, or a user outside any tenant.
type Row struct {
	Kind scope.Type `json:"kind"`
	Name string     `json:"name"`
	// Organization is set for a project.
	Organization string `json:"organization,omitempty"`
	Tally
	// OpenWatches is how many there are now.
	OpenWatches int64 `json:"openWatches"`
}

// Top is the heaviest tenants of one replica, by any measure.
type Top struct {
	Since   time.Time `json:"since"`
	Tenants []Row     `json:"tenants"`
}

// Measures are the ways to rank rows.
var Measures = map[string]func(Row) float64{
	"cpu":      func(r Row) float64 { return r.CPUSeconds },
	"requests": func(r Row) float64 { return float64(r.Requests) },
	"sent":     func(r Row) float64 { return float64(r.BytesSent) },
	"written":  func(r Row) float64 { return float64(r.BytesWritten) },
	"watches":  func(r Row) float64 { return float64(max(r.OpenWatches, r.WatchesOpened)) },
	"refusals": func(r Row) float64 { return float64(r.Refusals) },
}

// Rank sorts rows by a measure, heaviest first.
func Rank(rows []Row, measure func(Row) float64) {
	slices.SortFunc(rows, func(a, b Row) int {
		return cmp.Or(cmp.Compare(measure(b), measure(a)), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Name, b.Name))
	})
}

type rows map[scope.Scope]Row

func (m rows) add(more Row) {
	name := scope.Scope{Type: more.Kind, Name: more.Name}
	row := m[name]
	more.add(row.Tally)
	more.OpenWatches += row.OpenWatches
	m[name] = more
}

func (m rows) heaviest() rows {
	kept, all := rows{}, slices.Collect(maps.Values(m))
	for _, measure := range Measures {
		Rank(all, measure)
		for _, row := range all[:min(len(all), keptRows)] {
			kept[scope.Scope{Type: row.Kind, Name: row.Name}] = row
		}
	}
	return kept
}

// table has the last few minutes, oldest first.
type table []minute

type minute struct {
	start time.Time
	rows  rows
}

// eachAccount leaves out a member that has its group's name, whose use the group's row includes.
func eachAccount(groups map[scope.Scope]*account, visit func(*account, Row)) {
	for _, group := range groups {
		visit(group, Row{Kind: group.name.Type, Name: group.name.Name})
		for _, own := range group.members {
			if own.name != group.name {
				visit(own, Row{Kind: own.name.Type, Name: own.name.Name, Organization: group.name.Name})
			}
		}
	}
}

// collect moves the accounts' tallies into the table.
func (t *table) collect(groups map[scope.Scope]*account, now time.Time) {
	if len(*t) == 0 || now.Sub((*t)[len(*t)-1].start) >= time.Minute {
		*t = append(slices.Delete(*t, 0, max(0, len(*t)+1-topMinutes)), minute{start: now, rows: rows{}})
	}
	current := &(*t)[len(*t)-1]
	eachAccount(groups, func(a *account, row Row) {
		if a.tally != (Tally{}) {
			row.Tally, a.tally = a.tally, Tally{}
			current.rows.add(row)
		}
	})
	if len(current.rows) >= maxRows {
		current.rows = current.rows.heaviest()
	}
}

// Top returns the heaviest tenants of the last few minutes.
func (b *Book) Top() Top {
	all := rows{}
	b.mu.Lock()
	b.top.collect(b.groups, time.Now())
	since := b.top[0].start
	for _, past := range b.top {
		for _, row := range past.rows {
			all.add(row)
		}
	}
	eachAccount(b.groups, func(a *account, row Row) {
		if a.inUse[Watches] > 0 {
			row.OpenWatches = a.inUse[Watches]
			all.add(row)
		}
	})
	b.mu.Unlock()
	tenants := slices.AppendSeq([]Row{}, maps.Values(all.heaviest()))
	Rank(tenants, Measures["cpu"])
	return Top{Since: since, Tenants: tenants}
}

// ServeHTTP answers with the Top.
func (b *Book) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	responsewriters.WriteRawJSON(http.StatusOK, b.Top(), w)
}
