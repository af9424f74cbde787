package transfer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"maps"
	"os"
	"path"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	utiljson "k8s.io/apimachinery/pkg/util/json"
	clientscheme "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// id names an object in a project.
type id struct {
	resource        schema.GroupResource
	namespace, name string
}

func (i id) String() string { return fmt.Sprintf("%s %q", i.resource, path.Join(i.namespace, i.name)) }

func idOf(kind Kind, object metav1.Object) id {
	return id{resource: kind.groupResource(), namespace: object.GetNamespace(), name: object.GetName()}
}

// entry is what a snapshot keeps in memory of one object.
type entry struct {
	id
	kind           *Kind
	uid            types.UID
	owners         []metav1.OwnerReference
	offset, length int64
	// isDeleting is true if it was being deleted, and orphans if its dependents were to outlive it.
	isDeleting, orphans bool
	hasFlatNames        bool
	// storedSize is about what the object will count for against a limit.
	storedSize int64
}

// spool holds the objects themselves.
type spool interface {
	io.Writer
	io.ReaderAt
	io.Closer
}

// Snapshot is a set of objects that is ready to import.
type Snapshot struct {
	Manifest

	spool   spool
	size    int64
	kinds   map[schema.GroupVersionKind]*Kind
	entries []*entry
	byID    map[id]*entry
}

// NewSnapshot keeps its objects in a private temporary file, which has no name, so that no Secret outlasts the process.
func NewSnapshot() (*Snapshot, error) {
	file, err := os.CreateTemp("", "tenantplane-")
	if err != nil {
		return nil, err
	}
	return newSnapshot(file), os.Remove(file.Name())
}

// NewSnapshotInMemory refuses more than maxBytes of objects.
func NewSnapshotInMemory(maxBytes int) *Snapshot {
	return newSnapshot(&memorySpool{maxBytes: maxBytes})
}

func newSnapshot(s spool) *Snapshot {
	return &Snapshot{spool: s, kinds: map[schema.GroupVersionKind]*Kind{}, byID: map[id]*entry{}}
}

// Len returns how many objects it has.
func (s *Snapshot) Len() int { return len(s.entries) }

// Lacks describes each kind of which it has fewer objects than its manifest says.
func (s *Snapshot) Lacks() (notes []string) {
	has := map[string]int{}
	for _, e := range s.entries {
		has[e.kind.Resource]++
	}
	exported := map[string]int{}
	for _, kind := range s.Kinds {
		exported[kind.Resource] += kind.Objects
	}
	for _, resource := range slices.Sorted(maps.Keys(exported)) {
		if has[resource] < exported[resource] {
			notes = append(notes, fmt.Sprintf("the archive has only %d of the %d %s that were exported", has[resource], exported[resource], resource))
		}
	}
	return notes
}

// Close frees the objects.
func (s *Snapshot) Close() error { return s.spool.Close() }

// Add refuses an object that no server would take.
func (s *Snapshot) Add(kind Kind, object *unstructured.Unstructured) error {
	encoded, err := json.Marshal(object.Object)
	if err != nil {
		return err
	}
	metadata, storedSize, err := inspect(kind, object, len(encoded))
	if err != nil {
		return err
	}
	if s.kinds[kind.GroupVersionKind()] == nil {
		s.kinds[kind.GroupVersionKind()] = &kind
	}
	e := &entry{
		id: idOf(kind, metadata), kind: s.kinds[kind.GroupVersionKind()], uid: metadata.GetUID(), owners: metadata.GetOwnerReferences(),
		offset: s.size, length: int64(len(encoded)), storedSize: int64(storedSize), hasFlatNames: hasFlatNames(object.Object),
		isDeleting: metadata.GetDeletionTimestamp() != nil, orphans: slices.Contains(metadata.GetFinalizers(), metav1.FinalizerOrphanDependents),
	}
	if s.byID[e.id] != nil {
		return fmt.Errorf("%s is there twice", e.id)
	}
	if _, err := s.spool.Write(encoded); err != nil {
		return err
	}
	s.size, s.entries, s.byID[e.id] = s.size+e.length, append(s.entries, e), e
	return nil
}

