// Package garbage runs upstream's garbage collector at the platform, or over every project at once.
//
// The collector passes no context, and keys its graph by UID. So it is shown names and
// UIDs that are joined to their project, and its client splits them again. An owner
// reference therefore means nothing outside its own project.
package garbage

import (
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/kubernetes/pkg/controller/garbagecollector"

	"github.com/tenantplane/tenantplane/internal/catalog"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	workers = 8
	// resyncEvery is how soon a new kind is collected. Upstream also takes it as a timeout for the first list.
	resyncEvery = 4 * time.Second
	// initialSyncTimeout outlasts the first lists of a large server. After it, collection starts on a partial graph.
	initialSyncTimeout = 2 * time.Minute
)

// Collect runs until ctx ends. The scope is the platform or all projects, and the client is routed by context.
func Collect(ctx context.Context, s scope.Scope, client metadata.Interface, served *catalog.Catalog, isBackend func(schema.GroupVersion) bool) {
	started := make(chan struct{})
	close(started)
	mapper := catalog.RESTMapper{Catalog: served}
	factory := &informerFactory{scope: s, client: client, catalog: served, isBackend: isBackend}
	// Events would carry joined names, and land at the platform.
	noEvents := kubernetes.NewForConfigOrDie(&rest.Config{Transport: discard{}})

	collector, err := garbagecollector.NewGarbageCollector(ctx, noEvents, splittingClient{
		routed: client, joined: s.IsAllProjects(), isBackend: isBackend,
	}, mapper,
		garbagecollector.DefaultIgnoredResources(), factory, started)
	if err != nil {
		klog.FromContext(ctx).Error(err, "Cannot start the garbage collector")
		return
	}
	var running sync.WaitGroup
	running.Go(func() { collector.Sync(ctx, factory, resyncEvery) })
	collector.Run(ctx, workers, initialSyncTimeout)
	running.Wait()
}

// discard accepts any Event.
type discard struct{}

func (discard) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{
		StatusCode: http.StatusCreated, Request: req, Header: http.Header{"Content-Type": {"application/json"}},
		Body: io.NopCloser(strings.NewReader(`{"apiVersion":"v1","kind":"Event"}`)),
	}, nil
}
