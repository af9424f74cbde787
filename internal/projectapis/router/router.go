// Package router serves the kinds that a project has defined for itself, and adds them to its discovery and OpenAPI.
package router

import (
	"context"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	genericapiserver "k8s.io/apiserver/pkg/server"

	"github.com/tenantplane/tenantplane/internal/kube/apipath"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// Router needs all of its exported fields.
type Router struct {
	Index *projectapis.Index
	Cache *projectapis.Cache
	// HasGrant reports whether the caller of a request has any grant in its project.
	HasGrant func(context.Context) bool
	// Config is the server's, for its admission, its authorizer and its limits.
	Config *genericapiserver.Config
	// Storage returns the storage of a kind with such a cost.
	Storage func(projectapis.Cost) generic.RESTOptionsGetter
	Series  *Series

	writers writers
}

var errNotFound = apistatus.Errorf(http.StatusNotFound, "the server could not find the requested resource")

// Serve is the router's step.
func (r *Router) Serve(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	switch apis, info := projectapis.OfRequest(ctx), request.Info(ctx); {
	case request.From(ctx).Resource.Origin == resources.Project:
		return r.serveKind(w, req, apis, info)
	case writesDefinition(ctx, info):
		// The answer's body ends only when we return. Helm 4 looks for a CRD's kind straight after that.
		defer r.Index.AwaitServed(ctx)
		return r.writers.oneAtATime(w, req, next)
	case len(apis.Kinds) > 0 && apipath.Parse(req.URL.Path).IsDiscovery() && r.HasGrant(ctx):
		return r.serveDiscovery(w, req, apis, next)
	case info.Path == "/metrics":
		r.Series.Sweep()
	}
	return next(w, req)
}

func (r *Router) serveKind(w http.ResponseWriter, req *http.Request, apis *projectapis.APIs, info *apirequest.RequestInfo) error {
	ctx := req.Context()
	caller := request.Caller(ctx)
	kind := apis.Kind(schema.GroupResource{Group: info.APIGroup, Resource: info.Resource})
	switch {
	case kind != nil && kind.Problem != nil:
		return apierrors.NewInternalError(kind.Problem)
	case kind == nil, !kind.IsEstablished(), !kind.Serves(info.APIVersion) && !tenants.IsServer(caller):
		return errNotFound
	}
	if err := checkDefaults(req, kind.Cost.Defaults); err != nil {
		return err
	}
	key := handlerKey{hash: kind.Hash, skipsRules: info.Verb == "patch" && tenants.IsServer(caller)}
	lease, err := projectapis.Use(ctx, r.Cache, key, kind.Cost.Heap(), func() (http.Handler, error) { return r.compile(ctx, kind, key) })
	if err != nil {
		return err
	}
	defer request.Finally(ctx, lease.Release)
	r.Series.Touch()
	if info.Verb == "watch" {
		request.Budget(ctx).Release(lease.Held)
		var end context.CancelFunc
		ctx, end = context.WithCancel(ctx)
		defer request.Finally(ctx, end)
		go func() {
			defer end()
			r.awaitChange(ctx, apis, kind, lease.Evicted)
		}()
	}
	lease.Value.ServeHTTP(w, req.WithContext(ctx))
	return nil
}

// lastEventsTime lets a watch send the deletions of a kind's last objects, which come just before that of its CRD.
const lastEventsTime = time.Second

// awaitChange returns when a watch must end, because it would go on decoding with a schema that has gone. Its client resumes.
func (r *Router) awaitChange(ctx context.Context, apis *projectapis.APIs, watched *projectapis.Kind, evicted <-chan struct{}) {
	s := request.Scope(ctx)
	for isSame := true; isSame; {
		select {
		case <-ctx.Done():
			return
		case <-evicted:
			isSame = false
		case <-apis.Changed():
			// The watch's own context belongs to the goroutine that sends its events.
			apis = r.Index.Of(context.Background(), s)
			kind := apis.Kind(watched.Resource)
			isSame = kind != nil && kind.UID == watched.UID && kind.Hash == watched.Hash
		}
	}
	select {
	case <-ctx.Done():
	case <-time.After(lastEventsTime):
	}
}
