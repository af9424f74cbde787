package guard

import (
	"context"
	"net/http"
)

// notes are what one step of the chain leaves for a later one, where upstream's steps between them pass on only the context.
type notes struct {
	signedIn credentials
}

type notesKey struct{}

// WithNotes must sit outside upstream's chain.
func WithNotes(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		next.ServeHTTP(w, req.WithContext(context.WithValue(req.Context(), notesKey{}, &notes{})))
	})
}

func notesOf(ctx context.Context) *notes { return ctx.Value(notesKey{}).(*notes) }
