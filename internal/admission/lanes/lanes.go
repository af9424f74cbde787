// Package lanes runs upstream's admission plugins against the namespaces of the request's own project.
package lanes

import (
	"context"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// maxLanes bounds the copies of upstream's plugins. Each compiles every CEL policy.
const maxLanes = 16

// BuildPlugins makes one copy of upstream's plugins.
type BuildPlugins func(informers.SharedInformerFactory, kubernetes.Interface) (admission.Interface, error)

// Lanes makes upstream's plugins match a namespaceSelector against the project's own namespace.
//
// They look a namespace up by its name alone, with no context. So a request first takes
// a lane: a copy of the plugins that answers for that name with the request's labels
// until the request leaves. Requests that agree on the labels which selectors read share
// a lane, so a second is built only when same-named namespaces differ at the same moment.
type Lanes struct {
	build     BuildPlugins
	informers informers.SharedInformerFactory
	client    kubernetes.Interface
	namespace GetNamespace
	selected  func() []string

	mu      sync.Mutex
	lanes   []*lane
	vacated chan struct{} // Closed when a name is freed, if anyone waits for that.
}

type lane struct {
	plugins func() (admission.Interface, error)
	names   map[string]*occupancy
}

// occupancy is how a lane answers for one name.
type occupancy struct {
	labels   map[string]string
	missing  bool
	requests int
}

// New builds the first lane at once, which registers the informers that all lanes share.
func New(build BuildPlugins, factory informers.SharedInformerFactory, client kubernetes.Interface, namespace GetNamespace) (*Lanes, error) {
	// The plugins wait for this informer, but ask for it only at their first request, when it is too late to start it.
	factory.Core().V1().Namespaces().Informer()
	l := &Lanes{build: build, informers: factory, client: client, namespace: namespace, selected: selectedLabels(factory)}
	_, err := l.addLane().plugins()
	return l, err
}

func (l *Lanes) addLane() *lane {
	added := &lane{names: map[string]*occupancy{}}
	added.plugins = sync.OnceValues(func() (admission.Interface, error) {
		get := func(ctx context.Context, name string) (*corev1.Namespace, error) {
			// A policy's namespaceObject is fetched with the request's context, and a selector's labels are not.
			if _, ok := scope.From(ctx); ok {
				return l.namespace(ctx, name)
			}
			return l.occupant(added, name)
		}
		return l.build(withoutNamespaces{SharedInformerFactory: l.informers}, withNamespaces{Interface: l.client, get: get})
	})
	l.lanes = append(l.lanes, added)
	return added
}

func (l *Lanes) occupant(in *lane, name string) (*corev1.Namespace, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if occupied := in.names[name]; occupied != nil && !occupied.missing {
		return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: occupied.labels}}, nil
	}
	return nil, namespaceNotFound(name)
}

// Handles leaves the choice to the plugins.
func (*Lanes) Handles(admission.Operation) bool { return true }

// Admit runs the mutating plugins.
func (l *Lanes) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return l.run(ctx, a, func(plugins admission.Interface) error { return plugins.(admission.MutationInterface).Admit(ctx, a, o) })
}

// Validate runs the validating plugins.
func (l *Lanes) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return l.run(ctx, a, func(plugins admission.Interface) error {
		return plugins.(admission.ValidationInterface).Validate(ctx, a, o)
	})
}

func (l *Lanes) run(ctx context.Context, a admission.Attributes, call func(admission.Interface) error) error {
	wanted, err := l.labelsFor(ctx, a.GetNamespace())
	if err != nil {
		return err
	}
	taken, err := l.enter(ctx, a.GetNamespace(), wanted)
	if err != nil {
		return err
	}
	defer l.leave(taken, a.GetNamespace())
	plugins, err := taken.plugins()
	if err != nil {
		return err
	}
	return call(plugins)
}

func (l *Lanes) labelsFor(ctx context.Context, name string) (occupancy, error) {
	keys := l.selected()
	if name == "" || len(keys) == 0 {
		return occupancy{}, nil
	}
	namespace, err := l.namespace(ctx, name)
	if err != nil {
		return occupancy{missing: true}, ignoreNotFound(err)
	}
	wanted := occupancy{labels: map[string]string{}}
	for _, key := range keys {
		if value, ok := namespace.Labels[key]; ok {
			wanted.labels[key] = value
		}
	}
	return wanted, nil
}

func (l *Lanes) enter(ctx context.Context, name string, wanted occupancy) (*lane, error) {
	for {
		taken, vacated := l.tryEnter(name, wanted)
		if taken != nil {
			return taken, nil
		}
		select {
		case <-vacated:
		case <-ctx.Done():
			return nil, apistatus.Unavailable("admission is busy with other namespaces named %q", name)
		}
	}
}

func (l *Lanes) tryEnter(name string, wanted occupancy) (taken *lane, vacated <-chan struct{}) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, candidate := range l.lanes {
		switch occupied := candidate.names[name]; {
		case occupied == nil && taken == nil:
			taken = candidate
		case occupied != nil && occupied.missing == wanted.missing && maps.Equal(occupied.labels, wanted.labels):
			occupied.requests++
			return candidate, nil
		}
	}
	if taken == nil && len(l.lanes) == maxLanes {
		if l.vacated == nil {
			l.vacated = make(chan struct{})
		}
		return nil, l.vacated
	}
	if taken == nil {
		taken = l.addLane()
	}
	wanted.requests = 1
	taken.names[name] = &wanted
	return taken, nil
}

func (l *Lanes) leave(taken *lane, name string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	taken.names[name].requests--
	if taken.names[name].requests > 0 {
		return
	}
	delete(taken.names, name)
	if l.vacated != nil {
		close(l.vacated)
		l.vacated = nil
	}
}
