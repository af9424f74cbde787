package lanes

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission/plugin/policy/matching"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/core"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"
)

// lasting is an informer factory whose informers run for as long as the server. Upstream would stop the shared informer of a
// policy's parameters with that policy, and go on reading it for the next.
type lasting struct {
	informers.SharedInformerFactory
	until <-chan struct{}
}

func (f lasting) Start(<-chan struct{}) { f.SharedInformerFactory.Start(f.until) }

// withoutNamespaces is an informer factory whose Namespace lister is always empty, so
// that upstream's plugins fall back to their client.
type withoutNamespaces struct {
	informers.SharedInformerFactory
}

func (f withoutNamespaces) Core() core.Interface {
	return coreGroup{Interface: f.SharedInformerFactory.Core()}
}

type coreGroup struct{ core.Interface }

func (g coreGroup) V1() coreinformers.Interface { return coreVersion{Interface: g.Interface.V1()} }

type coreVersion struct{ coreinformers.Interface }

func (v coreVersion) Namespaces() coreinformers.TypedNamespaceInformer {
	return emptyNamespaces{TypedNamespaceInformer: v.Interface.Namespaces()}
}

type emptyNamespaces struct {
	coreinformers.TypedNamespaceInformer
}

func (emptyNamespaces) Lister() corelisters.NamespaceLister {
	return corelisters.NewNamespaceLister(cache.NewIndexer(cache.MetaNamespaceKeyFunc, nil))
}

// GetNamespace returns the namespace of a name in the tenant of ctx.
type GetNamespace func(ctx context.Context, name string) (*corev1.Namespace, error)

// withNamespaces is a client that gets a Namespace from a function.
type withNamespaces struct {
	kubernetes.Interface
	get GetNamespace
}

func (c withNamespaces) CoreV1() corev1client.CoreV1Interface {
	return coreClient{CoreV1Interface: c.Interface.CoreV1(), get: c.get}
}

type coreClient struct {
	corev1client.CoreV1Interface
	get GetNamespace
}

func (c coreClient) Namespaces() corev1client.NamespaceInterface {
	return namespaceClient{get: c.get}
}

type namespaceClient struct {
	corev1client.NamespaceInterface
	get GetNamespace
}

func (c namespaceClient) Get(ctx context.Context, name string, _ metav1.GetOptions) (*corev1.Namespace, error) {
	return c.get(ctx, name)
}

// NewMatcher returns a matcher for the one request of ctx, which so needs no lane.
func NewMatcher(ctx context.Context, get GetNamespace) *matching.Matcher {
	inRequest := func(_ context.Context, name string) (*corev1.Namespace, error) { return get(ctx, name) }
	return matching.NewMatcher(emptyNamespaces{}.Lister(), onlyNamespaces{get: inRequest})
}

// onlyNamespaces is a client that can do nothing else.
type onlyNamespaces struct {
	kubernetes.Interface
	get GetNamespace
}

func (c onlyNamespaces) CoreV1() corev1client.CoreV1Interface { return coreClient{get: c.get} }
