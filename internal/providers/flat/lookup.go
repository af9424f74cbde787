package flat

import (
	"context"
	"hash/maphash"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/providers"
	"github.com/tenantplane/tenantplane/internal/providers/flatname"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// enrolled finds a provider's projects by their tags. It is all that the flat cluster keeps for a project, and it keeps nothing for a namespace.
type enrolled struct {
	mu sync.RWMutex
	// byTag is keyed by a hash of the provider's name and the tag, which takes less room than they would.
	byTag map[uint64][]string
}

var tagSeed = maphash.MakeSeed()

func tagged(provider, tag string) uint64 { return maphash.String(tagSeed, provider+"/"+tag) }

func followEnrolled(m *mirror.Mirror) *enrolled {
	e := &enrolled{byTag: map[uint64][]string{}}
	m.Subscribe(func(at keys.Location, change mirror.Change) {
		if m.IsMarker(at) {
			// A part of a key would keep all of it in memory.
			e.set(at.Name, strings.Clone(at.Segment), change.New != nil)
		}
	})
	return e
}

func (e *enrolled) set(provider, project string, isEnrolled bool) {
	key := tagged(provider, flatname.TagOf(project))
	e.mu.Lock()
	defer e.mu.Unlock()
	projects := slices.DeleteFunc(e.byTag[key], func(other string) bool { return other == project })
	if isEnrolled {
		projects = append(projects, project)
	}
	delete(e.byTag, key)
	if len(projects) > 0 {
		e.byTag[key] = projects
	}
}

func (e *enrolled) find(provider, tag string) []string {
	e.mu.RLock()
	defer e.mu.RUnlock()
	return slices.Clone(e.byTag[tagged(provider, tag)])
}

// place is a namespace of a project. The namespace need not exist.
type place struct {
	project   providers.Project
	namespace string
}

// lookUp finds what a flat name stands for, among a provider's projects as this replica has them now.
func (c *Cluster) lookUp(ctx context.Context, p *provider, name flatName) (_ place, found bool) {
	candidates := c.enrolled.find(p.Name, name.tag)
	if flatname.TagOf(p.Spec.Home) == name.tag {
		candidates = append(candidates, p.Spec.Home)
	}
	for _, candidate := range candidates {
		if project, isItsProject := c.ProjectOf(ctx, p.Provider, candidate); isItsProject {
			if namespace, found := c.lookUpIn(p, project, name); found {
				return place{project: project, namespace: namespace}, true
			}
		}
	}
	return place{}, false
}

// lookUpIn finds a namespace whose name is too long for the stem only if it exists.
func (c *Cluster) lookUpIn(p *provider, project providers.Project, name flatName) (namespace string, found bool) {
	if namespace, found := p.names.oneOf(name.inStem(project.Name), project, name); found {
		return namespace, true
	}
	return p.names.oneOf(c.namespacesOf(project, name.stem), project, name)
}

// namespacesOf returns the names that start with a text.
func (c *Cluster) namespacesOf(project providers.Project, start string) (names []string) {
	prefix := c.Source.Mirror.Root.Prefix(kinds.Namespaces, scope.ForProject(project.Name), "")
	records, _ := c.Source.Mirror.List(mirror.Prefix(prefix + start))
	for _, record := range records {
		names = append(names, strings.TrimPrefix(record.Key, prefix))
	}
	return names
}

// namesKnownTo returns, by its flat name, whatever a write's author may have been shown as a namespace of its project.
func (c *Cluster) namesKnownTo(ctx context.Context, v *visit) map[string]string {
	known := map[string]string{}
	for text := range sets.New(c.namespacesOf(v.project, "")...).Insert(c.textsOfStored(ctx)...) {
		request.Yield(ctx)
		known[v.provider.names.flat(v.project, text)] = text
	}
	return known
}

// textsOfStored returns every text in the object that a request changes. Only that can explain some of the flat names that it was shown with.
func (c *Cluster) textsOfStored(ctx context.Context) (texts []string) {
	info := request.Info(ctx)
	at := request.Resources(ctx).At(request.From(ctx).Resource, info.Namespace, info.Name)
	record := c.Source.Mirror.Get(c.Source.Mirror.Root.Key(at))
	if record == nil {
		return nil
	}
	record, err := c.Source.Mirror.WithValue(ctx, record, record.Revision)
	if err != nil {
		return nil
	}
	stored, err := c.Source.Plain(ctx, record)
	if err != nil {
		return nil
	}
	object, _, err := builtIn.UniversalDeserializer().Decode(stored, nil, nil)
	if runtime.IsNotRegisteredError(err) {
		object, _, err = unstructured.UnstructuredJSONScheme.Decode(stored, nil, nil)
	}
	if err == nil {
		eachText(object, func(_ []string, text string) { texts = append(texts, text) })
	}
	return texts
}
