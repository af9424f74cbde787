package request

import (
	"context"
	"net/http"
	"strings"

	apirequest "k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/server/routine"
)

// The way through every step grows a goroutine's stack to 64 KiB, and Go would not shrink that while a watch is open.
// So a watch is set up in a goroutine of its own. Upstream then hands it over, the steps return, and the first goroutine serves it.

// MayBeWatch is a guess, for the steps that come before the URL has been read.
func MayBeWatch(req *http.Request) bool { return strings.Contains(req.URL.RawQuery, "watch") }

// HandOverWatches must be the first step.
func HandOverWatches(next http.Handler) http.Handler {
	return routine.WithRoutine(next, func(req *http.Request, _ *apirequest.RequestInfo) bool { return MayBeWatch(req) })
}

// Finally runs cleanup when the request has ended: at once, or after a watch that has been handed over.
// A step that a watch passes through must defer this, and not the cleanup itself.
func Finally(ctx context.Context, cleanup func()) {
	task := routine.TaskFrom(ctx)
	if task == nil || task.Func == nil {
		cleanup()
		return
	}
	serve := task.Func
	task.Func = func() {
		defer cleanup()
		serve()
	}
}

// KeepWatch is the step for a watch that must not be handed over, because a filter of upstream's would take it to have ended.
func KeepWatch(w http.ResponseWriter, req *http.Request, next Next) error {
	return next(w, req.WithContext(routine.WithTask(req.Context(), nil)))
}

// EndWith ends the request if other ends before stop is called.
func EndWith(ctx, other context.Context) (stop func()) {
	stopFollowing := context.AfterFunc(other, From(ctx).End)
	return func() { stopFollowing() }
}
