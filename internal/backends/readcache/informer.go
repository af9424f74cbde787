package readcache

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/tenantplane/tenantplane/internal/backends"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// maxLifetime bounds how long a watch that has died in silence can serve old answers.
	maxLifetime = 5 * time.Minute
	// maxBytes is the most that one informer holds. A larger collection is left to the backend.
	maxBytes = 8 << 20
)

// informer is one list and one watch. Unlike client-go's it never retries, and stops
// answering the moment that its watch ends. It keeps the backend's own bytes.
type informer struct {
	stop context.CancelFunc

	mu         sync.RWMutex
	collection *collection // Nil unless the watch is open.
	done       bool
	failed     bool
}

func startInformer(caller backends.Caller, service *apiregistrationv1.APIService, tenant scope.Scope, resource schema.GroupVersionResource) *informer {
	ctx, stop := context.WithTimeout(context.Background(), maxLifetime)
	i := &informer{stop: stop}
	get := func(query url.Values) (io.ReadCloser, error) {
		response, err := caller.Get(ctx, service, backends.Request{
			Scope: tenant, Path: "/apis/" + resource.GroupVersion().String() + "/" + resource.Resource, Query: query,
		})
		if err != nil {
			return nil, err
		}
		if response.StatusCode != http.StatusOK {
			return nil, errors.Join(fmt.Errorf("the backend answered %d", response.StatusCode), response.Body.Close())
		}
		return response.Body, nil
	}
	go func() {
		defer stop()
		err := i.run(get)
		klog.V(2).InfoS("A read cache informer ended", "resource", resource, "err", err)
		i.mu.Lock()
		defer i.mu.Unlock()
		i.collection, i.done, i.failed = nil, true, err != nil && ctx.Err() == nil
	}()
	return i
}

func (i *informer) ended() (ended, failed bool) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	return i.done, i.failed
}

// size is the most that an answer can be.
func (i *informer) size() int64 {
	i.mu.RLock()
	defer i.mu.RUnlock()
	if i.collection == nil {
		return 0
	}
	return int64(i.collection.bytes)
}

func (i *informer) answer(r read) ([]byte, bypass) {
	i.mu.RLock()
	defer i.mu.RUnlock()
	if i.collection == nil {
		return nil, bypassUnsynced
	}
	return i.collection.answer(r)
}

// run returns nil when a watch that had opened ends, as watches do.
func (i *informer) run(get func(url.Values) (io.ReadCloser, error)) error {
	list, err := get(nil)
	if err != nil {
		return err
	}
	listed, err := readCollection(http.MaxBytesReader(nil, list, maxBytes))
	if err := errors.Join(err, list.Close()); err != nil {
		return err
	}
	events, err := get(url.Values{"watch": {"true"}, "resourceVersion": {listed.resourceVersion}, "allowWatchBookmarks": {"true"}})
	if err != nil {
		return err
	}
	defer events.Close()
	i.mu.Lock()
	i.collection = listed
	i.mu.Unlock()

	for decoder := json.NewDecoder(events); ; {
		var event metav1.WatchEvent
		if decoder.Decode(&event) != nil || event.Type == string(watch.Error) {
			return nil
		}
		i.mu.Lock()
		err := listed.apply(watch.EventType(event.Type), event.Object.Raw)
		i.mu.Unlock()
		if err != nil {
			return err
		}
	}
}
