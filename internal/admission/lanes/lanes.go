// Package lanes runs upstream's admission plugins against the namespaces and service accounts of the request's own project.
package lanes

import (
	"cmp"
	"context"
	"maps"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/initializer"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// maxLanes bounds the copies of upstream's plugins. Each compiles every CEL policy.
const maxLanes = 16

// Sources are where upstream's plugins look things up.
type Sources struct {
	Informers  informers.SharedInformerFactory
	Client     kubernetes.Interface
	Authorizer authorizer.Authorizer
	// Manifests is set by Lanes.
	Manifests *initializer.ManifestLoaders
	// Stopped is closed when the server has no more requests to admit.
	Stopped <-chan struct{}

	editManifest func(configuration any)
}

// BuildPlugins makes one copy of upstream's plugins. Their webhooks must be CallingFromOutside.
type BuildPlugins func(Sources) (admission.Interface, error)

// Lanes makes upstream's plugins match a namespaceSelector against the project's own namespace,
// and makes CEL's authorizer.serviceAccount() mean the project's own account.
//
// The plugins look both up by name alone, with no context. So a request first enters a lane: a copy of the
// plugins that answers for the request while it is inside. Requests that would get the same answers share a lane.
// A request steps out while it calls a webhook, so it keeps others out only while it computes.
type Lanes struct {
	build     BuildPlugins
	sources   Sources
	namespace GetNamespace
	needs     func() needs
	manifests manifests

	mu      sync.Mutex
	lanes   []*lane
	vacated chan struct{} // Closed when a request leaves a lane, if anyone waits for that.
}

type lane struct {
	plugins func() (admission.Interface, error)
	visits  map[*visit]struct{}
}

// identity is what a lane must answer for a request.
type identity struct {
	project scope.Scope // The platform, outside projects.
	// projectMatters is true if some expression may ask about a service account.
	projectMatters bool
	namespace      string
	// labels are only those that some selector reads.
	labels  map[string]string
	missing bool
}

func (i identity) conflictsWith(other identity) bool {
	return (i.projectMatters || other.projectMatters) && i.project != other.project ||
		i.namespace == other.namespace && (i.missing != other.missing || !maps.Equal(i.labels, other.labels))
}

// New builds the first lane at once, which registers the informers that all lanes share.
func New(build BuildPlugins, sources Sources, namespace GetNamespace) (*Lanes, error) {
	// The plugins wait for this informer, but ask for it only at their first request, when it is too late to start it.
	sources.Informers.Core().V1().Namespaces().Informer()
	l := &Lanes{build: build, sources: sources, namespace: namespace, needs: needsOf(sources.Informers)}
	l.manifests.edit = sources.editManifest
	_, err := l.addLane().plugins()
	return l, err
}

func (l *Lanes) addLane() *lane {
	added := &lane{visits: map[*visit]struct{}{}}
	added.plugins = sync.OnceValues(func() (admission.Interface, error) {
		get := func(ctx context.Context, name string) (*corev1.Namespace, error) {
			// A policy's namespaceObject is fetched with the request's context, and a selector's labels are not.
			if _, ok := scope.From(ctx); ok {
				return l.namespace(ctx, name)
			}
			return l.namespaceIn(added, name)
		}
		return l.build(Sources{
			Informers:  withoutNamespaces{SharedInformerFactory: lasting{SharedInformerFactory: l.sources.Informers, until: l.sources.Stopped}},
			Client:     withNamespaces{Interface: l.sources.Client, get: get},
			Authorizer: WithProjectsAccounts(l.sources.Authorizer, func() (scope.Scope, bool) { return l.projectIn(added) }),
			Manifests:  l.manifests.loadersForALane(),
		})
	})
	l.lanes = append(l.lanes, added)
	return added
}

func (l *Lanes) namespaceIn(in *lane, name string) (*corev1.Namespace, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for v := range in.visits {
		if v.place == inside && v.namespace == name && !v.missing {
			return &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: v.labels}}, nil
		}
	}
	return nil, apierrors.NewNotFound(kinds.Namespaces, name)
}

// projectIn reports false unless all the requests in a lane are of one project. They are, but for the moment when a policy changes.
func (l *Lanes) projectIn(in *lane) (project scope.Scope, known bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for v := range in.visits {
		if v.place != inside {
			continue
		}
		if known && v.project != project {
			return scope.Scope{}, false
		}
		project, known = v.project, true
	}
	return project, known
}

// Handles leaves the choice to the plugins.
func (*Lanes) Handles(admission.Operation) bool { return true }

// Admit runs the mutating plugins.
func (l *Lanes) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return l.run(ctx, a, true, func(ctx context.Context, plugins admission.Interface) error {
		return plugins.(admission.MutationInterface).Admit(ctx, a, o)
	})
}

// Validate runs the validating plugins. Webhooks come last, and upstream matches them all before it calls any.
func (l *Lanes) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return l.run(ctx, a, false, func(ctx context.Context, plugins admission.Interface) error {
		return plugins.(admission.ValidationInterface).Validate(ctx, a, o)
	})
}

func (l *Lanes) run(ctx context.Context, a admission.Attributes, returns bool, call func(context.Context, admission.Interface) error) error {
	who, err := l.identityOf(ctx, a.GetNamespace())
	if err != nil {
		return err
	}
	v := &visit{identity: who, lanes: l, ctx: ctx, returns: returns}
	defer v.leave()
	if err := v.enter(); err != nil {
		return err
	}
	plugins, err := v.lane.plugins()
	if err != nil {
		return err
	}
	err = call(context.WithValue(ctx, visitKey{}, v), plugins)
	// If it could not get back in, a webhook that fails open has let it go on with another's answers.
	return cmp.Or(v.lost, err)
}

func (l *Lanes) identityOf(ctx context.Context, name string) (identity, error) {
	needed := l.needs()
	l.manifests.addTo(&needed)
	who := identity{project: scope.ForPlatform(), projectMatters: needed.serviceAccounts, namespace: name}
	if s := request.Scope(ctx); s.IsProject() {
		who.project = s
	}
	if name == "" || len(needed.labels) == 0 {
		return who, nil
	}
	namespace, err := l.namespace(ctx, name)
	if err != nil {
		who.missing = true
		return who, clients.IgnoreNotFound(err)
	}
	who.labels = map[string]string{}
	for _, key := range needed.labels {
		if value, ok := namespace.Labels[key]; ok {
			who.labels[key] = value
		}
	}
	return who, nil
}
