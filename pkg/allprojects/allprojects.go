// Package allprojects lets one informer follow a resource in every project.
//
// client-go keys objects by namespace and name, so objects of the same name in two
// projects would overwrite each other. A transform or a custom store comes too late
// to prevent that: the names must differ before the reflector sees them.
package allprojects

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// No project's name holds the separator, and unlike "/" it leaves cache keys parseable.
const separator = "|"

// JoinName returns the name under which ListWatch presents a project's object.
func JoinName(project, name string) string { return project + separator + name }

// SplitName undoes JoinName. The project is empty if the name holds no "|".
func SplitName(joined string) (project, name string) {
	if project, name, ok := strings.Cut(joined, separator); ok {
		return project, name
	}
	return "", joined
}

// Client is the part of a typed, dynamic or metadata client that ListWatch needs.
type Client[List runtime.Object] interface {
	List(ctx context.Context, opts metav1.ListOptions) (List, error)
	Watch(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error)
}

// ListWatch lists and watches every project through a client that was made from a
// scope.RouteByContext config. Each object is renamed by JoinName; restore the name
// with SplitName before writing the object back.
func ListWatch[List runtime.Object](client Client[List]) *cache.ListWatch {
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, opts metav1.ListOptions) (runtime.Object, error) {
			list, err := client.List(scope.WithScope(ctx, scope.ForAllProjects()), opts)
			if err != nil {
				return nil, err
			}
			return list, meta.EachListItem(list, func(obj runtime.Object) error {
				rename(obj)
				return nil
			})
		},
		WatchFuncWithContext: func(ctx context.Context, opts metav1.ListOptions) (watch.Interface, error) {
			source, err := client.Watch(scope.WithScope(ctx, scope.ForAllProjects()), opts)
			if err != nil {
				return nil, err
			}
			return renameEvents(source), nil
		},
	}
}

// renameEvents does not use watch.Filter, whose goroutine leaks when the reader
// stops while an event is pending.
func renameEvents(source watch.Interface) watch.Interface {
	events := make(chan watch.Event)
	renamed := watch.NewProxyWatcher(events)
	go func() {
		defer close(events)
		defer source.Stop()
		for {
			select {
			case event, ok := <-source.ResultChan():
				if !ok {
					return
				}
				if event.Type != watch.Bookmark {
					rename(event.Object)
				}
				select {
				case events <- event:
				case <-renamed.StopChan():
					return
				}
			case <-renamed.StopChan():
				return
			}
		}
	}()
	return renamed
}

func rename(obj runtime.Object) {
	if object, ok := obj.(metav1.Object); ok {
		object.SetName(JoinName(object.GetAnnotations()[scope.ProjectAnnotation], object.GetName()))
	}
}
