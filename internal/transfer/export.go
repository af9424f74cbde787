package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ExportOptions say what to export.
type ExportOptions struct {
	Selection
	// At, if set, names an earlier moment of a project, as a Restore does.
	At       string
	Progress Progress
}

// ErrTooSlow means that etcd dropped the export's revision before the export had ended. Another attempt may succeed.
var ErrTooSlow = errors.New("the server no longer has the revision that the export started at")

// Export sends a project's objects to a sink, as they were at one revision. In an organization's context it sends the grants.
func Export(ctx context.Context, from Client, options ExportOptions, to Sink) (Manifest, error) {
	if options.At != "" {
		return exportPast(ctx, from, options, to)
	}
	m, err := from.inventory(ctx)
	if err != nil {
		return m, err
	}
	m.Excluded = options.resolved
	if len(options.Exclude) > 0 {
		m.Excluded, err = options.Excluded(from.knownAmong(m.Kinds))
		if err != nil {
			return m, err
		}
	}
	slices.SortFunc(m.Kinds, func(a, b Kind) int { return cmp.Compare(a.Resource, b.Resource) })
	m.Kinds = slices.DeleteFunc(m.Kinds, func(kind Kind) bool { return options.LeavesOut(kind.Resource, m.Excluded) })
	step, end := options.Progress.Start("Reading "+from.Scope.String(), m.Count())
	defer end()

	var unread Report
	for i := range m.Kinds {
		kind := &m.Kinds[i]
		kind.Objects = 0
		if kind.Version == "" {
			unread.Add("%s: the server does not serve them now", kind.Resource)
			continue
		}
		var sinkErr error
		revision, err := from.each(ctx, listingOf(*kind, from.Scope, m.Revision), func(object *unstructured.Unstructured) error {
			if isPlatforms(*kind, object) {
				return nil
			}
			step()
			kind.Objects++
			sinkErr = to.Add(*kind, object)
			return sinkErr
		})
		switch {
		case sinkErr != nil || ctx.Err() != nil:
			return m, err
		case apierrors.IsResourceExpired(err):
			return m, ErrTooSlow
		case err != nil:
			unread.Add("%s: %v", kind.Resource, err)
		case !kind.Separately:
			m.Revision = cmp.Or(m.Revision, revision)
		}
	}
	m.Kinds = slices.DeleteFunc(m.Kinds, func(kind Kind) bool { return kind.Objects == 0 })
	m.NoteExcluded()
	for _, kind := range m.Kinds {
		if kind.Separately {
			m.Notes = append(m.Notes, kind.Resource+" were read separately, and not at the revision of the rest, as they may have a store of their own")
		}
	}
	return m, unread.AsError(fmt.Sprintf("cannot read these kinds in %s; to go without one, add --exclude KIND", from.Scope))
}

func listingOf(kind Kind, in scope.Scope, revision string) listing {
	l := listing{kind: kind, revision: revision, accept: asJSON}
	if kind.Separately {
		l.revision = ""
	}
	if in.Type == scope.Organization {
		l.namespace = tenants.Namespace(in.Name)
	}
	return l
}

// NoteExcluded adds a note for each resource that the user chose to go without.
func (m *Manifest) NoteExcluded() {
	for _, resource := range m.Excluded {
		m.Notes = append(m.Notes, resource+" were excluded")
	}
}
