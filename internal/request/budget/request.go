package budget

import (
	"container/list"
	"sync/atomic"
	"time"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

// Request is what one request has taken from its budgets. Any of its goroutines may use it.
type Request struct {
	book *Book
	// charged spares the book's lock for a request that nobody pays for.
	charged atomic.Bool

	payer Payer
	own   *account
	// inTenant is true if the request came to a tenant's URL. Only those make others take turns.
	inTenant bool
	// trusted is held to nothing but its turns and its place among the requests in progress.
	trusted bool
	// kept counts the goroutines that go on after the handler has returned. Finish and Close wait for them.
	kept                       int
	finishing, closing, closed bool
	abandoned                  *time.Timer
	// frees is true for a deletion, which a server that is short of memory needs most.
	frees bool

	// It needs a turn while some goroutine is working, and none has paused.
	working, paused int
	turnSince       time.Time // Zero without a turn.
	queue           *list.List
	place           *list.Element
	dequeued        chan struct{} // Nil unless a goroutine waits.

	// inProgress is the account that counts it among its Requests.
	inProgress *account
	leaveSeat  func()

	// unbilled is what it has used while it has had no bill.
	unbilled Tally
	bill     func(Tally)

	watch  *openWatch // Nil for any other request.
	memory [kindCount]*holding
}

// Open is for a request that has just arrived. It is free until Charge says who pays.
func (b *Book) Open(inTenant bool) *Request { return &Request{book: b, inTenant: inTenant} }

// IsCharged reports whether Charge has been called. Until then, and on a nil Request, what takes from a budget does nothing.
func (r *Request) IsCharged() bool { return r != nil && r.charged.Load() }

// Charge says who pays from now on. It may be called again, until the request holds memory or is a watch.
func (r *Request) Charge(payer Payer) {
	b := r.book
	b.mu.Lock()
	defer b.mu.Unlock()
	if r.closed {
		return
	}
	now, hadTurn := time.Now(), r.hasTurn()
	if r.own != nil {
		b.endTurn(r, now)
		b.dequeue(r)
		r.own.requests--
		r.own.lastRequest = now
	}
	r.payer, r.own = payer, b.accountOf(payer)
	r.own.requests++
	r.own.group.stored = payer.Stored
	r.charged.Store(true)
	if hadTurn {
		b.beginTurn(r, now)
		b.dispatch(now)
	}
}

// Trust lifts the limits on memory, watches and writes, for a caller who runs the platform.
func (r *Request) Trust() {
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	r.trusted = true
}

// MarkDeletion says that the request deletes one object.
func (r *Request) MarkDeletion() {
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	r.frees = true
}

// Keep makes the request keep its turn, its place and its memory until release is called. Upstream runs a write in
// a goroutine that goes on computing after the request has timed out, and would otherwise do so for free.
func (r *Request) Keep() (release func()) {
	if !r.IsCharged() {
		return func() {}
	}
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	r.kept++
	return r.release
}

func (r *Request) release() {
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	r.kept--
	r.settle()
}

// Close gives back the request's memory and its watch, once its answer has been sent.
func (r *Request) Close() {
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	r.closing = true
	r.settle()
}

// settle carries out Finish and Close, unless the request is being kept.
func (r *Request) settle() {
	if r.kept > 0 {
		return
	}
	if r.finishing {
		r.finishing = false
		r.finish()
	}
	if r.closing && !r.closed {
		r.close()
	}
}

func (r *Request) close() {
	r.closed = true
	if r.own == nil {
		return
	}
	r.collectIfHuge()
	r.dropMemory(RequestBytes)
	r.dropMemory(WatchBytes)
	r.closeWatch()
	r.own.requests--
	r.own.lastRequest = time.Now()
	r.own.count(Tally{Requests: 1})
}

// CountSent notes bytes that went to the client.
func (r *Request) CountSent(bytes int) { r.count(Tally{BytesSent: int64(bytes)}) }

// CountRefusal notes a refusal by a limit that another package enforces.
func (r *Request) CountRefusal(limit string) {
	metrics.BudgetRefusals.WithLabelValues(limit).Inc()
	r.count(Tally{Refusals: 1})
}

func (r *Request) count(more Tally) {
	if r.IsCharged() {
		r.book.mu.Lock()
		defer r.book.mu.Unlock()
		r.countLocked(more)
	}
}

func (r *Request) countLocked(more Tally) {
	r.own.count(more)
	if r.bill == nil {
		r.unbilled.add(more)
	} else {
		r.bill(more)
	}
}

// BillTo tells bill of the request itself, of what it has used, and of all that it goes on to use. bill must not wait.
func (r *Request) BillTo(bill func(Tally)) {
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	r.bill, r.unbilled.Requests = bill, 1
	bill(r.unbilled)
}
