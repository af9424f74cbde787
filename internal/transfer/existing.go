package transfer

import (
	"context"
	"net/http"
	"reflect"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// checkExisting decides what to do with each object whose name the target has already.
func (c *check) checkExisting(ctx context.Context) error {
	taken := slices.DeleteFunc(slices.Clone(c.steps), func(s *step) bool { return c.existing[s.id].uid == "" })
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
	s.uid, s.action = there.uid, keep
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
	version := current.GetResourceVersion()
	makePortable(current, "", "")
	if extended, canExtend := c.extended(s, current, wanted); canExtend {
		if !haveSameContent(extended, current) {
			s.action = extend
		}
		return nil
	}
	leave := func() {
		if there.unfinished != "" {
			s.action = resume // Its file has been mended since, in a part that is not written yet.
		} else if len(current.GetOwnerReferences()) < c.ownersAmongSteps(s) {
			c.Notes.Add("%s exists, and lacks an owner that it had: add --overwrite to restore that", s.id)
		}
	}
	if haveSameContent(current, wanted) && !c.options.Overwrite {
		leave()
		return nil
	}
	// Defaults and webhooks may make of it just what is there.
	wanted.SetResourceVersion(version)
	wanted.SetFinalizers(current.GetFinalizers())
	wanted.SetOwnerReferences(current.GetOwnerReferences())
	result, err := send(ctx, c.to.request(http.MethodPut, *s.kind, s.namespace, s.name).Param("dryRun", metav1.DryRunAll), asJSON, wanted.Object)
	switch {
	case c.options.Overwrite && (err == nil || apierrors.IsConflict(err)):
		s.action = overwrite
	case c.options.Overwrite:
		c.blockers.Add("%s cannot be overwritten: %v", s.id, err)
	case err == nil && haveSameContent(portable(result), current):
		leave()
	default:
		c.blockers.Add("%s exists, and differs: add --overwrite to replace it", s.id)
	}
	return nil
}

// ownersAmongSteps counts those of an object's owners that are being imported.
func (c *check) ownersAmongSteps(of *step) (count int) {
	for _, named := range of.owners {
		resource := c.snapshot.KindOf(schema.FromAPIVersionAndKind(named.APIVersion, named.Kind)).groupResource()
		if c.byID[id{resource: resource, namespace: of.namespace, name: named.Name}] != nil || c.byID[id{resource: resource, name: named.Name}] != nil {
			count++
		}
	}
	return count
}

func portable(object *unstructured.Unstructured) *unstructured.Unstructured {
	makePortable(object, "", "")
	return object
}

// extended returns current with what wanted adds to it, for the objects that a project has before any import:
// its creator's binding, and a namespace. It reports false if that would change what is there.
func (i *Import) extended(s *step, current, wanted *unstructured.Unstructured) (_ *unstructured.Unstructured, canExtend bool) {
	extended := current.DeepCopy()
	switch {
	case isCreatorsBinding(s.id, i.to.Scope) && reflect.DeepEqual(current.Object["roleRef"], wanted.Object["roleRef"]):
		subjects := subjectsOf(extended)
		for _, subject := range subjectsOf(wanted) {
			if !slices.ContainsFunc(subjects, func(known any) bool { return reflect.DeepEqual(known, subject) }) {
				subjects = append(subjects, subject)
				extended.Object["subjects"] = subjects
			}
		}
	case s.resource != kinds.Namespaces:
		return nil, false
	}
	if labels.Conflicts(current.GetLabels(), wanted.GetLabels()) || labels.Conflicts(current.GetAnnotations(), wanted.GetAnnotations()) {
		return nil, false
	}
	extended.SetLabels(labels.Merge(current.GetLabels(), wanted.GetLabels()))
	extended.SetAnnotations(labels.Merge(current.GetAnnotations(), wanted.GetAnnotations()))
	return extended, true
}