// inspect decodes a built-in kind, which finds a field of the wrong type or name before anything is written.
func inspect(kind Kind, object *unstructured.Unstructured, encodedSize int) (_ metav1.Object, storedSize int, _ error) {
	typed, err := clientscheme.Scheme.New(kind.GroupVersionKind())
	isBuiltIn := err == nil
	if !isBuiltIn {
		typed = &metav1.PartialObjectMetadata{}
	}
	metadata, isObject := typed.(metav1.Object)
	if !isObject {
		return nil, 0, fmt.Errorf("%s is no kind of object that a project holds", kind.Kind)
	}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(object.Object, typed, isBuiltIn); err != nil {
		return nil, 0, fmt.Errorf("%w (text such as 80, 1.5 or yes needs quotes)", err)
	}
	for _, name := range []string{metadata.GetName(), metadata.GetNamespace()} {
		if problems := rest.IsValidPathSegmentName(name); len(problems) > 0 {
			return nil, 0, fmt.Errorf("the name %q %s", name, problems[0])
		}
	}
	if gvk := kind.GroupVersionKind(); len(rest.IsValidPathSegmentName(kind.Resource))+len(rest.IsValidPathSegmentName(gvk.Version)) > 0 || gvk.Version == "" {
		return nil, 0, fmt.Errorf("%q is no apiVersion of %s", object.GetAPIVersion(), kind.Resource)
	}
	if metadata.GetName() == "" {
		return nil, 0, errors.New("it has no metadata.name")
	}
	if kind.groupResource().Group == kinds.RBACGroup && slices.Contains(subjectsOf(object), nil) {
		return nil, 0, errors.New("its list of subjects has an empty item")
	}
	if isBuiltIn {
		return metadata, typed.(interface{ Size() int }).Size(), nil
	}
	return metadata, encodedSize, nil
}

func (s *Snapshot) load(e *entry) (object *unstructured.Unstructured, digest string, _ error) {
	encoded := make([]byte, e.length)
	if _, err := s.spool.ReadAt(encoded, e.offset); err != nil {
		return nil, "", err
	}
	object = &unstructured.Unstructured{}
	err := utiljson.Unmarshal(encoded, &object.Object)
	object.SetNamespace(e.namespace)
	return object, fmt.Sprintf("%08x", crc32.ChecksumIEEE(encoded)), err
}

// moveTo is for an organization's grants, whose namespace is named after it.
func (s *Snapshot) moveTo(namespace string) {
	clear(s.byID)
	for _, e := range s.entries {
		e.namespace = namespace
		s.byID[e.id] = e
	}
}

// KindOf returns what a manifest, or else convention, says of the objects of one apiVersion and kind.
func (m Manifest) KindOf(gvk schema.GroupVersionKind) Kind {
	plural, _ := meta.UnsafeGuessKindToResource(gvk)
	found := Kind{Resource: plural.GroupResource().String(), Version: gvk.Version, Kind: gvk.Kind}
	for _, listed := range m.Kinds {
		if listed.GroupVersionKind().GroupKind() == gvk.GroupKind() {
			found.Resource, found.Separately = listed.Resource, listed.Separately
		}
	}
	return found
}

type memorySpool struct {
	content  []byte
	maxBytes int
}

func (m *memorySpool) Write(more []byte) (int, error) {
	if len(m.content)+len(more) > m.maxBytes {
		return 0, fmt.Errorf("its objects come to more than the limit of %d MiB", m.maxBytes>>20)
	}
	m.content = append(m.content, more...)
	return len(more), nil
}

func (m *memorySpool) ReadAt(into []byte, offset int64) (int, error) {
	return bytes.NewReader(m.content).ReadAt(into, offset)
}

func (*memorySpool) Close() error { return nil }
