package multicluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/apiutil"

	"github.com/tenantplane/tenantplane/pkg/allprojects"
)

// projectCache is one project's part of the shared cache. Every name and index value that it looks up starts with the project's name.
type projectCache struct {
	shared  *sharedCache
	project *project
	visit   *visit
}

var _ cache.Cache = &projectCache{}

func (c *projectCache) Get(ctx context.Context, key client.ObjectKey, into client.Object, options ...client.GetOption) error {
	// A name such as x/other|y would otherwise read as a namespace and another project's object.
	if strings.Contains(key.Namespace+key.Name, "/") {
		return apierrors.NewBadRequest("a name may not contain a slash")
	}
	joined := client.ObjectKey{Namespace: key.Namespace, Name: allprojects.JoinName(c.project.name, key.Name)}
	err := c.shared.Get(ctx, joined, into, append(slices.Clip(options), client.UnsafeDisableDeepCopyOption(false))...)
	if missing, isStatus := errors.AsType[*apierrors.StatusError](err); isStatus && apierrors.IsNotFound(err) && missing.ErrStatus.Details != nil {
		return apierrors.NewNotFound(schema.GroupResource{Group: missing.ErrStatus.Details.Group, Resource: missing.ErrStatus.Details.Kind}, key.Name)
	}
	if err == nil {
		restoreName(into)
	}
	return err
}

func (c *projectCache) List(ctx context.Context, into client.ObjectList, options ...client.ListOption) error {
	example, err := c.itemOf(into)
	if err == nil {
		_, err = c.shared.kindOf(ctx, example)
	}
	if err != nil {
		return err
	}
	asked := (&client.ListOptions{}).ApplyOptions(options)
	if asked.FieldSelector == nil || asked.FieldSelector.Empty() {
		asked.FieldSelector = fields.OneTermEqualSelector(projectField, "")
	}
	asked.FieldSelector, err = asked.FieldSelector.Transform(func(field, value string) (string, string, error) {
		return field, allprojects.JoinName(c.project.name, value), nil
	})
	if err != nil {
		return err
	}
	asked.UnsafeDisableDeepCopy = new(false) // The names are changed below.
	if err := c.shared.List(ctx, into, asked); err != nil {
		return err
	}
	return meta.EachListItem(into, func(item runtime.Object) error {
		restoreName(item.(metav1.Object))
		return nil
	})
}

func (c *projectCache) itemOf(list client.ObjectList) (client.Object, error) {
	gvk, err := apiutil.GVKForObject(list, c.shared.provider.options.Scheme)
	if err != nil {
		return nil, err
	}
	gvk.Kind = strings.TrimSuffix(gvk.Kind, "List")
	var item client.Object
	switch list.(type) {
	case runtime.Unstructured:
		item = &unstructured.Unstructured{}
	case *metav1.PartialObjectMetadataList:
		item = &metav1.PartialObjectMetadata{}
	default:
		return c.newObject(gvk)
	}
	item.GetObjectKind().SetGroupVersionKind(gvk)
	return item, nil
}

func (c *projectCache) newObject(gvk schema.GroupVersionKind) (client.Object, error) {
	made, err := c.shared.provider.options.Scheme.New(gvk)
	if object, isObject := made.(client.Object); isObject || err != nil {
		return object, err
	}
	return nil, fmt.Errorf("%s is no kind of object", gvk)
}

func (c *projectCache) GetInformer(ctx context.Context, example client.Object, options ...cache.InformerGetOption) (cache.Informer, error) {
	k, err := c.shared.kindOf(ctx, example)
	if err == nil && !k.HasSynced() {
		_, err = c.shared.GetInformer(ctx, example, options...) // That waits, unless it is told not to.
	}
	if err != nil {
		return nil, err
	}
	return &projectInformer{kind: k, project: c.project, visit: c.visit}, nil
}

func (c *projectCache) GetInformerForKind(ctx context.Context, gvk schema.GroupVersionKind, options ...cache.InformerGetOption) (cache.Informer, error) {
	example, err := c.newObject(gvk)
	if err != nil {
		return nil, err
	}
	return c.GetInformer(ctx, example, options...)
}

// RemoveInformer leaves the informer to the other projects.
func (c *projectCache) RemoveInformer(context.Context, client.Object) error { return nil }

func (c *projectCache) Start(ctx context.Context) error {
	<-ctx.Done()
	return nil
}

func (c *projectCache) WaitForCacheSync(ctx context.Context) bool {
	return !slices.ContainsFunc(c.shared.all(), func(k *kind) bool { return !k.HasSynced() }) || c.shared.WaitForCacheSync(ctx)
}

func (c *projectCache) IndexField(ctx context.Context, example client.Object, field string, valuesOf client.IndexerFunc) error {
	return c.shared.indexField(ctx, example, field, valuesOf)
}

// projectInformer gives its handlers only one project's events. They must not block, and get no resync of their own.
type projectInformer struct {
	*kind

	project *project
	visit   *visit
}

type registration struct {
	*kind

	handler toolscache.ResourceEventHandler
}

func (i *projectInformer) AddEventHandler(handler toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error) {
	added := &registration{kind: i.kind, handler: handler}
	if i.visit == nil || !i.visit.take(added) {
		i.add(i.project, added)
		i.replay(i.project, handler)
	}
	return added, nil
}

// add keeps a handler until it is removed, or its project leaves.
func (k *kind) add(in *project, added *registration) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if _, hasAny := k.handlers[in]; !hasAny {
		context.AfterFunc(in.ctx, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			delete(k.handlers, in)
		})
	}
	k.handlers[in] = append(slices.Clip(k.handlers[in]), added)
}

func (i *projectInformer) AddEventHandlerWithResyncPeriod(handler toolscache.ResourceEventHandler, _ time.Duration) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(handler)
}

func (i *projectInformer) AddEventHandlerWithOptions(handler toolscache.ResourceEventHandler, _ toolscache.HandlerOptions) (toolscache.ResourceEventHandlerRegistration, error) {
	return i.AddEventHandler(handler)
}

func (i *projectInformer) RemoveEventHandler(handle toolscache.ResourceEventHandlerRegistration) error {
	i.mu.Lock()
	defer i.mu.Unlock()
	if handlers, hasAny := i.handlers[i.project]; hasAny {
		i.handlers[i.project] = slices.DeleteFunc(slices.Clone(handlers), func(r *registration) bool { return r == handle })
	}
	return nil
}

func (i *projectInformer) AddIndexers(toolscache.Indexers) error {
	return errors.New("an informer is shared by all projects: use IndexField")
}
