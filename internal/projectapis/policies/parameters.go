package policies

import (
	"context"
	"fmt"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// maxParameters is how many objects one binding may select. Its policy runs once for each.
const maxParameters = 10

// Parameters reads a policy's parameters in its own project.
type Parameters struct {
	// Client is routed by context.
	Client dynamic.Interface
	// IsWithheld reports whether policy keeps one of the platform's resources from a project.
	IsWithheld func(scope.Scope, schema.GroupVersionResource) bool
}

func (p Parameters) informerFor(ctx context.Context, kind admissionv1.ParamKind) (informers.GenericInformer, meta.RESTScope, error) {
	r := request.Resources(ctx).OfKind(schema.FromAPIVersionAndKind(kind.APIVersion, kind.Kind))
	isStored := r.IsListed && r.Origin != resources.Backend && kinds.ClassOf(r.GroupResource()) == kinds.PerProject
	if !isStored || r.Origin != resources.Project && p.IsWithheld(request.Scope(ctx), r.GroupVersionResource) {
		return nil, nil, fmt.Errorf("this project stores no kind %s in %s to take parameters from", kind.Kind, kind.APIVersion)
	}
	informer := parameters{ctx: ctx, client: p.Client.Resource(r.GroupVersionResource)}
	if r.Namespaced {
		return informer, meta.RESTScopeNamespace, nil
	}
	return informer, meta.RESTScopeRoot, nil
}

// parameters is an informer and a lister for one request, which ask the server each time. They have only the methods that upstream calls.
type parameters struct {
	cache.SharedIndexInformer
	ctx       context.Context
	client    dynamic.NamespaceableResourceInterface
	namespace string
}

func (p parameters) Informer() cache.SharedIndexInformer { return p }
func (p parameters) HasSynced() bool                     { return true }
func (p parameters) Lister() cache.GenericLister         { return p }

func (p parameters) ByNamespace(namespace string) cache.GenericNamespaceLister {
	p.namespace = namespace
	return p
}

func (p parameters) Get(name string) (runtime.Object, error) {
	return p.client.Namespace(p.namespace).Get(p.ctx, name, metav1.GetOptions{})
}

func (p parameters) List(selector labels.Selector) (found []runtime.Object, _ error) {
	list, err := p.client.Namespace(p.namespace).List(p.ctx, metav1.ListOptions{LabelSelector: selector.String(), Limit: maxParameters + 1})
	if err != nil {
		return nil, err
	}
	if len(list.Items) > maxParameters {
		return nil, fmt.Errorf("it selects more than the limit of %d parameters", maxParameters)
	}
	for i := range list.Items {
		found = append(found, &list.Items[i])
	}
	return found, nil
}
