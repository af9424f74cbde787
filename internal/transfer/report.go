package transfer

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/tenantplane/tenantplane/internal/kube/printable"
)

// maxListed bounds how many problems of one sort a message names.
const maxListed = 50

// Problems are several things that went wrong, or that stand in the way.
type Problems struct {
	Headline string
	List     []string
}

func (p Problems) Error() string { return p.Headline + ":\n  " + strings.Join(p.List, "\n  ") }

// Report gathers lines from any goroutine, by their sort.
type Report struct {
	mu     sync.Mutex
	bySort map[string][]string
	// every has the lines that are never left out.
	every []string
}

// Add takes the format for the sort, so that many of one sort cannot hide another.
func (r *Report) Add(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.bySort == nil {
		r.bySort = map[string][]string{}
	}
	r.bySort[format] = append(r.bySort[format], printable.Line(fmt.Sprintf(format, args...)))
}

// AddEvery is Add for a sort of which the user must see every line, however many there are.
func (r *Report) AddEvery(format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.every = append(r.every, printable.Line(fmt.Sprintf(format, args...)))
}

// Lines returns what was added, in a fixed order.
func (r *Report) Lines() (lines []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, format := range slices.Sorted(maps.Keys(r.bySort)) {
		ofSort := slices.Compact(slices.Sorted(slices.Values(r.bySort[format])))
		lines = append(lines, ofSort[:min(len(ofSort), maxListed)]...)
		if len(ofSort) > maxListed {
			lines = append(lines, fmt.Sprintf("and %d more like those", len(ofSort)-maxListed))
		}
	}
	return append(lines, slices.Compact(slices.Sorted(slices.Values(r.every)))...)
}

// AsError is nil if nothing was added.
func (r *Report) AsError(headline string) error {
	if lines := r.Lines(); len(lines) > 0 {
		return Problems{Headline: headline, List: lines}
	}
	return nil
}
