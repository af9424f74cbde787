package transfer

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// workers is how many objects are checked or written at once. etcd syncs writes that arrive together as one.
const workers = 16

// CreatorsBinding says what becomes of the binding that made the source's creator its owner.
type CreatorsBinding int

const (
	// AddCreator adds its subjects to those of the target's.
	AddCreator CreatorsBinding = iota
	// MoveCreator does too, but puts them in the caller's place if the target's names only the caller.
	MoveCreator
	// SkipCreator leaves it out.
	SkipCreator
)

// ImportOptions say what to import.
type ImportOptions struct {
	// Namespaces and Kinds, if set, choose a part.
	Namespaces, Kinds []string
	Overwrite         bool
	Creator           CreatorsBinding
	Progress          Progress
}

// action is what an import does with one object.
type action int

const (
	create action = iota
	overwrite
	// resume finishes what an earlier run of the same import began.
	resume
	// extend adds to an object that every project has, and overwrites nothing.
	extend
	// keep leaves an object that is there already.
	keep
)

// step is the import of one object.
type step struct {
	*entry
	action action
	// references are those of the entry's that can be kept.
	references []reference
	// position is its place in the order, once it has one.
	position int

	// written is closed once the object's first write is over. Its uid is then set, unless that failed.
	written chan struct{}
	uid     types.UID
	// isWaiting is true while it lacks a reference to an owner that comes later.
	isWaiting bool
}

// reference is to an object that is being imported, or else to one that the target has.
type reference struct {
	metav1.OwnerReference
	owner     *step
	targetUID types.UID
}

// Import is a snapshot that has been checked against its target.
type Import struct {
	// Notes are what the user should know, and that stands in nobody's way.
	Notes Report

	options  ImportOptions
	snapshot *Snapshot
	to       Client
	steps    []*step
	byID     map[id]*step
	// withoutStatus has each resource that has turned out to have no status that the caller can write.
	withoutStatus sync.Map
}

func newImport(snapshot *Snapshot, to Client, options ImportOptions) (*Import, error) {
	i := &Import{options: options, snapshot: snapshot, to: to, byID: map[id]*step{}}
	var unknown Report
	for _, name := range options.Kinds {
		if !slices.ContainsFunc(snapshot.entries, func(e *entry) bool { return e.kind.IsNamed(name) }) {
			unknown.Add("the kind %s", name)
		}
	}
	for _, name := range options.Namespaces {
		if !slices.ContainsFunc(snapshot.entries, func(e *entry) bool { return namespaceOf(e.id) == name }) {
			unknown.Add("the namespace %s", name)
		}
	}
	for _, e := range snapshot.entries {
		if (len(options.Namespaces) == 0 || slices.Contains(options.Namespaces, namespaceOf(e.id))) &&
			(len(options.Kinds) == 0 || e.kind.IsNamed(options.Kinds...)) &&
			(options.Creator != SkipCreator || !isCreatorsBinding(e.id, to.Scope)) {
			i.add(e)
		}
	}
	return i, unknown.AsError("there is nothing to import of")
}

func (i *Import) add(e *entry) {
	i.byID[e.id] = &step{entry: e, written: make(chan struct{})}
	i.steps = append(i.steps, i.byID[e.id])
}

// namespaceOf counts a Namespace as being in itself.
func namespaceOf(at id) string {
	if at.resource == kinds.Namespaces {
		return at.name
	}
	return at.namespace
}

// load returns the object as the target should have it, but for its owners.
func (i *Import) load(s *step) (object *unstructured.Unstructured, digest string, _ error) {
	object, digest, err := i.snapshot.load(s.entry)
	if err != nil {
		return nil, "", err
	}
	if object.GetDeletionTimestamp() != nil {
		i.Notes.Add("%s was being deleted, and is imported as if it had not been", s.id)
	}
	makePortable(object, i.snapshot.Project, i.to.Scope.Name)
	return object, digest, nil
}

// Summary says how many objects the import creates, changes and leaves.
func (i *Import) Summary() string {
	counts := map[action]int{}
	for _, s := range i.steps {
		counts[s.action]++
	}
	return fmt.Sprintf("%d created, %d changed, %d there already", counts[create]+counts[resume], counts[overwrite]+counts[extend], counts[keep])
}

// inParallel starts the steps in order, and stops at the first error.
func inParallel(ctx context.Context, steps []*step, do func(context.Context, *step) error) error {
	group, running := errgroup.WithContext(ctx)
	group.SetLimit(workers)
	for _, s := range steps {
		if running.Err() == nil {
			group.Go(func() error { return do(running, s) })
		}
	}
	return cmp.Or(group.Wait(), ctx.Err())
}
