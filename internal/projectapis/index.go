// Package projectapis knows the APIs that projects define for themselves, and what they cost.
//
// A project's CRDs are summarized when a request first needs them, and the summary is all that an idle project keeps.
// What is compiled from them lives in one Cache. Package router serves them.
package projectapis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsapiserver "k8s.io/apiextensions-apiserver/pkg/apiserver"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// retryUnreadAfter is how long a CRD that could not be read is taken to be so. A key service may only be away.
const retryUnreadAfter = 10 * time.Second

// Index follows every project's definitions.
type Index struct {
	source    objects.Source
	directory *directory.Directory
	// gateIsOn is the gate ProjectAPIs. Without it, what exists is still served.
	gateIsOn bool

	mu       sync.RWMutex
	projects map[string]*project
	// groups counts the CRDs in each group, over all projects.
	groups map[string]int
}

// project exists only while it holds a definition. The index's lock guards its fields.
type project struct {
	crds, policies int
	// changed is closed and replaced when a CRD changes.
	changed chan struct{}
	// apis is the last summary, which is current if it has the same channel.
	apis *APIs
	// reading lets one request at a time decode the CRDs.
	reading sync.Mutex
}

// NewIndex must be called before the mirror runs.
func NewIndex(source objects.Source, directory *directory.Directory, gateIsOn bool) *Index {
	i := &Index{source: source, directory: directory, gateIsOn: gateIsOn, projects: map[string]*project{}, groups: map[string]int{}}
	source.Mirror.Subscribe(i.note)
	return i
}

func (i *Index) note(at keys.Location, change mirror.Change) {
	if !at.IsOwn || !kinds.IsDefinition(at.Resource) {
		return
	}
	added := 0
	if change.Old == nil {
		added = 1
	} else if change.New == nil {
		added = -1
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	p := i.projects[at.Segment]
	if p == nil {
		p = &project{changed: make(chan struct{}), apis: none}
		i.projects[at.Segment] = p
	}
	if at.Resource == kinds.CRDs {
		close(p.changed)
		p.crds, p.changed = p.crds+added, make(chan struct{})
		group := schema.ParseGroupResource(at.Name).Group
		i.groups[group] += added
		if i.groups[group] == 0 {
			delete(i.groups, group)
		}
	} else {
		p.policies += added
	}
	if p.crds+p.policies == 0 {
		delete(i.projects, at.Segment)
	}
}

// find returns nil for a scope that holds no definition.
func (i *Index) find(s scope.Scope) *project {
	if !s.IsProject() {
		return nil
	}
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.projects[s.Name]
}

// Of returns a project's own kinds as the mirror has them now. Any other scope has none.
func (i *Index) Of(ctx context.Context, s scope.Scope) *APIs {
	p := i.find(s)
	if p == nil {
		return none
	}
	if last, changed := i.stateOf(p); last.isCurrent(changed) {
		return last
	}
	resume := request.Pause(ctx)
	p.reading.Lock()
	defer p.reading.Unlock()
	resume()
	last, changed := i.stateOf(p)
	if last.isCurrent(changed) {
		return last
	}
	apis := i.read(ctx, s.Name, last)
	apis.changed = changed
	i.mu.Lock()
	defer i.mu.Unlock()
	p.apis = apis
	return apis
}

// DefinedIn is Of, for the resolver.
func (i *Index) DefinedIn(ctx context.Context, s scope.Scope) resources.Defined { return i.Of(ctx, s) }

func (i *Index) stateOf(p *project) (last *APIs, changed <-chan struct{}) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return p.apis, p.changed
}

// read decodes only the CRDs that have changed since the last summary.
func (i *Index) read(ctx context.Context, name string, last *APIs) *APIs {
	root := i.source.Mirror.Root
	records, _ := i.source.Mirror.List(mirror.Prefix(root.OwnPrefix(kinds.CRDs, name, "")))
	apis := &APIs{Kinds: make([]*Kind, len(records))}
	for at, record := range records {
		resource := schema.ParseGroupResource(root.Parse(record.Key).Name)
		kind := last.Kind(resource)
		if kind == nil || kind.record != record || kind.Problem != nil {
			request.Yield(ctx)
			kind = &Kind{Resource: resource, record: record}
			kind.Problem = i.summarize(ctx, kind)
		}
		if kind.Problem != nil {
			apis.expires = time.Now().Add(retryUnreadAfter)
		}
		apis.Kinds[at], apis.resources = kind, append(apis.resources, kind.resolved()...)
	}
	return apis
}

func (i *Index) summarize(ctx context.Context, kind *Kind) error {
	crd, err := i.CRD(ctx, kind)
	if err != nil {
		return err
	}
	return kind.fillFrom(crd)
}

