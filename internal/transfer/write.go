package transfer

import (
	"context"
	"math"
	"net/http"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/retry"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// fieldManager is for the writes whose fields are then handed back to their first managers.
const fieldManager = "kubectl-project"

func (i *Import) write(ctx context.Context, s *step) error {
	isWritten := sync.OnceFunc(func() { close(s.written) })
	defer isWritten()
	if cause, isUnserved := i.unserved.Load(s.resource); isUnserved {
		return apistatus.Errorf(http.StatusNotFound, "its CRD is not served: %v", cause)
	}
	if s.next == resume {
		s.isWaiting = true
		return nil
	}
	object, digest, err := i.load(s)
	if err != nil {
		return err
	}
	if s.next == extend {
		return retry.RetryOnConflict(retry.DefaultRetry, func() error { return i.extend(ctx, s, object) })
	}
	owners, isComplete := ownersOf(ctx, s, s.position)
	// A new object is wholly its creator's. So one write is enough only if it had just one manager, who did not apply it.
	managers := object.GetManagedFields()
	hasOneManager := len(managers) == 1 && managers[0].Operation == metav1.ManagedFieldsOperationUpdate
	_, hasStatus := object.Object["status"]
	takesMore, manager := !isComplete || hasStatus || s.restoresManagers(object) && (!hasOneManager || s.next == overwrite), fieldManager

	first := withOwnMetadata(object)
	// Whoever sends a namespace's spec comes to manage it, which its first manager did not.
	if s.resource == kinds.Namespaces && s.next == create {
		if slices.Equal(specFinalizersOf(object), []string{string(corev1.FinalizerKubernetes)}) {
			delete(first.Object, "spec")
		} else {
			takesMore = takesMore || s.restoresManagers(object)
		}
	}
	first.SetOwnerReferences(owners)
	first.SetManagedFields(nil)
	if takesMore {
		first.SetAnnotations(labels.Merge(first.GetAnnotations(), labels.Set{unfinishedAnnotation: digest}))
	} else if hasOneManager {
		manager = managers[0].Manager
	}
	if err := i.putInAnyVersion(ctx, s, first, manager, managers); err != nil {
		return err
	}
	s.isWaiting, s.next = !isComplete, keep
	isWritten()
	if takesMore {
		s.next = resume
	}
	if takesMore && isComplete {
		return i.finish(ctx, s, object)
	}
	return nil
}

// putInAnyVersion falls back on the versions that the object was written in. An export reads the stored version, whose schema may be stricter.
func (i *Import) putInAnyVersion(ctx context.Context, s *step, object *unstructured.Unstructured, manager string, managers []metav1.ManagedFieldsEntry) error {
	refusal := i.put(ctx, s, s.writtenAs, object, manager)
	if !apierrors.IsInvalid(refusal) || kinds.IsBuiltInGroup(s.resource.Group) {
		return refusal
	}
	// Only without a converter do the fields mean the same in every version. In doubt, the final comparison decides.
	if crd := i.crdOf(ctx, s.resource); crd != nil && crd.Spec.Conversion != nil && crd.Spec.Conversion.Strategy != apiextensionsv1.NoneConverter {
		return refusal
	}
	tried := sets.New(s.writtenAs.Version)
	for _, entry := range managers {
		other := s.writtenAs
		other.Version = schema.FromAPIVersionAndKind(entry.APIVersion, "").Version
		if tried.Has(other.Version) || len(content.IsDNS1123Label(other.Version)) > 0 {
			continue
		}
		tried.Insert(other.Version)
		if i.put(ctx, s, other, object, manager) == nil {
			s.writtenAs = other
			return nil
		}
	}
	return refusal
}

func (i *Import) put(ctx context.Context, s *step, as Kind, object *unstructured.Unstructured, manager string) error {
	object.SetGroupVersionKind(as.GroupVersionKind())
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		request := i.to.request(http.MethodPost, as, s.namespace, "")
		if s.next == overwrite {
			current, err := i.to.get(ctx, as, s.id)
			if err == nil {
				current, err = i.setSpecFinalizers(ctx, s, current, object)
			}
			if err != nil {
				return err
			}
			i.keepMembers(s.id, object, current)
			object.SetResourceVersion(current.GetResourceVersion())
			request = i.to.request(http.MethodPut, as, s.namespace, s.name)
		}
		// Strict, or a field that the target's schema lacks would be lost in silence.
		written, err := i.send(ctx, s, request.Param("fieldManager", manager).Param("fieldValidation", metav1.FieldValidationStrict), object.Object)
		if err == nil {
			s.uid = written.GetUID()
		}
		return err
	})
}

