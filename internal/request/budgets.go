package request

import (
	"context"
	"net/http"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request/budget"
)

// Budget returns what a request has taken from its budgets. Outside a request it is nil, and its methods do nothing.
func Budget(ctx context.Context) *budget.Request {
	if state := From(ctx); state != nil {
		return state.Budget
	}
	return nil
}

// Pause gives the request's turn back while it waits for something. Use it as in `defer request.Pause(ctx)()`.
func Pause(ctx context.Context) (resume func()) { return Budget(ctx).Pause(ctx) }

// StandAside is Pause for a wait that is the tenant's own doing.
func StandAside(ctx context.Context) (resume func()) { return Budget(ctx).StandAside(ctx) }

// Work takes a turn for something that a long-running request does after it has started, such as sending an event.
func Work(ctx context.Context) (done func()) { return Budget(ctx).Work(ctx) }

// Yield lets others go first, if the request has had its turn for long enough. Call it in every long loop.
func Yield(ctx context.Context) { Budget(ctx).Yield(ctx) }

// Hold reserves memory that the request is about to use.
func Hold(ctx context.Context, bytes int64) error { return Budget(ctx).Hold(ctx, bytes) }

// Transport pauses a request while it calls another server.
var Transport = clients.Around(func(req *http.Request, next http.RoundTripper) (*http.Response, error) {
	defer Pause(req.Context())()
	return next.RoundTrip(req)
})