// CRD decodes the definition that a kind was summarized from. The caller may change it.
func (i *Index) CRD(ctx context.Context, kind *Kind) (*apiextensionsv1.CustomResourceDefinition, error) {
	plain, err := i.source.Plain(ctx, kind.record)
	if err != nil {
		return nil, fmt.Errorf("the CRD %s cannot be read: %w", kind.Resource, err)
	}
	crd, err := DecodeCRD(plain)
	if err != nil {
		return nil, fmt.Errorf("the CRD %s cannot be read: %w", kind.Resource, err)
	}
	crd.ResourceVersion = strconv.FormatInt(kind.record.Revision, 10)
	return crd, nil
}

// DecodeCRD takes a CRD in the version that it is stored in.
func DecodeCRD(stored []byte) (*apiextensionsv1.CustomResourceDefinition, error) {
	var internal apiextensions.CustomResourceDefinition
	if err := runtime.DecodeInto(apiextensionsapiserver.Codecs.UniversalDecoder(), stored, &internal); err != nil {
		return nil, err
	}
	return AsV1(&internal)
}

// AsV1 converts a CRD from the form that storage and admission have it in.
func AsV1(internal *apiextensions.CustomResourceDefinition) (*apiextensionsv1.CustomResourceDefinition, error) {
	crd := &apiextensionsv1.CustomResourceDefinition{}
	return crd, apiextensionsapiserver.Scheme.Convert(internal, crd, nil)
}

// Projects returns those that hold any definition.
func (i *Index) Projects() []string {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return slices.Collect(maps.Keys(i.projects))
}

// CRDsInGroup counts them over all projects.
func (i *Index) CRDsInGroup(group string) int {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.groups[group]
}

// HasPolicies reports whether a project holds any admission policy or binding.
func (i *Index) HasPolicies(s scope.Scope) bool {
	p := i.find(s)
	if p == nil {
		return false
	}
	i.mu.RLock()
	defer i.mu.RUnlock()
	return p.policies > 0
}

// Count returns how many definitions of one kind a project holds.
func (i *Index) Count(s scope.Scope, resource schema.GroupResource) int64 {
	records, _ := i.source.Mirror.List(mirror.Prefix(i.source.Mirror.Root.OwnPrefix(resource, s.Name, "")))
	return int64(len(records))
}

// LargestObject returns the stored size of the largest object that a project holds of one of its own kinds.
func (i *Index) LargestObject(s scope.Scope, resource schema.GroupResource) (size int64) {
	records, _ := i.source.Mirror.List(mirror.Prefix(i.source.Mirror.Root.OwnPrefix(resource, s.Name, "")))
	for _, record := range records {
		size = max(size, record.Size)
	}
	return size
}

// MayDefine reports whether a tenant may create and change definitions. It may be nil.
func (i *Index) MayDefine(tenant *tenants.Tenant) bool {
	return i.gateIsOn && tenant != nil && tenant.Scope.IsProject() && tenant.EffectiveLabels()[kinds.OwnAPIsLabel] == "true"
}

// ServesDefinitions is also true for a project that may no longer write them, which can still read and delete those that it has.
func (i *Index) ServesDefinitions(s scope.Scope) bool {
	if s.Type != scope.Project {
		return false
	}
	if s.IsAllProjects() {
		i.mu.RLock()
		defer i.mu.RUnlock()
		return i.gateIsOn || len(i.projects) > 0
	}
	return i.HoldsDefinitions(s) || i.gateIsOn && i.MayDefine(i.directory.Cached(s))
}

// Relabel is for discovery. The label does nothing without the gate, and a project that has lost it is still shown the definitions that it holds.
func (i *Index) Relabel(s scope.Scope, effective labels.Set) labels.Set {
	if isServed := i.ServesDefinitions(s); isServed != (effective[kinds.OwnAPIsLabel] == "true") {
		return labels.Merge(effective, labels.Set{kinds.OwnAPIsLabel: strconv.FormatBool(isServed)})
	}
	return effective
}

// HoldsDefinitions reports whether a project has any CRD, policy or binding of its own.
func (i *Index) HoldsDefinitions(s scope.Scope) bool { return i.find(s) != nil }

// PlatformHasGroup counts a group whose CRD serves no version, or whose backend is dead.
func (i *Index) PlatformHasGroup(group string) bool {
	if kinds.IsBuiltInGroup(group) || group == kinds.Plans.Group {
		return true
	}
	root := i.source.Mirror.Root
	for _, resource := range []schema.GroupResource{kinds.APIServices, kinds.CRDs} {
		records, _ := i.source.Mirror.List(mirror.Prefix(root.Collection(resource)))
		// Both are named WORD.GROUP.
		if slices.ContainsFunc(records, func(r *mirror.Record) bool { return schema.ParseGroupResource(path.Base(r.Key)).Group == group }) {
			return true
		}
	}
	return false
}

// CheckTakesObjects refuses a new object of a kind whose CRD, in the project of ctx, has gone or is being deleted.
func (i *Index) CheckTakesObjects(ctx context.Context, resource schema.GroupResource) error {
	if kind := i.Of(ctx, request.Scope(ctx)).Kind(resource); kind == nil || kind.IsDeleting {
		// Upstream's words.
		return apierrors.NewForbidden(resource, "", errors.New("create not allowed while custom resource definition is terminating"))
	}
	return nil
}
