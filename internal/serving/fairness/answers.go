package fairness

import (
	"bufio"
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/responsewriter"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// Upstream writes a list an item at a time. Gathering those spares each the cost of being timed.
	bufferBytes = 32 << 10
	// pieceBytes is how much a client must take within the stall timeout.
	pieceBytes = 64 << 10
	// A piece that takes longer than blockedAfter is waiting for the client, and not computing.
	blockedAfter = 2 * time.Millisecond
)

var buffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, bufferBytes) }}

// answer sends one response. While its client does not read, the request holds no turn and no seat, and in the end it is cut off.
type answer struct {
	http.ResponseWriter
	ctx          context.Context
	state        *request.State
	stallTimeout time.Duration

	// Upstream never writes from two goroutines at once.
	wroteHeader, replaced, handled bool
	buffer                         *bufio.Writer // Nil while empty, so that an idle watch has none.

	// mu guards what the timer shares.
	mu           sync.Mutex
	timer        *time.Timer
	sendingSince time.Time // Zero between pieces.
	resume       func()
}

// Answer is the step that opens each request's budgets, and sends its answer.
func (c *Controller) Answer(w http.ResponseWriter, req *http.Request, next request.Next) error {
	ctx := req.Context()
	defer request.Finally(ctx, request.EndWith(ctx, c.Stopping))

	// Upstream keeps an audit context that it finds, so this one can be told what the client really got.
	a := &answer{ResponseWriter: w, ctx: audit.WithAuditContext(ctx), state: request.From(ctx), stallTimeout: c.StallTimeout}
	a.state.Budget = c.Book.Open(a.state.Scope.Type != scope.Platform && !a.state.Scope.IsAllProjects())
	defer request.Finally(ctx, func() {
		a.stopReading()
		a.state.Budget.Close()
	})
	next.ServeHTTP(responsewriter.WrapForHTTP1Or2(a), req.WithContext(a.ctx))
	request.Finally(ctx, func() {
		a.handled = true
		a.sendBuffered()
	})
	return nil
}

// stopReading frees a handler that has timed out while it waits for a body.
func (a *answer) stopReading() {
	if a.state.IsReadingBody.Load() {
		_ = http.NewResponseController(a.ResponseWriter).SetReadDeadline(time.Now()) // It fails only if the client has gone.
	}
}

// isAbandoned reports whether upstream's timeout has ended a request, or its client has.
func isAbandoned(state *request.State) bool {
	authorized := state.Authorized.Load()
	return authorized != nil && (*authorized).Err() != nil
}

func (a *answer) Unwrap() http.ResponseWriter { return a.ResponseWriter }

func (a *answer) WriteHeader(code int) {
	a.wroteHeader = true
	if (code == http.StatusTooManyRequests || code == http.StatusForbidden || code == http.StatusUnauthorized) && a.state.Refusal != nil {
		a.replaced = true
		if audited := audit.AuditContextFrom(a.ctx); audited.Enabled() {
			audited.SetEventResponseStatus(responsewriters.ErrorToAPIStatus(a.state.Refusal))
		}
		apistatus.Write(a.ResponseWriter, a.state.Refusal)
		return
	}
	a.ResponseWriter.WriteHeader(code)
}

func (a *answer) Write(body []byte) (int, error) {
	if !a.wroteHeader {
		a.WriteHeader(http.StatusOK)
	}
	if a.replaced {
		return len(body), nil
	}
	if a.buffer == nil {
		a.buffer = buffers.Get().(*bufio.Writer)
		a.buffer.Reset(inPieces{answer: a})
	}
	return a.buffer.Write(body)
}

func (a *answer) Flush() {
	a.wroteHeader = true
	defer request.Work(a.ctx)()
	a.sendBuffered()
	a.send(a.ResponseWriter.(http.Flusher).Flush)
}

func (a *answer) sendBuffered() {
	if a.buffer != nil {
		_ = a.buffer.Flush() // A failure ends the request's context, and every later write fails too.
		a.buffer.Reset(nil)
		buffers.Put(a.buffer)
		a.buffer = nil
	}
}

type inPieces struct{ *answer }

func (p inPieces) Write(body []byte) (sent int, err error) {
	defer func() { p.state.Budget.CountSent(sent) }()
	for piece := range slices.Chunk(body, pieceBytes) {
		// Upstream's timeout waits for a write to end, however slowly that goes. A watch has none, and ends between events.
		if sent > 0 && isAbandoned(p.state) && !p.state.IsLongRunning() {
			p.cutOff()
			return sent, http.ErrHandlerTimeout
		}
		var written int
		p.send(func() { written, err = p.ResponseWriter.Write(piece) })
		sent += written
		if err != nil {
			break
		}
	}
	return sent, err
}

// send runs a write that may block.
func (a *answer) send(write func()) {
	patience := a.stallTimeout
	// What is left once the handler has returned is small, and takes no turn.
	if !a.handled {
		patience = blockedAfter
		defer request.Work(a.ctx)()
	}
	a.mu.Lock()
	a.sendingSince = time.Now()
	if a.timer == nil {
		a.timer = time.AfterFunc(patience, a.checkOnClient)
	} else {
		a.timer.Reset(patience)
	}
	a.mu.Unlock()

	write()

	a.mu.Lock()
	a.timer.Stop()
	resume := a.resume
	a.sendingSince, a.resume = time.Time{}, nil
	a.mu.Unlock()
	if resume != nil {
		resume()
	}
}

func (a *answer) checkOnClient() {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.sendingSince.IsZero() {
		return
	}
	left := a.stallTimeout - time.Since(a.sendingSince)
	if left <= 0 {
		metrics.StalledClients.Inc()
		a.cutOff()
		return
	}
	if a.resume == nil {
		a.resume = request.StandAside(a.ctx)
	}
	a.timer.Reset(left)
}

func (a *answer) cutOff() {
	_ = http.NewResponseController(a.ResponseWriter).SetWriteDeadline(time.Now().Add(-time.Second)) // It fails only if the client has gone.
}
