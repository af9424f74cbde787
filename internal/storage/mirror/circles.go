package mirror

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/request/budget"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// A circle is the projects that hold an object of the resource Options.Markers, under the circle's name. That object is
// the project's marker. A list or a watch of a circle costs what its own projects hold, however many others there are.

// circleHistoryBytes bounds what one circle remembers of the changes to its markers.
const circleHistoryBytes = 4 << 20

// Circle names one. The zero value is none.
type Circle struct {
	Name string
	// Host, if set, is a project that counts as in the circle, with HostMarker, whatever it holds.
	Host string
}

// HostMarker stands for the marker of a circle's host. It holds nothing.
var HostMarker = &Record{}

// Markers are by project.
type Markers map[string]*Record

// Set takes nil for a project that has left.
func (m Markers) Set(project string, marker *Record) {
	if marker == nil {
		delete(m, project)
	} else {
		m[project] = marker
	}
}

type circle struct {
	markers Markers
	// recent has every change to the markers after the revision evicted.
	recent         []Change
	bytes, evicted int64
	watchers       sets.Set[*Watcher]
}

// ProjectOf returns the project that holds an object, or that a Project stands for.
func ProjectOf(at keys.Location) string {
	if at.Resource == kinds.Projects {
		return at.Name
	}
	return at.Scope().Name
}

// IsMarker reports whether a key puts its project in a circle.
func (m *Mirror) IsMarker(at keys.Location) bool {
	return at.Resource == m.Markers && !at.IsOwn && at.Scope().IsProject()
}

// watchersKey files a circle's watchers in a collection. No project has a space in its name.
func watchersKey(circle string) string { return "circle " + circle }

func (m *Mirror) circleLocked(name string) *circle {
	if m.circles[name] == nil {
		m.circles[strings.Clone(name)] = &circle{markers: Markers{}, watchers: sets.New[*Watcher]()}
	}
	return m.circles[name]
}

func (m *Mirror) noteMarkerLocked(at keys.Location, change Change) {
	m.circleLocked(at.Name).markers.Set(strings.Clone(at.Segment), change.New)
	others := slices.DeleteFunc(m.circlesOf[at.Segment], func(key string) bool { return key == watchersKey(at.Name) })
	if change.New != nil {
		others = append(others, watchersKey(at.Name))
	}
	delete(m.circlesOf, at.Segment)
	if len(others) > 0 {
		m.circlesOf[strings.Clone(at.Segment)] = others
	}
}

// offerToCirclesLocked costs a project that is in none one lookup.
func (m *Mirror) offerToCirclesLocked(at keys.Location, c *collection, change Change) {
	if m.IsMarker(at) {
		m.circles[at.Name].add(at.Segment, change)
	}
	for _, key := range m.circlesOf[ProjectOf(at)] {
		charges := map[budget.Backlog]*charge{}
		for w := range c.watchers[key] {
			if w.Circle.Host != ProjectOf(at) { // It watches its host as any project's watcher would.
				w.offer(change, charges)
			}
		}
	}
}

func (c *circle) add(project string, change Change) {
	c.recent, c.bytes = append(c.recent, change), c.bytes+change.cost()
	for c.bytes > circleHistoryBytes {
		c.evicted, c.bytes = c.recent[0].Revision, c.bytes-c.recent[0].cost()
		c.recent[0] = Change{}
		c.recent = c.recent[1:]
	}
	charges := map[budget.Backlog]*charge{}
	for w := range c.watchers {
		if w.Circle.Host != project {
			w.enqueue(change, charges)
		}
	}
}

// Circles returns the name of each that has a project.
func (m *Mirror) Circles() []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.DeleteFunc(slices.Collect(maps.Keys(m.circles)), func(name string) bool { return len(m.circles[name].markers) == 0 })
}

// ProjectsIn returns the names of a circle's projects, in no order.
func (m *Mirror) ProjectsIn(circle string) []string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if m.circles[circle] == nil {
		return nil
	}
	return slices.Collect(maps.Keys(m.circles[circle].markers))
}

// markersAtLocked returns a copy of the markers as they were at a revision, and what has happened to them since.
func (m *Mirror) markersAtLocked(of Circle, revision int64) (then Markers, since []Change, _ error) {
	c := cmp.Or(m.circles[of.Name], &circle{markers: Markers{}})
	if floor := max(m.history.start, c.evicted); revision < floor {
		return nil, nil, fmt.Errorf("%w: %d (%d)", ErrExpired, revision, floor)
	}
	first, _ := slices.BinarySearchFunc(c.recent, revision+1, func(change Change, revision int64) int { return cmp.Compare(change.Revision, revision) })
	then, since = maps.Clone(c.markers), slices.Clone(c.recent[first:])
	for _, change := range slices.Backward(since) {
		then.Set(m.Root.Parse(change.Key()).Segment, change.Old)
	}
	if of.Host != "" {
		then[of.Host] = HostMarker
		since = slices.DeleteFunc(since, func(change Change) bool { return m.Root.Parse(change.Key()).Segment == of.Host })
	}
	return then, since, nil
}

