package transfer

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// fingerprints is a sink that keeps only a hash of each object.
type fingerprints struct {
	from, to scope.Scope
	byID     map[id][sha256.Size]byte
	// owners are the subjects of the creator's binding, to which a target may have added its own creator.
	owners sets.Set[string]
}

func (f *fingerprints) Add(kind Kind, object *unstructured.Unstructured) error {
	makePortable(object, f.from.Name, f.to.Name)
	if isCreatorsBinding(idOf(kind, object), f.from) {
		for _, subject := range subjectsOf(object) {
			f.owners.Insert(fmt.Sprint(subject))
		}
		return nil
	}
	var owners []metav1.OwnerReference
	for _, owner := range object.GetOwnerReferences() {
		owner.UID = ""
		owners = append(owners, owner)
	}
	encoded, err := json.Marshal([]any{contentOf(object), object.Object["status"], owners, sets.List(sets.New(object.GetFinalizers()...))})
	f.byID[idOf(kind, object)] = sha256.Sum256(encoded)
	return err
}

// Compare reads both sides again, and returns how many objects they have, or else Problems that list how they differ.
func Compare(ctx context.Context, source, target *Client, options ExportOptions) (objects int, _ error) {
	read := func(c *Client) (*fingerprints, error) {
		f := &fingerprints{from: c.Scope, to: target.Scope, byID: map[id][sha256.Size]byte{}, owners: sets.New[string]()}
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
	for at, hash := range was.byID {
		if copied, exists := is.byID[at]; !exists {
			differences.Add("%s is only in the source", at)
		} else if copied != hash {
			differences.Add("%s differs", at)
		}
	}
	for at := range is.byID {
		if _, exists := was.byID[at]; !exists {
			differences.Add("%s is only in the target", at)
		}
	}
	if !is.owners.IsSuperset(was.owners) {
		differences.Add("the binding %s differs", tenants.OwnerRole)
	}
	return len(was.byID), differences.AsError(fmt.Sprintf("the two sides of %s differ", source.Scope))
}
