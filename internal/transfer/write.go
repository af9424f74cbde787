package transfer

import (
	"context"
	"errors"
	"maps"
	"math"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"
)

const (
	// fieldManager is for the writes whose fields are then handed back to their first managers.
	fieldManager = "kubectl-project"
	// maxRefusals ends an import that the server keeps refusing.
	maxRefusals = 100
)

// Run writes the objects. It goes on past one that the server refuses, and its error then lists them all. It may be run again, after a new Check.
func (i *Import) Run(ctx context.Context) error {
	advance, end := i.options.Progress.Start("Writing to "+i.to.Scope.String(), len(i.steps))
	defer end()
	var refused Report
	var refusals atomic.Int64
	tolerating := func(do func(context.Context, *step) error) func(context.Context, *step) error {
		return func(ctx context.Context, s *step) error {
			err := do(ctx, s)
			if status := apierrors.APIStatus(nil); errors.As(err, &status) && refusals.Add(1) <= maxRefusals {
				refused.Add("%s: %v", s.id, err)
				return nil
			}
			return err
		}
	}
	var err error
	do := func(steps []*step, action func(context.Context, *step) error) {
		if err == nil {
			err = inParallel(ctx, steps, tolerating(action))
		}
	}
	for stage, steps := range inOrder(i.steps) {
		do(steps, func(ctx context.Context, s *step) error {
			defer advance()
			return i.write(ctx, s)
		})
		switch stage {
		case stageCRDs:
			do(steps, i.awaitEstablished)
		case stageBindings, stagePolicyBindings:
			do(i.waitingUpTo(stage), i.closeCycle)
		}
	}
	return errors.Join(refused.AsError("the server refused these"), err)
}

// waitingUpTo returns the steps that still lack owners, and whose owners are all of the stages so far.
func (i *Import) waitingUpTo(stage int) []*step {
	return slices.DeleteFunc(slices.Clone(i.steps), func(s *step) bool {
		return !s.isWaiting || slices.ContainsFunc(s.references, func(r reference) bool { return r.owner != nil && stageOf(r.owner) > stage })
	})
}

func (i *Import) write(ctx context.Context, s *step) error {
	isWritten := sync.OnceFunc(func() { close(s.written) })
	defer isWritten()
	if s.action == keep {
		return nil
	}
	object, digest, err := i.load(s)
	if err != nil {
		return err
	}
	if s.action == extend {
		return retry.RetryOnConflict(retry.DefaultRetry, func() error { return i.extend(ctx, s, object) })
	}
	if s.action == resume {
		s.isWaiting = true
		return nil
	}
	owners, isComplete := ownersOf(ctx, s, s.position)
	// A new object is wholly its creator's. So one write is enough only if it had just one manager, who did not apply it.
	managers := object.GetManagedFields()
	hasOneManager := len(managers) == 1 && managers[0].Operation == metav1.ManagedFieldsOperationUpdate
	_, hasStatus := object.Object["status"]
	takesMore, manager := !isComplete || hasStatus || s.restoresManagers(object) && (!hasOneManager || s.action == overwrite), fieldManager

	first := &unstructured.Unstructured{Object: maps.Clone(object.Object)}
	first.Object["metadata"] = maps.Clone(object.Object["metadata"].(map[string]any))
	first.SetOwnerReferences(owners)
	first.SetManagedFields(nil)
	if takesMore {
		first.SetAnnotations(labels.Merge(first.GetAnnotations(), labels.Set{unfinishedAnnotation: digest}))
	} else if hasOneManager {
		manager = managers[0].Manager
	}
	if err := i.put(ctx, s, first, manager); err != nil {
		return err
	}
	s.isWaiting = !isComplete
	isWritten()
	if takesMore && isComplete {
		return i.finish(ctx, s, object, owners)
	}
	return nil
}

func (i *Import) put(ctx context.Context, s *step, object *unstructured.Unstructured, manager string) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		request := i.to.request(http.MethodPost, *s.kind, s.namespace, "")
		if s.action == overwrite {
			current, err := i.to.get(ctx, *s.kind, s.id)
			if err != nil {
				return err
			}
			object.SetResourceVersion(current.GetResourceVersion())
			request = i.to.request(http.MethodPut, *s.kind, s.namespace, s.name)
		}
		// Strict, or a field that the target's schema lacks would be lost in silence.
		written, err := send(ctx, request.Param("fieldManager", manager).Param("fieldValidation", metav1.FieldValidationStrict), asMetadata, object.Object)
		if err == nil {
			s.uid = written.GetUID()
		}
		return err
	})
}

