package transfer

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// doomed returns the objects that were being deleted, and those that would have gone with them. An import would bring them back to life.
func (s *Snapshot) doomed() sets.Set[*entry] {
	doomed, byUID := sets.New[*entry](), map[types.UID]*entry{}
	for _, e := range s.entries {
		if e.uid != "" {
			byUID[e.uid] = e
		}
	}
	goes := func(e *entry) bool {
		namespace, crd := s.byID[id{resource: kinds.Namespaces, name: e.namespace}], s.byID[id{resource: kinds.CRDs, name: e.kind.Resource}]
		isKeptBy := func(owner metav1.OwnerReference) bool {
			return !doomed.Has(byUID[owner.UID]) || byUID[owner.UID].orphans
		}
		return e.isDeleting || doomed.Has(namespace) || doomed.Has(crd) || len(e.owners) > 0 && !slices.ContainsFunc(e.owners, isKeptBy)
	}
	for known := -1; known < len(doomed); {
		known = len(doomed)
		for _, e := range s.entries {
			if goes(e) {
				doomed.Insert(e)
			}
		}
	}
	return doomed
}
