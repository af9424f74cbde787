package transfer

import (
	"context"
	"maps"
	"net/http"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// checkExisting decides what to do with each object whose name the target has already.
func (c *check) checkExisting(ctx context.Context) error {
	taken := slices.DeleteFunc(slices.Clone(c.steps), func(s *step) bool { return c.existing[s.id].uid == "" })
	for _, s := range taken {
		s.uid = c.existing[s.id].uid
	}
	if len(taken) == 0 {
		return nil
	}
	advance, end := c.options.Progress.Start("Comparing with what exists", len(taken))
	defer end()
	return inParallel(ctx, taken, func(ctx context.Context, s *step) error {
		defer advance()
		return c.decide(ctx, s)
	})
}

func (c *check) decide(ctx context.Context, s *step) error {
	wanted, digest, err := c.load(s)
	if err != nil {
		return err
	}
	there := c.existing[s.id]
	s.action = keep
	switch {
	case there.isDeleting:
		c.blockers.Add("%s is being deleted: wait until it has gone", s.id)
		return nil
	case there.unfinished == digest:
		s.action = resume
		return nil
	}
	current, err := c.to.get(ctx, *s.kind, s.id)
	if err != nil {
		c.blockers.Add("%s exists, and cannot be read: %v", s.id, err)
		return nil
	}
	found := c.compare(s, wanted, current)
	if _, canExtend := c.extended(s, current, wanted); canExtend {
		if len(found) > 0 {
			s.action = extend
		}
		return nil
	}
	changed := found.in(inContent)
	if len(changed) > 0 || c.options.Overwrite && len(found) > 0 {
		// Defaults and webhooks may make of it just what is there.
		result, err := c.tryOverwrite(ctx, s, wanted, current)
		switch {
		case c.options.Overwrite && (err == nil || apierrors.IsConflict(err)):
			s.action = overwrite
			if err == nil && len(changed) == 0 && len(c.unwanted(ctx, s, wanted, result).in(inContent)) > 0 {
				s.action = keep // Admission would spoil what is right.
			}
			return nil
		case c.options.Overwrite:
			c.blockers.Add("%s cannot be overwritten: %v", s.id, err)
		case err != nil || len(c.compare(s, result, current).in(inContent)) > 0:
			c.blockers.Add("%s exists, and differs (%s): add --overwrite to replace it", s.id, changed)
		}
	}
	if there.unfinished != "" {
		s.action = resume // Its file has been mended since, in a part that is not written yet.
	}
	return nil
}

// tryOverwrite returns what the server would make of an object's content, as a portable object.
func (i *Import) tryOverwrite(ctx context.Context, s *step, wanted, current *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	tried := wanted.DeepCopy()
	tried.SetResourceVersion(current.GetResourceVersion())
	tried.SetFinalizers(current.GetFinalizers())
	tried.SetOwnerReferences(current.GetOwnerReferences())
	i.keepMembers(s.id, tried, current)
	result, err := send(ctx, i.to.request(http.MethodPut, *s.kind, s.namespace, s.name).Param("dryRun", metav1.DryRunAll), asJSON, tried.Object)
	if err == nil && s.resource == kinds.Namespaces {
		result.Object["spec"] = wanted.Object["spec"] // It is written apart.
	}
	return result, err
}

// compare changes neither object.
func (i *Import) compare(s *step, given, stored *unstructured.Unstructured) differences {
	given, stored = withOwnMetadata(given), withOwnMetadata(stored)
	for _, object := range []*unstructured.Unstructured{given, stored} {
		makePortable(object, "", "")
		i.takeMembersOut(s.id, object)
	}
	s.pointAtTarget(given)
	if extended, canExtend := i.extended(s, stored, given); canExtend {
		given = extended
	}
	// Whoever wrote a file by hand has no say in who manages its fields.
	if !s.restoresManagers(given) {
		stored.SetManagedFields(nil)
	}
	return differencesOf(given, stored)
}

// withOwnMetadata returns a copy that shares all but the metadata, which is small.
func withOwnMetadata(object *unstructured.Unstructured) *unstructured.Unstructured {
	copied := maps.Clone(object.Object)
	copied["metadata"] = runtime.DeepCopyJSONValue(copied["metadata"])
	return &unstructured.Unstructured{Object: copied}
}

// extended returns current with what wanted adds to it, for the objects that a project has before any import:
// its creator's binding and, unless it is to be overwritten, a namespace. It reports false if that would change what is there.
func (i *Import) extended(s *step, current, wanted *unstructured.Unstructured) (_ *unstructured.Unstructured, canExtend bool) {
	isCreators := isCreatorsBinding(s.id, i.to.Scope) && reflect.DeepEqual(current.Object["roleRef"], wanted.Object["roleRef"])
	if !isCreators && (s.resource != kinds.Namespaces || i.options.Overwrite || s.action == create) {
		return nil, false
	}
	extended := current.DeepCopy()
	if isCreators {
		subjects := subjectsOf(extended)
		for _, subject := range subjectsOf(wanted) {
			if !slices.ContainsFunc(subjects, func(known any) bool { return reflect.DeepEqual(known, subject) }) {
				subjects = append(subjects, subject)
				extended.Object["subjects"] = subjects
			}
		}
	} else {
		setSpecFinalizers(extended, withAll(specFinalizersOf(current), specFinalizersOf(wanted)...))
	}
	extended.SetFinalizers(withAll(current.GetFinalizers(), wanted.GetFinalizers()...))
	if labels.Conflicts(current.GetLabels(), wanted.GetLabels()) || labels.Conflicts(current.GetAnnotations(), wanted.GetAnnotations()) {
		return nil, false
	}
	extended.SetLabels(labels.Merge(current.GetLabels(), wanted.GetLabels()))
	extended.SetAnnotations(labels.Merge(current.GetAnnotations(), wanted.GetAnnotations()))
	return extended, true
}