func (i *Import) extend(ctx context.Context, s *step, wanted *unstructured.Unstructured) error {
	current, err := i.to.get(ctx, *s.kind, s.id)
	if err != nil {
		return err
	}
	extended, canExtend := i.extended(s, current, wanted)
	if !canExtend {
		return apierrors.NewAlreadyExists(s.resource, s.name)
	}
	if isCreatorsBinding(s.id, i.to.Scope) {
		caller := i.to.whoAmI(ctx).Username
		if subjects := subjectsOf(current); i.options.Creator == MoveCreator && len(subjects) == 1 && subjects[0].(map[string]any)["name"] == caller {
			extended.Object["subjects"] = subjectsOf(wanted)
		} else {
			i.Notes.Add("the source's creator is now an owner of %s too, through the binding %s", i.to.Scope, s.name)
		}
	}
	_, err = send(ctx, i.to.request(http.MethodPut, *s.kind, s.namespace, s.name).Param("fieldManager", fieldManager), asMetadata, extended.Object)
	return err
}

// closeCycle gives an object the owners that did not exist when it was written.
func (i *Import) closeCycle(ctx context.Context, s *step) error {
	s.isWaiting = false
	owners, isComplete := ownersOf(ctx, s, math.MaxInt)
	if !isComplete {
		return nil // An owner was refused. The object stays marked, for the next run.
	}
	object, _, err := i.load(s)
	if err != nil {
		return err
	}
	if len(owners) > 0 {
		if err := i.patch(ctx, s, map[string]any{"ownerReferences": owners}); err != nil {
			return err
		}
	}
	return i.finish(ctx, s, object, owners)
}

// finish restores the status, and then who manages which field, on which a later apply depends.
func (i *Import) finish(ctx context.Context, s *step, object *unstructured.Unstructured, owners []metav1.OwnerReference) error {
	if _, isSkipped := i.withoutStatus.Load(s.resource); !isSkipped && object.Object["status"] != nil {
		request := i.to.request(http.MethodPatch, *s.kind, s.namespace, s.name).SubResource("status").Param("fieldManager", fieldManager).
			SetHeader("Content-Type", string(types.JSONPatchType))
		switch _, err := send(ctx, request, asMetadata, []map[string]any{{"op": "add", "path": "/status", "value": object.Object["status"]}}); {
		case apierrors.IsNotFound(err):
			i.withoutStatus.Store(s.resource, true) // It was written with the rest.
		case apierrors.IsForbidden(err):
			i.Notes.Add("the status of %s is not restored, because you may not write it", s.resource)
		case err != nil:
			return err
		}
	}
	metadata := map[string]any{"annotations": map[string]any{unfinishedAnnotation: nil}}
	if managers := object.GetManagedFields(); len(managers) > 0 {
		// A reference's UID is its key among the managed fields.
		var uids []string
		for at, r := range s.references {
			if r.UID != "" {
				uids = append(uids, string(r.UID), string(owners[at].UID))
			}
		}
		for _, manager := range managers {
			if manager.FieldsV1 != nil {
				manager.FieldsV1.SetRawString(strings.NewReplacer(uids...).Replace(manager.FieldsV1.GetRawString()))
			}
		}
		metadata["managedFields"] = managers
	} else if s.restoresManagers(object) {
		metadata["managedFields"] = []struct{}{{}} // The API's way to say none.
	}
	return i.patch(ctx, s, metadata)
}

// restoresManagers is true for an exported object, even one that had none. One that was written by hand has no UID, and is the import's.
func (e *entry) restoresManagers(object *unstructured.Unstructured) bool {
	return e.uid != "" || len(object.GetManagedFields()) > 0
}

func (i *Import) patch(ctx context.Context, s *step, metadata map[string]any) error {
	request := i.to.request(http.MethodPatch, *s.kind, s.namespace, s.name).Param("fieldManager", fieldManager).SetHeader("Content-Type", string(types.MergePatchType))
	_, err := send(ctx, request, asMetadata, map[string]any{"metadata": metadata})
	return err
}