// markersLocked returns a copy of the markers as they are.
func (m *Mirror) markersLocked(of Circle) Markers {
	now, _, _ := m.markersAtLocked(of, m.Revision()) // The present has not expired.
	return now
}

// PartOf returns one project's part of a span over all projects. It is empty if the span is another project's Project.
func (m *Mirror) PartOf(span Span, project string) (part Span) {
	at := m.Root.Parse(span.Key)
	switch {
	case at.Resource != kinds.Projects:
		return Prefix(at.Collection + project + "/")
	case span.contains(at.Collection + project):
		return Span{Key: at.Collection + project}
	default:
		return Span{}
	}
}

// CircleList is what a circle held at a revision.
type CircleList struct {
	Records  []*Record
	Revision int64
	// Then are its markers at the revision, and Now those that it has since. Projects that are not in both are left out.
	Then, Now Markers
}

// ListCircle lists a span over all projects as it was at a revision or, given zero, as it is. It starts at the key from.
func (m *Mirror) ListCircle(of Circle, span Span, revision int64, from string) (list CircleList, err error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	list.Revision = cmp.Or(revision, m.Revision())
	list.Then, _, err = m.markersAtLocked(of, list.Revision)
	if err != nil {
		return list, err
	}
	list.Now = m.markersLocked(of)
	maps.DeleteFunc(list.Then, func(project string, _ *Record) bool { return list.Now[project] == nil })
	list.Records, err = m.listPartsLocked(span, list.Then, list.Revision, from)
	return list, err
}

func (m *Mirror) listPartsLocked(span Span, markers Markers, revision int64, from string) (records []*Record, _ error) {
	for project := range markers {
		if part := m.PartOf(span, project); part.Key != "" && part.end() > from {
			found, err := m.listAtLocked(part, revision)
			if err != nil {
				return nil, err
			}
			records = append(records, slices.DeleteFunc(found, func(r *Record) bool { return r.Key < from })...)
		}
	}
	slices.SortFunc(records, byKey)
	return records, nil
}

func byKey(a, b *Record) int { return cmp.Compare(a.Key, b.Key) }

// ListAt returns a span's records as they were at a revision that the history reaches, or ErrExpired.
func (m *Mirror) ListAt(span Span, revision int64) ([]*Record, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.listAtLocked(span, revision)
}

func (m *Mirror) listAtLocked(span Span, revision int64) ([]*Record, error) {
	at := m.Root.Parse(span.Key)
	now, c := m.listLocked(span), m.collections[at.Collection]
	switch {
	case revision >= m.Revision(), !span.IsPrefix && len(now) == 1 && now[0].Revision <= revision:
		return now, nil
	case c == nil:
		c = &collection{}
	}
	logs := logsOf(at, "")
	if floor := m.history.floor(at, logs, c); revision < floor {
		return nil, fmt.Errorf("%w: %d (%d)", ErrExpired, revision, floor)
	}
	later, before := m.history.after(revision, logs, span), map[string]*Record{}
	slices.SortStableFunc(later, byRevision)
	for _, change := range slices.Backward(later) {
		before[change.Key()] = change.Old
	}
	then := slices.DeleteFunc(now, func(r *Record) bool { return r.Revision > revision })
	for _, record := range before {
		if record != nil {
			then = append(then, record)
		}
	}
	slices.SortFunc(then, byKey)
	return then, nil
}

// replayCircleLocked returns the changes to a circle's markers, and those in a span of the projects that it has now.
func (m *Mirror) replayCircleLocked(of Circle, span Span, since int64) (then Markers, changes []Change, err error) {
	then, changes, err = m.markersAtLocked(of, since)
	if err != nil {
		return nil, nil, err
	}
	now := m.markersLocked(of)
	if m.Root.Parse(span.Key).Resource == kinds.Projects {
		// Their changes are in their organizations' logs.
		all, err := m.replayLocked(span, since, "")
		return then, append(changes, slices.DeleteFunc(all, func(c Change) bool { return now[m.Root.Parse(c.Key()).Name] == nil })...), err
	}
	for project := range now {
		own, err := m.replayLocked(m.PartOf(span, project), since, "")
		if err != nil {
			return nil, nil, err
		}
		changes = append(changes, own...)
	}
	return then, changes, nil
}
