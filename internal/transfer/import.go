package transfer

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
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
	// WithMembers brings the users and groups in bindings too.
	WithMembers bool
	Creator     CreatorsBinding
	Progress    Progress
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
	// action is what the check has planned, and next what is still to be done.
	action, next action
	// references are those of the entry's that can be kept.
	references []reference
	// position is its place in the order, once it has one.
	position int

	// written is closed once the object's first write is over. Its uid is then set, unless that failed.
	written chan struct{}
	uid     types.UID
	// isWaiting is true while it lacks a reference to an owner that comes later.
	isWaiting bool
	// writtenAs is the entry's kind, unless the server took the object only in another version.
	writtenAs Kind
	// lastWrite is the resourceVersion that the import last gave it, and refusal why its latest attempt failed.
	lastWrite string
	refusal   error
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
	// leftOut has the members of each binding that do not come.
	leftOut map[*entry][]any
	doomed  sets.Set[*entry]

	// withoutStatus has each resource that has turned out to have no status subresource, and unserved each whose CRD was refused.
	withoutStatus, unserved sync.Map
	crds                    answers[schema.GroupResource, *apiextensionsv1.CustomResourceDefinition]
	statusIsWritable        answers[id, bool]
	// writes counts those that succeeded.
	writes atomic.Int64
}

func newImport(snapshot *Snapshot, to Client, options ImportOptions) (*Import, error) {
	if to.Scope.Type == scope.Organization {
		snapshot.moveTo(tenants.Namespace(to.Scope.Name))
	}
	i := &Import{options: options, snapshot: snapshot, to: to, byID: map[id]*step{}, leftOut: map[*entry][]any{}, doomed: snapshot.doomed()}
	chosen, err := i.chosenKinds()
	if err != nil {
		return nil, err
	}
	for _, e := range snapshot.entries {
		switch {
		case len(options.Namespaces) > 0 && !slices.Contains(options.Namespaces, namespaceOf(e.id)), len(chosen) > 0 && !chosen.Has(e.kind.Resource):
		case options.Creator == SkipCreator && isCreatorsBinding(e.id, to.Scope):
		case e.isDeleting:
			i.Notes.Add("%s was being deleted, and is left out", e.id)
		case i.doomed.Has(e):
			i.Notes.Add("%s is left out, because its namespace, its CRD or its owner was being deleted", e.id)
		case e.resource == kinds.Enrollments:
			i.addEnrollment(e)
		case isBinding(e.resource):
			err = errors.Join(err, i.addBinding(e))
		default:
			i.noteFlatNames(e)
			i.add(e)
		}
	}
	if len(i.steps) == 0 && len(chosen) > 0 && len(options.Namespaces) > 0 {
		return nil, errors.New("there is nothing to import: those namespaces hold none of those kinds")
	}
	return i, err
}

// chosenKinds refuses a kind or a namespace of which the snapshot has nothing.
func (i *Import) chosenKinds() (sets.Set[string], error) {
	var held []Kind
	for _, kind := range i.snapshot.kinds {
		held = append(held, *kind)
	}
	var known []catalog.Resource
	if len(i.options.Kinds) > 0 {
		known = slices.DeleteFunc(i.to.knownAmong(held), func(r catalog.Resource) bool {
			// A plain name means the core group's, even where there are only another's.
			return r.Group != "" && !slices.ContainsFunc(held, func(kind Kind) bool { return kind.groupResource() == r.GroupResource() })
		})
	}
	chosen, err := resolve(i.options.Kinds, known)
	var unknown Report
	for resource := range chosen {
		if !slices.ContainsFunc(held, func(kind Kind) bool { return kind.Resource == resource }) {
			unknown.Add("the kind %s", resource)
		}
	}
	for _, name := range i.options.Namespaces {
		if !slices.ContainsFunc(i.snapshot.entries, func(e *entry) bool { return namespaceOf(e.id) == name }) {
			unknown.Add("the namespace %s", name)
		}
	}
	return chosen, errors.Join(err, unknown.AsError("there is nothing to import of"))
}

// addBinding leaves out one that names only members who do not come.
func (i *Import) addBinding(e *entry) error {
	binding, _, err := i.snapshot.load(e)
	if err != nil {
		return err
	}
	makePortable(binding, i.snapshot.Project, i.to.Scope.Name)
	members := i.takeMembersOut(e.id, binding)
	if len(members) > 0 {
		i.leftOut[e] = members
	}
	if len(members) == 0 || len(subjectsOf(binding)) > 0 {
		i.add(e)
	}
	return nil
}

func (i *Import) add(e *entry) {
	i.byID[e.id] = &step{entry: e, writtenAs: *e.kind}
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
	makePortable(object, i.snapshot.Project, i.to.Scope.Name)
	i.takeMembersOut(s.id, object)
	if s.hasFlatNames {
		cutFlatNames(object, i.to.Scope.Name)
	}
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
