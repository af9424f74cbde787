// Package deletion empties whatever holds objects: a project, a namespace or a CRD.
package deletion

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/pager"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// Turn is how long a worker deletes for one tenant before the others have their turn.
	Turn = time.Second
	// MaxNamed is how many objects a condition names.
	MaxNamed = 10
)

// Emptier deletes through the API, so that finalizers, admission and the audit log all have their say.
type Emptier struct {
	*storage.Tenancy
	// Client is routed by context.
	Client metadata.Interface
}

// Holder is what is being emptied: a scope, or one namespace of it.
type Holder struct {
	Scope     scope.Scope
	Namespace string
	// Key is that of the Project, the Namespace or the CRD itself.
	Key string
}

// Held returns the resources of which the platform or a project may hold objects, whether or not policy hides them. Backends' come last.
// Leaving out the empty ones keeps a deletion quick however many CRDs there are. With an error the list may be incomplete.
func (e Emptier) Held(ctx context.Context, s scope.Scope) (held []resources.Resource, _ error) {
	stored, err := e.ContentsOf(ctx, s)
	served := e.Resolver.In(ctx, s)
	for name := range stored {
		if r, isServed := served.Stored(name); isServed {
			held = append(held, r)
		}
	}
	slices.SortFunc(held, func(a, b resources.Resource) int {
		return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Resource, b.Resource))
	})
	inBackends, unknown := served.InBackends("list", "delete")
	for _, gv := range unknown {
		err = errors.Join(err, fmt.Errorf("the backend of APIService %s.%s has not said what it serves", gv.Version, gv.Group))
	}
	return append(held, inBackends...), err
}

// Empty deletes the holder's objects of some resources, and describes those that are still there.
// Its outcome is nil only if none is. Otherwise it is a failure, or one of the outcomes of package controllers.
func (e Emptier) Empty(ctx context.Context, h Holder, of []resources.Resource) (left []string, outcome error) {
	ctx = scope.WithScope(ctx, h.Scope)
	var ends time.Time
	var failures error
	for _, r := range of {
		isEmpty := true
		err := e.each(ctx, h, r, func(object metav1.Object) error {
			isEmpty = false
			if controllers.IsDeleting(object) {
				return nil
			}
			if ends.IsZero() {
				ends = time.Now().Add(Turn)
			} else if time.Now().After(ends) {
				return controllers.ErrUnfinished
			}
			return clients.IgnoreNotFound(e.Client.Resource(r.GroupVersionResource).Namespace(object.GetNamespace()).Delete(ctx, object.GetName(), Exactly(object)))
		})
		if errors.Is(err, controllers.ErrUnfinished) {
			return nil, err
		}
		if err == nil && !isEmpty {
			err = e.each(ctx, h, r, func(object metav1.Object) error {
				left = append(left, Describe(r.GroupResource().String()+" "+path.Join(object.GetNamespace(), object.GetName()), object.GetFinalizers()))
				// The loss of an object that is stored here will wake the deletion. Nothing tells of a backend's.
				outcome = cmp.Or(outcome, controllers.ErrPolling)
				if r.Origin != resources.Backend {
					outcome = controllers.ErrWaiting
				}
				return nil
			})
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("cannot delete %s: %w", r.GroupResource(), err))
		}
	}
	return left, cmp.Or(failures, outcome)
}

func (e Emptier) each(ctx context.Context, h Holder, r resources.Resource, visit func(metav1.Object) error) error {
	pages := pager.New(func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page, err := e.Client.Resource(r.GroupVersionResource).Namespace(h.Namespace).List(ctx, options)
		if err == nil && len(page.Items) > 0 {
			err = e.checkStillGoing(ctx, h)
		}
		return page, err
	})
	pages.PageBufferSize = 0
	return pages.EachListItem(ctx, metav1.ListOptions{}, func(item runtime.Object) error {
		object := item.(metav1.Object)
		if r.GroupResource() == kinds.CRDs && object.GetAnnotations()[scope.ProjectAnnotation] == "" {
			return nil // A project is shown the platform's too.
		}
		return visit(object)
	})
}

// checkStillGoing comes after each list, which could otherwise be that of a later holder of the same name.
func (e Emptier) checkStillGoing(ctx context.Context, h Holder) error {
	if _, err := e.Source.Mirror.CatchUp(ctx); err != nil {
		return err
	}
	record := e.Source.Mirror.Get(h.Key)
	if record == nil {
		return nil
	}
	holder, err := e.Source.Metadata(ctx, record)
	if err == nil && !controllers.IsDeleting(holder) {
		at := e.Source.Mirror.Root.Parse(h.Key)
		return apierrors.NewConflict(at.Resource, at.Name, errors.New("it is not being deleted"))
	}
	return err
}

// OnProgress calls wake, until ctx ends, for each change that may let a deletion go on or change what it waits for.
func (e Emptier) OnProgress(ctx context.Context, wake func(keys.Location)) {
	context.AfterFunc(ctx, e.Source.Mirror.Subscribe(func(at keys.Location, change mirror.Change) {
		if at.Segment != "" && (change.New == nil || objects.MayBeOwnedOrDeleting(change.New)) {
			wake(at)
		}
	}))
}

// OnAPIChange is for the deletions that waited on a kind which is no longer served, or on a backend that is back.
func (e Emptier) OnAPIChange(ctx context.Context, waiting cache.Store, wake func(name string)) {
	go controllers.WhenChanged(ctx, "deletions", e.Resolver.Catalog.Current, func(context.Context, *catalog.Snapshot) error {
		for _, name := range waiting.ListKeys() {
			wake(name)
		}
		return nil
	})
}

// Exactly deletes this object, and not a later one of the same name.
func Exactly(object metav1.Object) metav1.DeleteOptions {
	return metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(object.GetUID())), PropagationPolicy: new(metav1.DeletePropagationBackground)}
}

// Describe names an object that holds a deletion up.
func Describe(name string, finalizers []string) string {
	if len(finalizers) == 0 {
		return printable.Line(name)
	}
	return printable.Line(name) + " (finalizers: " + strings.Join(finalizers, ", ") + ")"
}

// WaitingFor is the message of a condition.
func WaitingFor(left ...string) string {
	switch {
	case len(left) == 0:
		return ""
	case len(left) > MaxNamed:
		return fmt.Sprintf("%s; and %d more", WaitingFor(left[:MaxNamed]...), len(left)-MaxNamed)
	default:
		return controllers.Truncate("waiting for " + strings.Join(left, "; "))
	}
}
