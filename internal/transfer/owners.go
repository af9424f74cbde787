package transfer

import (
	"context"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// findOwners keeps each reference whose owner will be in the target. Any other would have the object collected.
func (c *check) findOwners(ctx context.Context) {
	for _, s := range c.steps {
		for _, named := range s.owners {
			if found, ok := c.findOwner(ctx, s, named); ok {
				s.references = append(s.references, found)
			}
		}
	}
}

func (c *check) noteLostOwners() {
	for _, s := range c.steps {
		for _, named := range s.owners {
			isKept := slices.ContainsFunc(s.references, func(r reference) bool { return r.OwnerReference == named })
			if !isKept && s.action != keep && s.action != extend {
				c.Notes.Add("%s loses its owner, the %s %q, which is not among the objects to import", s.id, named.Kind, named.Name)
			}
		}
	}
}

// pointAtTarget gives an object the owners that it should have in the target, in its field managers too, where a reference's UID is its key.
// An owner that has not been written has no UID.
func (s *step) pointAtTarget(object *unstructured.Unstructured) {
	if len(s.owners) == 0 {
		return
	}
	var references []metav1.OwnerReference
	var uids []string
	for _, r := range s.references {
		found := r.OwnerReference
		found.UID = r.targetUID
		if r.owner != nil {
			found.UID = r.owner.uid
		}
		references = append(references, found)
		if r.UID != "" {
			uids = append(uids, string(r.UID), string(found.UID))
		}
	}
	managers := object.GetManagedFields()
	for _, manager := range managers {
		if manager.FieldsV1 != nil {
			manager.FieldsV1.SetRawString(strings.NewReplacer(uids...).Replace(manager.FieldsV1.GetRawString()))
		}
	}
	object.SetOwnerReferences(references)
	object.SetManagedFields(managers)
}

func (c *check) findOwner(ctx context.Context, of *step, named metav1.OwnerReference) (reference, bool) {
	kind := c.snapshot.KindOf(schema.FromAPIVersionAndKind(named.APIVersion, named.Kind))
	for _, namespace := range []string{of.namespace, ""} {
		at := id{resource: kind.groupResource(), namespace: namespace, name: named.Name}
		// Somebody who writes a file by hand knows no UID.
		exported := c.snapshot.byID[at]
		isExported := exported != nil && (exported.uid == named.UID || exported.uid == "" || named.UID == "")
		if isExported && c.byID[at] != nil {
			return reference{OwnerReference: named, owner: c.byID[at]}, true
		}
		_ = c.list(ctx, kind) // An owner that cannot be seen is not relied on.
		if there, exists := c.existing[at]; exists && there.uid != "" && !there.isDeleting && (isExported || there.uid == named.UID) {
			return reference{OwnerReference: named, targetUID: there.uid}, true
		}
	}
	return reference{}, false
}

// The stages of an import. A binding can be checked only against a role that exists.
// Admission policies take effect last, since they may refuse or change objects that are older than they are.
const (
	stageNamespaces = iota
	stageCRDs
	stageContent
	stageBindings
	stagePolicyBindings
	stages
)

func stageOf(s *step) int {
	switch s.resource {
	case kinds.Namespaces, kinds.Enrollments:
		return stageNamespaces
	case kinds.RoleBindings, kinds.ClusterRoleBindings:
		return stageBindings
	case kinds.CRDs:
		return stageCRDs
	case kinds.ValidatingBindings, kinds.MutatingBindings:
		return stagePolicyBindings
	default:
		return stageContent
	}
}

// inOrder returns the steps of each stage, with owners before their dependents as far as cycles allow.
func inOrder(steps []*step) (ordered [stages][]*step) {
	seen, placed := sets.New[*step](), 0
	var place func(*step)
	place = func(s *step) {
		if seen.Has(s) {
			return
		}
		seen.Insert(s)
		for _, r := range s.references {
			if r.owner != nil && stageOf(r.owner) == stageOf(s) {
				place(r.owner)
			}
		}
		s.position, placed = placed, placed+1
		ordered[stageOf(s)] = append(ordered[stageOf(s)], s)
	}
	for stage := range stages {
		for _, s := range steps {
			if stageOf(s) == stage {
				place(s)
			}
		}
	}
	return ordered
}

// ownersOf returns the references whose owners exist, and whether those are all. It waits for the owners that come before position.
func ownersOf(ctx context.Context, s *step, position int) (references []metav1.OwnerReference, isComplete bool) {
	for _, r := range s.references {
		found := r.OwnerReference
		found.UID = r.targetUID
		if r.owner != nil && r.owner.position < position {
			select {
			case <-r.owner.written:
				found.UID = r.owner.uid
			case <-ctx.Done():
			}
		}
		if found.UID != "" {
			references = append(references, found)
		}
	}
	return references, len(references) == len(s.references)
}
