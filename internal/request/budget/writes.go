package budget

import (
	"context"
	"time"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

const (
	// burst is how much of its rate a tenant may save up. At the default rate, that is about a whole project.
	burst = 2 * time.Minute
	// maxWriteWait is how long a write waits for the rate, before it is refused instead.
	maxWriteWait = 5 * time.Second
	// A small write, such as a Lease's, may go further into debt. So it does not wait behind its tenant's large ones.
	smallWrite      = 4 << 10
	smallWriteGrace = 2 * maxWriteWait
)

// Write charges bytes that are about to go to etcd. It waits, or refuses, if the tenant has been writing too fast.
// The write that marks an object as being deleted does neither.
func (r *Request) Write(ctx context.Context, bytes int64, isDeletion bool) error {
	if !r.IsCharged() {
		return nil
	}
	delay, err := r.spend(bytes, isDeletion)
	if delay <= 0 || err != nil {
		return err
	}
	metrics.BudgetWaits.WithLabelValues(WriteRate.String()).Inc()
	defer r.StandAside(ctx)()
	select {
	case <-time.After(delay):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (r *Request) spend(bytes int64, isDeletion bool) (delay time.Duration, refusal error) {
	r.book.mu.Lock()
	defer r.book.mu.Unlock()
	if r.trusted {
		return 0, nil
	}
	now, saved := time.Now(), burst
	if bytes <= smallWrite {
		saved += smallWriteGrace
	}
	share, paidUntil := r.payer.Own, r.own.paidUntil
	if r.own.group.paidUntil.After(paidUntil) {
		share, paidUntil = r.payer.Group, r.own.group.paidUntil
	}
	if !isDeletion && paidUntil.After(now) {
		delay = paidUntil.Sub(now) - saved
	}
	if delay > maxWriteWait {
		return 0, r.refuseLocked(WriteRate.String(), r.overLimit(WriteRate, share, min(delay, time.Minute)))
	}
	r.own.borrow(bytes, r.payer.Own.Limits[WriteRate], now)
	r.own.group.borrow(bytes, r.payer.Group.Limits[WriteRate], now)
	r.countLocked(Tally{BytesWritten: bytes})
	return delay, nil
}

func (a *account) borrow(bytes, rate int64, now time.Time) {
	if a.paidUntil.Before(now) {
		a.paidUntil = now
	}
	a.paidUntil = a.paidUntil.Add(time.Duration(bytes) * time.Second / time.Duration(rate))
	// A debt is forgiven past this, so that raising a tiny rate helps within minutes.
	if latest := now.Add(2 * burst); a.paidUntil.After(latest) {
		a.paidUntil = latest
	}
}
