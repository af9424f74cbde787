package transfer

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
)

// verdict is what reading one object back has shown. An object that is just as it was given has none.
type verdict struct {
	// problem is empty if the import has done all that it should.
	problem string
	// remedy is keep if there is none.
	remedy action
	// othersDoing are the differences that others have made, before or after the import, and that are theirs to make.
	othersDoing differences
}

// mend returns the verdicts that are left once it has done what it can.
func (i *Import) mend(ctx context.Context, steps []*step) (map[*step]verdict, error) {
	for round := 0; ; round++ {
		verdicts, err := i.readBack(ctx, steps, i.judge)
		if err != nil || round == mendings {
			return verdicts, err
		}
		hasRemedy := false
		for s, v := range verdicts {
			if v.remedy != keep {
				s.next, hasRemedy = v.remedy, true
			}
			if v.remedy == create {
				s.uid = ""
			}
		}
		if !hasRemedy {
			return verdicts, nil
		}
		// An owner that is made again has a new UID, which its dependents need.
		for _, s := range steps {
			if !s.isDue() && s.lastWrite != "" && slices.ContainsFunc(s.references, func(r reference) bool { return r.owner != nil && r.owner.next == create }) {
				s.next = resume
			}
		}
		if err := i.writeOnce(ctx, steps, "Mending"); err != nil {
			return nil, err
		}
	}
}

// readBack lists the kinds of the steps, and has each object judged. The stored object is nil if there is none.
func (i *Import) readBack(
	ctx context.Context, steps []*step, judge func(ctx context.Context, s *step, given, stored *unstructured.Unstructured) verdict,
) (map[*step]verdict, error) {
	advance, end := i.options.Progress.Start("Comparing", len(steps))
	defer end()
	unseen, verdicts := map[*Kind]sets.Set[*step]{}, map[*step]verdict{}
	for _, s := range steps {
		if unseen[s.kind] == nil {
			unseen[s.kind] = sets.New[*step]()
		}
		unseen[s.kind].Insert(s)
	}
	for kind, ofKind := range unseen {
		var err error
		if _, isUnserved := i.unserved.Load(kind.groupResource()); !isUnserved {
			err = i.eachStored(ctx, *kind, asJSON, func(stored *unstructured.Unstructured) error {
				s := i.byID[idOf(*kind, stored)]
				if !ofKind.Has(s) {
					return nil
				}
				defer advance()
				ofKind.Delete(s)
				given, _, err := i.load(s)
				if err != nil {
					return err
				}
				if v := judge(ctx, s, given, stored); v.problem != "" || len(v.othersDoing) > 0 {
					verdicts[s] = v
				}
				return nil
			})
		}
		if clients.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("cannot read the %s back, so they may not be whole: %w", kind.Resource, err)
		}
		for s := range ofKind {
			verdicts[s] = judge(ctx, s, nil, nil)
		}
	}
	return verdicts, nil
}

// unwanted returns how a stored object differs, apart from the defaults that it has gained.
func (i *Import) unwanted(ctx context.Context, s *step, given, stored *unstructured.Unstructured) differences {
	return slices.DeleteFunc(i.compare(s, given, stored), func(d difference) bool { return d.isAdded && i.isDefault(ctx, s, d.path) })
}

func (i *Import) judge(ctx context.Context, s *step, given, stored *unstructured.Unstructured) verdict {
	switch {
	case stored == nil && s.refusal != nil && s.next == create:
		return verdict{problem: fmt.Sprintf("was refused: %v", s.refusal), remedy: keep}
	case stored == nil:
		return verdict{problem: "was deleted during the import", remedy: create}
	case stored.GetDeletionTimestamp() != nil:
		return verdict{problem: "is being deleted", remedy: keep}
	}
	isAsWritten, isUnfinished := stored.GetResourceVersion() == s.lastWrite, stored.GetAnnotations()[unfinishedAnnotation] != ""
	s.uid = stored.GetUID()
	v := verdict{remedy: keep}
	var wrong differences
	found := i.unwanted(ctx, s, given, stored)
	if len(found.in(inStatus)) > 0 && !i.mayWriteStatus(ctx, s.id) {
		i.Notes.Add("the status of %s is not restored, because you may not write it", s.resource)
		found = i.unwanted(ctx, s, withoutStatus(given), withoutStatus(stored)) // That leaves out its managers too.
	}
	for _, d := range found {
		if i.isOthersDoing(s, d, isAsWritten || isUnfinished) {
			v.othersDoing = append(v.othersDoing, d)
		} else {
			wrong = append(wrong, d)
		}
	}
	switch {
	case len(wrong) == 0 && !isUnfinished:
		s.next, s.refusal = keep, nil
		return v
	case s.refusal != nil:
		v.problem = fmt.Sprintf("was refused: %v", s.refusal)
		return v
	case len(wrong) == 0:
		v.problem = "is unfinished"
	case isAsWritten && len(wrong.in(inContent)) > 0:
		v.problem = fmt.Sprintf("was changed by the server's admission: %s", wrong)
	default:
		v.problem = fmt.Sprintf("differs: %s", wrong)
	}
	v.remedy = i.remedyFor(ctx, s, wrong, given, stored)
	return v
}

func withoutStatus(object *unstructured.Unstructured) *unstructured.Unstructured {
	copied := withOwnMetadata(object)
	delete(copied.Object, "status")
	return copied
}

// isOthersDoing leaves a live object to its controllers, and one that was there before to whoever has it.
// Nobody's doing excuses content that is lost or altered.
func (i *Import) isOthersDoing(s *step, d difference, isImports bool) bool {
	isWritten := s.lastWrite != ""
	switch {
	case d.part() == inFinalizers && d.isAdded && s.action == create:
		return true
	case isImports, s.refusal != nil:
		return false
	case d.part() == inContent:
		return d.isAdded && isWritten
	case d.part() == inStatus && d.isLost && len(d.path) == 1:
		return false
	case isWritten:
		return d.part() != inOwners || d.isAdded
	default:
		return !i.options.Overwrite
	}
}

// remedyFor never undoes what somebody else has written meanwhile, and risks no write that admission would spoil.
func (i *Import) remedyFor(ctx context.Context, s *step, wrong differences, given, stored *unstructured.Unstructured) action {
	remedy := resume
	if len(wrong.in(inContent, inFinalizers)) > 0 {
		if _, canExtend := i.extended(s, stored, given); canExtend || stored.GetResourceVersion() != s.lastWrite {
			return keep
		}
		remedy = overwrite
	}
	if result, err := i.tryOverwrite(ctx, s, given, stored); err == nil && len(i.unwanted(ctx, s, given, result).in(inContent)) > 0 {
		return keep
	}
	return remedy
}

func (i *Import) note(s *step, v verdict) {
	switch {
	case len(v.othersDoing) == 0:
	case s.lastWrite != "":
		i.Notes.Add("%s has been changed since it was written, as by its controller: %s", s.id, v.othersDoing)
	case slices.ContainsFunc(v.othersDoing.in(inOwners), func(d difference) bool { return d.isLost }):
		i.Notes.Add("%s exists, and lacks an owner that it had: add --overwrite to restore that", s.id)
	default:
		i.Notes.Add("%s exists, and is left as it is (%s): add --overwrite to restore it", s.id, v.othersDoing)
	}
}
