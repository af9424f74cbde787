package router

import (
	"context"
	"net/http"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apirequest "k8s.io/apiserver/pkg/endpoints/request"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// writers lets each project write one definition at a time. That makes their limits exact on one
// replica, and a project compiles one at a time. Its zero value is ready.
type writers struct {
	mu sync.Mutex
	// busy has a channel for each project that is writing, which is closed when it has finished.
	busy map[scope.Scope]chan struct{}
}

func writesDefinition(ctx context.Context, info *apirequest.RequestInfo) bool {
	if info.Verb != "create" && info.Verb != "update" && info.Verb != "patch" {
		return false
	}
	s := request.Scope(ctx)
	return s.IsProject() && kinds.IsDefinition(schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}) && !tenants.IsServer(request.Caller(ctx))
}

func (ws *writers) oneAtATime(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	s := request.Scope(ctx)
	for finished := ws.tryStart(s); finished != nil; finished = ws.tryStart(s) {
		resume := request.Pause(ctx)
		select {
		case <-finished:
		case <-ctx.Done():
		}
		resume()
		if ctx.Err() != nil {
			return apierrors.NewTimeoutError("the request ended while the project wrote other definitions", 1)
		}
	}
	defer ws.finish(s)
	return next(w, req)
}

// tryStart returns nil if the caller may write, and otherwise a channel to wait on.
func (ws *writers) tryStart(s scope.Scope) <-chan struct{} {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	if finished := ws.busy[s]; finished != nil {
		return finished
	}
	if ws.busy == nil {
		ws.busy = map[scope.Scope]chan struct{}{}
	}
	ws.busy[s] = make(chan struct{})
	return nil
}

func (ws *writers) finish(s scope.Scope) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	close(ws.busy[s])
	delete(ws.busy, s)
}
