package fairness

import (
	"context"
	"sync"
)

// maxWaiting bounds how many requests of one flow wait for a slot.
const maxWaiting = 1000

// semaphores is a counting semaphore for each key. It keeps nothing for a key that nobody holds.
type semaphores struct {
	size int // Zero is no limit.

	mu    sync.Mutex
	byKey map[string]*semaphore
}

type semaphore struct {
	slots   chan struct{}
	holders int
}

func newSemaphores(size int) *semaphores {
	return &semaphores{size: size, byKey: map[string]*semaphore{}}
}

// acquire waits for a slot. The caller must call release, once, if ok.
func (s *semaphores) acquire(ctx context.Context, key string) (release func(), ok bool) {
	if s.size == 0 {
		return func() {}, true
	}
	held := s.join(key)
	if held == nil {
		return nil, false
	}
	select {
	case held.slots <- struct{}{}:
		return func() {
			<-held.slots
			s.leave(key, held)
		}, true
	case <-ctx.Done():
		s.leave(key, held)
		return nil, false
	}
}

func (s *semaphores) join(key string) *semaphore {
	s.mu.Lock()
	defer s.mu.Unlock()
	held := s.byKey[key]
	if held == nil {
		held = &semaphore{slots: make(chan struct{}, s.size)}
		s.byKey[key] = held
	}
	if held.holders >= s.size+maxWaiting {
		return nil
	}
	held.holders++
	return held
}

func (s *semaphores) leave(key string, held *semaphore) {
	s.mu.Lock()
	defer s.mu.Unlock()
	held.holders--
	if held.holders == 0 {
		delete(s.byKey, key)
	}
}
