package transfer

import (
	"cmp"
	"context"
	"fmt"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// Compare returns how many objects a target has in common with a snapshot, or else Problems that list how they differ.
// It is stricter than the end of an import: nothing is anybody else's doing, and the target may hold nothing more.
func Compare(ctx context.Context, source *Snapshot, target Client, selection Selection, options ImportOptions) (objects int, _ error) {
	options.Overwrite = true
	i, err := newImport(source, target, options)
	if err != nil {
		return 0, err
	}
	held, err := target.inventory(ctx)
	if err != nil {
		return 0, err
	}
	c := &check{Import: i, existing: map[id]existing{}, listed: map[schema.GroupVersionKind]bool{}}
	for _, kind := range held.Kinds {
		if !selection.LeavesOut(kind.Resource, source.Excluded) {
			if err := c.list(ctx, kind); err != nil {
				return 0, fmt.Errorf("cannot see which %s the target has: %w", kind.Resource, err)
			}
		}
	}
	var different Report
	c.findOnlyInTarget(ctx, &different)
	for _, s := range i.steps {
		s.action, s.uid = keep, c.existing[s.id].uid
	}
	c.findOwners(ctx)
	verdicts, err := i.readBack(ctx, i.steps, func(ctx context.Context, s *step, given, stored *unstructured.Unstructured) verdict {
		if stored == nil || stored.GetDeletionTimestamp() != nil {
			return verdict{problem: "is only in the source"}
		}
		found := i.unwanted(ctx, s, given, stored)
		if s.resource == kinds.Namespaces {
			found = found.in(inContent, inFinalizers, inOwners) // Each server has made default for itself.
		}
		if len(found) > 0 {
			return verdict{problem: fmt.Sprintf("differs: %s", found)}
		}
		return verdict{}
	})
	for s, v := range verdicts {
		different.AddEvery("%s %s", s.id, v.problem)
	}
	return len(i.steps), cmp.Or(err, different.AsError(fmt.Sprintf("the two sides of %s differ", target.Scope)))
}

// findOnlyInTarget lets the caller stay an owner of the target, which they may have created.
func (c *check) findOnlyInTarget(ctx context.Context, different *Report) {
	for at, there := range c.existing {
		switch s := c.byID[at]; {
		case there.isDeleting, isBinding(at.resource) && !c.options.WithMembers:
		case at.resource == kinds.Enrollments && (!c.options.WithMembers || c.isAutomatic(ctx, at)):
		case isCreatorsBinding(at, c.to.Scope):
			binding, err := c.to.get(ctx, Kind{Resource: at.resource.String(), Version: "v1"}, at)
			if err != nil {
				different.AddEvery("%s cannot be read: %v", at, err)
				continue
			}
			more := sets.New(subjectNames(subjectsOf(binding))...).Delete(subjectName(rbacv1.UserKind, c.to.whoAmI(ctx).Username))
			if s != nil {
				if given, _, err := c.load(s); err == nil {
					more.Delete(subjectNames(subjectsOf(given))...)
				}
			}
			for subject := range more {
				different.AddEvery("the binding %s has the %s only in the target", at.name, subject)
			}
		case s == nil:
			different.AddEvery("%s is only in the target", at)
		}
	}
}
