package transfer

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// fingerprints is a sink that keeps little more than a hash of each object.
type fingerprints struct {
	from, to scope.Scope
	byID     map[id]fingerprint
	uids     sets.Set[types.UID]
	// creators are the subjects of the creator's binding, to which a target may have added its own creator.
	creators sets.Set[string]
}

type fingerprint struct {
	hash       [sha256.Size]byte
	owners     []metav1.OwnerReference
	isDeleting bool
}

func newFingerprints(from, to scope.Scope) *fingerprints {
	return &fingerprints{from: from, to: to, byID: map[id]fingerprint{}, uids: sets.New[types.UID](), creators: sets.New[string]()}
}

func (f *fingerprints) Add(kind Kind, object *unstructured.Unstructured) error {
	f.uids.Insert(object.GetUID())
	isDeleting := object.GetDeletionTimestamp() != nil
	makePortable(object, f.from.Name, f.to.Name)
	if isCreatorsBinding(idOf(kind, object), f.from) {
		f.creators.Insert(subjectNames(object)...)
		return nil
	}
	encoded, err := json.Marshal([]any{contentOf(object), object.Object["status"], sets.List(sets.New(object.GetFinalizers()...))})
	f.byID[idOf(kind, object)] = fingerprint{hash: sha256.Sum256(encoded), owners: object.GetOwnerReferences(), isDeleting: isDeleting}
	return err
}

// ownersOf leaves out an owner that was not read, since an import drops that reference, with a warning.
func (f *fingerprints) ownersOf(object fingerprint) (owners []metav1.OwnerReference) {
	for _, owner := range object.owners {
		if f.uids.Has(owner.UID) {
			owner.UID = ""
			owners = append(owners, owner)
		}
	}
	return owners
}

func subjectName(kind, name any) string { return fmt.Sprintf("%s %q", kind, name) }

func subjectNames(binding *unstructured.Unstructured) (names []string) {
	for _, subject := range subjectsOf(binding) {
		fields, _ := subject.(map[string]any)
		names = append(names, subjectName(fields["kind"], fields["name"]))
	}
	return names
}

// Compare reads both sides again, and returns how many objects they have, or else Problems that list how they differ.
func Compare(ctx context.Context, source, target Client, options ExportOptions) (objects int, _ error) {
	read := func(c Client) (*fingerprints, error) {
		f := newFingerprints(c.Scope, target.Scope)
		m, err := Export(ctx, c, options, f)
		// The two servers may store a kind in different versions.
		options.versions = map[string]string{}
		for _, kind := range m.Kinds {
			options.versions[kind.Resource] = kind.Version
		}
		return f, err
	}
	was, err := read(source)
	if err != nil {
		return 0, err
	}
	is, err := read(target)
	if err != nil {
		return 0, err
	}
	var differences Report
	was.compareWith(is, target.whoAmI(ctx).Username, &differences)
	return len(was.byID), differences.AsError(fmt.Sprintf("the two sides of %s differ", source.Scope))
}

// compareWith lets the caller stay an owner of the target, which they may have created.
func (f *fingerprints) compareWith(target *fingerprints, caller string, differences *Report) {
	for at, original := range f.byID {
		switch copied, exists := target.byID[at]; {
		case original.isDeleting && !copied.isDeleting:
			differences.Add("%s is being deleted in the source, and waits for its finalizers", at)
		case !exists:
			differences.Add("%s is only in the source", at)
		case copied.hash != original.hash || copied.isDeleting != original.isDeleting || !reflect.DeepEqual(f.ownersOf(original), target.ownersOf(copied)):
			differences.Add("%s differs", at)
		}
	}
	for at := range target.byID {
		if _, exists := f.byID[at]; !exists {
			differences.Add("%s is only in the target", at)
		}
	}
	for subject := range f.creators.Difference(target.creators) {
		differences.Add("the binding %s has the %s only in the source", tenants.OwnerRole, subject)
	}
	for subject := range target.creators.Difference(f.creators).Delete(subjectName(rbacv1.UserKind, caller)) {
		differences.Add("the binding %s has the %s only in the target", tenants.OwnerRole, subject)
	}
}

// Strangers returns those, apart from the caller, who have a role in the target organization and none in the source.
func Strangers(ctx context.Context, source, target Client) ([]string, error) {
	subjectsIn := func(c Client) (sets.Set[string], error) {
		found := sets.New[string]()
		bindings := Kind{Resource: kinds.RoleBindings.String(), Version: "v1", Kind: "RoleBinding"}
		_, err := c.each(ctx, listingOf(bindings, c.Scope, ""), func(binding *unstructured.Unstructured) error {
			found.Insert(subjectNames(binding)...)
			return nil
		})
		return found, err
	}
	known, err := subjectsIn(source)
	if err != nil {
		return nil, err
	}
	present, err := subjectsIn(target)
	return sets.List(present.Difference(known).Delete(subjectName(rbacv1.UserKind, target.whoAmI(ctx).Username))), err
}