// send records a write, so that the comparison can tell it from anybody else's.
func (i *Import) send(ctx context.Context, s *step, request *rest.Request, body any) (*unstructured.Unstructured, error) {
	written, err := send(ctx, request, asMetadata, body)
	// A write that changes nothing is no progress.
	if err == nil && written.GetResourceVersion() != s.lastWrite {
		s.lastWrite = written.GetResourceVersion()
		i.writes.Add(1)
	}
	return written, err
}

// setSpecFinalizers is for a namespace, whose spec an update leaves as it is. It returns the object as it is then.
func (i *Import) setSpecFinalizers(ctx context.Context, s *step, current, wanted *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	if s.resource != kinds.Namespaces || slices.Equal(specFinalizersOf(current), specFinalizersOf(wanted)) {
		return current, nil
	}
	setSpecFinalizers(current, specFinalizersOf(wanted))
	return send(ctx, i.to.request(http.MethodPut, *s.kind, "", s.name).SubResource("finalize").Param("fieldManager", fieldManager), asJSON, current.Object)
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
		if subjects := subjectsOf(current); i.options.Creator == MoveCreator && i.options.WithMembers && len(subjects) == 1 && subjects[0].(map[string]any)["name"] == caller {
			extended.Object["subjects"] = subjectsOf(wanted)
		} else if i.options.WithMembers {
			i.Notes.Add("the source's creator is now an owner of %s too, through the binding %s", i.to.Scope, s.name)
		}
	}
	current, err = i.setSpecFinalizers(ctx, s, current, extended)
	if err != nil {
		return err
	}
	extended.SetResourceVersion(current.GetResourceVersion())
	if _, err := i.send(ctx, s, i.to.request(http.MethodPut, *s.kind, s.namespace, s.name).Param("fieldManager", fieldManager), extended.Object); err != nil {
		return err
	}
	s.next = keep
	return nil
}

// closeCycle gives an object the owners that did not exist when it was written.
func (i *Import) closeCycle(ctx context.Context, s *step) error {
	s.isWaiting = false
	owners, isComplete := ownersOf(ctx, s, math.MaxInt)
	if !isComplete {
		return nil // An owner was refused. The object stays marked, for the next attempt.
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
	return i.finish(ctx, s, object)
}

// finish restores the status, and then who manages which field, on which a later apply depends.
func (i *Import) finish(ctx context.Context, s *step, object *unstructured.Unstructured) error {
	var statusErr error
	if _, isSkipped := i.withoutStatus.Load(s.resource); !isSkipped && object.Object["status"] != nil {
		request := i.to.request(http.MethodPatch, s.writtenAs, s.namespace, s.name).SubResource("status").Param("fieldManager", fieldManager).
			SetHeader("Content-Type", string(types.JSONPatchType))
		_, statusErr = i.send(ctx, s, request, []map[string]any{
			{"op": "test", "path": "/metadata/uid", "value": s.uid}, {"op": "add", "path": "/status", "value": object.Object["status"]},
		})
		if apierrors.IsForbidden(statusErr) && !i.mayWriteStatus(ctx, s.id) {
			statusErr = nil // The comparison says so.
		}
		if clients.IgnoreNotFound(statusErr) != nil {
			return statusErr
		}
	}
	s.pointAtTarget(object)
	metadata := map[string]any{"annotations": map[string]any{unfinishedAnnotation: nil}}
	if managers := object.GetManagedFields(); len(managers) > 0 {
		metadata["managedFields"] = managers
	} else if s.restoresManagers(object) {
		metadata["managedFields"] = []struct{}{{}} // The API's way to say none.
	}
	if err := i.patch(ctx, s, metadata); err != nil {
		return err
	}
	// Only now is it known that a 404 was about the subresource, and not about an object that somebody has deleted.
	if statusErr != nil && s.writtenAs == *s.kind {
		i.withoutStatus.Store(s.resource, true)
	}
	s.next = keep
	return nil
}

// restoresManagers is true for an exported object, even one that had none. One that was written by hand has no UID, and is the import's.
func (e *entry) restoresManagers(object *unstructured.Unstructured) bool {
	return e.uid != "" || len(object.GetManagedFields()) > 0
}

// patch fails if another object has taken the name.
func (i *Import) patch(ctx context.Context, s *step, metadata map[string]any) error {
	metadata["uid"] = s.uid
	request := i.to.request(http.MethodPatch, s.writtenAs, s.namespace, s.name).Param("fieldManager", fieldManager).SetHeader("Content-Type", string(types.MergePatchType))
	_, err := i.send(ctx, s, request, map[string]any{"metadata": metadata})
	return err
}
