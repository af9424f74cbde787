package objects

import (
	"context"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

// Terms are a request's Pass, if that comes from stored objects. A list or a watch shows nothing from a time when they were otherwise.
type Terms interface {
	// Keys are those of the objects that the terms come from.
	Keys() []string
	// HoldWith reports whether a version of one of those gives the same terms. It takes nil for none.
	HoldWith(ctx context.Context, key string, version *mirror.Record) bool
	// Circle names the projects that a request over all projects is confined to. It has no name for any other request.
	Circle() mirror.Circle
	// SightOf returns what a marker of that circle shows of its project. It takes nil for none.
	SightOf(ctx context.Context, marker *mirror.Record) Sight
}

// Sight shows the objects that match any of its selectors. Two that show the same should have the same selectors, in the same order.
type Sight []labels.Selector

// Shows takes an object's labels.
func (s Sight) Shows(of map[string]string) bool {
	return slices.ContainsFunc(s, func(selector labels.Selector) bool { return selector.Matches(labels.Set(of)) })
}

// IsWhole reports whether it shows every object.
func (s Sight) IsWhole() bool { return slices.ContainsFunc(s, labels.Selector.Empty) }

// Equal compares the selectors' text.
func (s Sight) Equal(other Sight) bool {
	return slices.EqualFunc(s, other, func(a, b labels.Selector) bool { return a.String() == b.String() })
}

var errOtherTerms = fmt.Errorf("%w: what the caller may see has changed", mirror.ErrExpired)

func termsOf(ctx context.Context) Terms {
	terms, _ := request.PassOf(ctx).(Terms)
	return terms
}

// checkTermsAt refuses a read of a revision at which the terms were otherwise.
func (s *Store) checkTermsAt(ctx context.Context, terms Terms, revision int64) error {
	for _, key := range terms.Keys() {
		found, err := s.mirror.ListAt(mirror.Span{Key: key}, revision)
		if err != nil {
			return err
		}
		if !terms.HoldWith(ctx, key, append(found, nil)[0]) {
			return errOtherTerms
		}
	}
	return nil
}

// sightBy returns what a marker shows of a record.
func (s *Store) sightBy(ctx context.Context, terms Terms, marker, record *mirror.Record) Sight {
	// The marker of an earlier project is there until the next of that name has been set up.
	if marker != nil && s.resource == kinds.Projects && marker.Created < record.Created {
		return nil
	}
	return terms.SightOf(ctx, marker)
}

// within returns a view that shows an object only if its project's marker does, in each of several sets.
func (s *Store) within(ctx context.Context, terms Terms, all ...mirror.Markers) *Store {
	view := *s
	view.markers = all[0]
	view.sights = func(record *mirror.Record) (sights []Sight) {
		for _, markers := range all {
			sights = append(sights, s.sightBy(ctx, terms, markers[mirror.ProjectOf(s.locate(record))], record))
		}
		return sights
	}
	view.keep = func(_ keys.Location, record *mirror.Record) bool {
		return s.keeps(record) && !slices.ContainsFunc(view.sights(record), func(sight Sight) bool { return len(sight) == 0 })
	}
	return &view
}

// isInSight takes a record that the view keeps, and its object.
func (s *Store) isInSight(record *mirror.Record, object runtime.Object) bool {
	hides := func(sight Sight) bool { return !sight.Shows(object.(metav1.Object).GetLabels()) }
	return s.sights == nil || !slices.ContainsFunc(s.sights(record), hides)
}

// mayBeOutOfSight is true if only a record's labels can tell.
func (s *Store) mayBeOutOfSight(record *mirror.Record) bool {
	return s.sights != nil && slices.ContainsFunc(s.sights(record), func(sight Sight) bool { return !sight.IsWhole() })
}

// treatmentOf takes one of many records, which cannot be read.
func (s *Store) treatmentOf(ctx context.Context, record *mirror.Record) Treatment {
	if s.mayBeOutOfSight(record) {
		return Conceal
	}
	return s.treat(ctx, true)
}

// circleSnapshot is snapshot for a list that is confined to a circle. It also returns the view through which to read it.
func (s *Store) circleSnapshot(ctx context.Context, terms Terms, query mirror.Query, resourceVersion string) (*Store, mirror.Snapshot, error) {
	atLeast, err := parseRevision(resourceVersion)
	if err == nil {
		err = s.awaitStart(ctx, resourceVersion, max(atLeast, query.Revision), true)
	}
	if err != nil {
		return nil, mirror.Snapshot{}, err
	}
	list, err := s.mirror.ListCircle(terms.Circle(), query.Span, query.Revision, query.From)
	return s.within(ctx, terms, list.Then, list.Now), s.mirror.SnapshotOf(ctx, list.Records, list.Revision), err
}
