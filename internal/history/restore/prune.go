package restore

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/history/past"
	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// addNewer adds the objects that the moment lacks. None is deleted that would take with it one which must stay.
func (p *plan) addNewer(ctx context.Context) error {
	root := p.Source.Mirror.Root
	var staying []string
	for key, version := range p.moment.Versions {
		if s := p.byKey[key]; version.ReplacedAt != 0 && (s == nil || !s.writes()) {
			staying = append(staying, key) // It may have gained a newer owner.
		}
	}
	doomed, byUID := map[string]*step{}, map[types.UID]*step{}
	for _, record := range p.moment.Newer {
		s := &step{key: record.Key, at: root.Parse(record.Key), action: tenantplane.ActionSkip}
		switch {
		case !p.spec.Prune || record.Created > p.spec.PruneUpTo:
			s.reason = needsPrune
		case whose.GivesAccess(s.at.Resource) && !p.spec.Access:
			s.reason = needsAccess
		}
		if s.reason != "" {
			staying = append(staying, s.key)
		}
		if !past.Selects(p.spec.Selection, s.at) {
			continue
		}
		p.steps = append(p.steps, s)
		if s.reason == "" {
			request.Yield(ctx)
			s.action, doomed[s.key] = tenantplane.ActionDelete, s
			if err := p.fileByUID(ctx, byUID, record, s); err != nil {
				return err
			}
		}
	}
	for _, s := range p.byKey {
		if record := p.Source.Mirror.Get(s.key); s.action == tenantplane.ActionReplace && record != nil {
			if err := p.fileByUID(ctx, byUID, record, s); err != nil {
				return err
			}
		}
	}
	for len(doomed)+len(byUID) > 0 && len(staying) > 0 {
		key := staying[len(staying)-1]
		staying = staying[:len(staying)-1]
		holders, err := p.holdersOf(ctx, key, doomed, byUID)
		if err != nil {
			return err
		}
		for _, holder := range holders {
			switch {
			case holder == nil:
			case holder.action == tenantplane.ActionReplace:
				holder.action, holder.keepsNewer = tenantplane.ActionUpdate, true
			case holder.action == tenantplane.ActionDelete:
				at := root.Parse(key)
				holder.action, holder.reason = tenantplane.ActionSkip, fmt.Sprintf("deleting it would also delete %s %s, which stays", at.Resource, at.Name)
				staying = append(staying, holder.key)
			}
		}
	}
	return nil
}

func (p *plan) fileByUID(ctx context.Context, byUID map[types.UID]*step, record *mirror.Record, s *step) error {
	object, err := p.Source.Metadata(ctx, record)
	if err == nil {
		byUID[object.UID] = s
	}
	return onlyIfItMayPass(err)
}

// onlyIfItMayPass lets a plan go past a damaged object, but not guess at one that could be read a moment later.
func onlyIfItMayPass(err error) error {
	if errors.Is(err, objects.ErrMayPass) {
		return err
	}
	return nil
}

// holdersOf returns the steps of an object's namespace, definition and owners. One that has no step is nil.
func (p *plan) holdersOf(ctx context.Context, key string, byKey map[string]*step, byUID map[types.UID]*step) (holders []*step, _ error) {
	root, record := p.Source.Mirror.Root, p.Source.Mirror.Get(key)
	if record == nil {
		return nil, nil
	}
	request.Yield(ctx)
	for _, home := range homesOf(root.Parse(key)) {
		holders = append(holders, byKey[root.Key(home)])
	}
	if !objects.MayBeOwnedOrDeleting(record) {
		return holders, nil
	}
	object, err := p.Source.Metadata(ctx, record)
	if err == nil {
		for _, owner := range object.OwnerReferences {
			holders = append(holders, byUID[owner.UID])
		}
	}
	return holders, onlyIfItMayPass(err)
}

// homesOf returns where an object's namespace and its definition would be.
func homesOf(at keys.Location) []keys.Location {
	return []keys.Location{{Resource: kinds.Namespaces, Segment: at.Segment, Name: at.Namespace}, at.Definition()}
}

func (p *plan) prune(ctx context.Context, w writer, s *step) error {
	record := p.Source.Mirror.Get(s.key)
	if record == nil || record.Created > p.spec.PruneUpTo {
		return nil
	}
	object, err := p.Source.Metadata(ctx, record)
	if err != nil || object.DeletionTimestamp != nil {
		return err
	}
	served, isServed := p.served(ctx, s.at).Stored(s.at.Resource)
	if !isServed {
		return errNotServed
	}
	return w.remove(ctx, s.at, served.Version, object.UID)
}
