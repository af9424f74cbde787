package mirror

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

const (
	// MaxStaleness is how long a proof that the mirror was current lasts.
	MaxStaleness = 5 * time.Second
	// proveEvery leaves room for several attempts to go to a member of etcd that hangs.
	proveEvery = 500 * time.Millisecond
)

// proof records when the mirror last had every write that etcd had acknowledged.
type proof struct {
	// renewed is signalled for each new proof.
	renewed chan struct{}

	mu sync.Mutex
	at time.Time
	// lastProven is at, except that a lapse does not move it.
	lastProven time.Time
	// lasts is nil once the proof has lapsed.
	lasts  context.Context
	end    context.CancelFunc
	expiry *time.Timer
}

// Current returns a context that ends once the mirror cannot show that it was current within MaxStaleness.
// It reports false if that is so now.
func (m *Mirror) Current() (context.Context, bool) {
	m.proof.mu.Lock()
	defer m.proof.mu.Unlock()
	// After the process has been frozen, a request may get here before the timer does.
	m.proof.expireLocked()
	return m.proof.lasts, m.proof.lasts != nil
}

// keepProving starts each attempt on time, whether or not the last has ended.
func (m *Mirror) keepProving(ctx context.Context) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	wait.UntilWithContext(ctx, func(ctx context.Context) { attempts.Go(func() { m.prove(ctx) }) }, proveEvery)
}

func (m *Mirror) prove(ctx context.Context) {
	if m.Embedded != nil {
		m.proveEmbedded(ctx)
		return
	}
	asked := time.Now()
	ctx, cancel := context.WithTimeout(ctx, MaxStaleness)
	defer cancel()
	if _, err := m.CatchUp(ctx); err == nil {
		m.proof.renew(asked, true)
	}
}

// proveEmbedded counts only the wait for the mirror. While embedded etcd stands still, no write is acknowledged anywhere.
func (m *Mirror) proveEmbedded(ctx context.Context) {
	latest := m.Embedded.Revision()
	waiting, cancel := context.WithTimeout(ctx, MaxStaleness-proveEvery)
	defer cancel()
	if m.Await(waiting, latest) == nil {
		m.proof.renew(time.Now(), false)
	} else if ctx.Err() == nil && m.Revision() < latest {
		m.proof.lapse()
	}
}

func (p *proof) renew(at time.Time, expires bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !at.After(p.at) {
		return
	}
	p.at, p.lastProven = at, at
	if p.lasts == nil {
		p.lasts, p.end = context.WithCancel(context.Background())
		metrics.MirrorCurrent.Set(1)
	}
	if expires {
		if p.expiry == nil {
			p.expiry = time.AfterFunc(MaxStaleness, p.expire)
		}
		p.expiry.Reset(time.Until(at.Add(MaxStaleness)))
	}
	signal(p.renewed)
}

func (p *proof) isNewerThan(moment time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.lasts != nil && p.at.After(moment)
}

func (p *proof) expire() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.expireLocked()
}

func (p *proof) expireLocked() {
	if p.expiry != nil && time.Since(p.at) >= MaxStaleness {
		p.lapseLocked()
	}
}

// lapse also voids the attempts that began before it.
func (p *proof) lapse() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.at = time.Now()
	p.lapseLocked()
}

func (p *proof) lapseLocked() {
	if p.lasts != nil {
		p.end()
		p.lasts = nil
		metrics.MirrorCurrent.Set(0)
	}
}

// signal never waits. The channel must have room for one.
func signal(channel chan<- struct{}) {
	select {
	case channel <- struct{}{}:
	default:
	}
}
