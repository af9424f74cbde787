package connections

import (
	"context"
	"sync"
	"time"

	"golang.org/x/time/rate"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
)

const (
	failuresPerSecond, failuresAtOnce = 200, 1000
	maxAddresses                      = 4096
	// maxSignInWait is as long as upstream lets a request queue.
	maxSignInWait = 15 * time.Second
)

// signIns paces the connections that have not signed in, from an address whose attempts keep failing.
// They wait in turn, and are not refused outright, because a load balancer gives everybody one address.
type signIns struct {
	mu       sync.Mutex
	failures *utilcache.LRUExpireCache // From an address to its *rate.Limiter.
}

func newSignIns() *signIns { return &signIns{failures: utilcache.NewLRUExpireCache(maxAddresses)} }

// noteFailure charges nothing once the address is being paced, since the attempt has then paid by waiting.
func (s *signIns) noteFailure(address string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	pace, ok := s.failures.Get(address)
	if !ok {
		pace = rate.NewLimiter(failuresPerSecond, failuresAtOnce)
	}
	pace.(*rate.Limiter).Allow()
	s.failures.Add(address, pace, time.Minute)
}

func (s *signIns) awaitTurn(ctx context.Context, address string) error {
	pace, ok := s.failures.Get(address)
	if !ok || pace.(*rate.Limiter).Tokens() >= 1 {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, maxSignInWait)
	defer cancel()
	return pace.(*rate.Limiter).Wait(ctx)
}
