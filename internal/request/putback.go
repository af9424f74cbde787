package request

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
)

// Putback gives an object what it had when it was first stored, and what a write would reset, such as its UID. An error refuses the write.
// Webhooks and policies do not mutate such a write, and limits hold for it even if the server makes it.
type Putback func(runtime.Object) error

type putbackKey struct{}

// WithPutback is for a request that the server sends to its own handler. No request from the network can have one.
func WithPutback(ctx context.Context, putback Putback) context.Context {
	return context.WithValue(ctx, putbackKey{}, putback)
}

// IsPutback reports whether the request has one.
func IsPutback(ctx context.Context) bool {
	state := From(ctx)
	return state != nil && state.Putback != nil
}

// PutBack applies the request's Putback, if it has one.
func PutBack(ctx context.Context, object runtime.Object) error {
	if !IsPutback(ctx) {
		return nil
	}
	return From(ctx).Putback(object)
}
