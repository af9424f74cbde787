// Package parts starts and stops the named parts of a server, each after those that it waits for.
package parts

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

const (
	pollEvery = 25 * time.Millisecond
	// reportEvery keeps a start quiet at first, as most parts wait only for a moment.
	reportEvery = 10 * time.Second
)

// Part is one thing that a server starts. It may have Run, Await or both.
type Part struct {
	Name string
	// After names the parts that must be ready before this one starts. They must come earlier in the list.
	After []string
	// Run works until its context ends. If it returns sooner, the part has failed for good.
	Run func(context.Context) error
	// Await is called again and again until it returns nil, and the part is then ready.
	// Its error says what the part is waiting for, unless it is Fatal.
	Await func(context.Context) error
	// StopsEarly parts are stopped by StopEarly, while the others still run.
	StopsEarly bool
}

// Fatal marks an error of Await's that waiting will not mend.
func Fatal(err error) error { return fatalError{error: err} }

type fatalError struct{ error }

// Forever adapts a function that cannot fail, for Part.Run.
func Forever(run func(context.Context)) func(context.Context) error {
	return func(ctx context.Context) error {
		run(ctx)
		return nil
	}
}

// List is a server's parts, in the order in which they start.
type List struct {
	parts []*state

	early        context.Context // Ends with StopEarly.
	stopEarly    context.CancelFunc
	earlyMu      sync.Mutex // Keeps a part from joining earlyRunning once StopEarly waits for it.
	earlyRunning sync.WaitGroup
}

type state struct {
	Part
	after []*state
	ready chan struct{}
}

// NewList checks that each part waits only for earlier ones, which rules out a cycle.
func NewList(parts ...Part) (*List, error) {
	l := &List{}
	l.early, l.stopEarly = context.WithCancel(context.Background())
	named := map[string]*state{}
	for _, part := range parts {
		s := &state{Part: part, ready: make(chan struct{})}
		for _, name := range part.After {
			if named[name] == nil {
				return nil, fmt.Errorf("part %s waits for %s, which does not come before it", part.Name, name)
			}
			s.after = append(s.after, named[name])
		}
		l.parts, named[part.Name] = append(l.parts, s), s
	}
	return l, nil
}

// Run runs every part until ctx ends or one fails, and returns when all have stopped.
// It calls ready once every part is.
func (l *List) Run(ctx context.Context, ready func()) error {
	group, ctx := errgroup.WithContext(ctx)
	for _, part := range l.parts {
		group.Go(func() error {
			if !allReady(ctx, part.after) {
				return nil
			}
			if part.Run != nil {
				group.Go(func() error { return l.run(ctx, part) })
			}
			return part.await(ctx)
		})
	}
	if allReady(ctx, l.parts) {
		ready()
	}
	return group.Wait()
}

func (l *List) run(ctx context.Context, part *state) error {
	if part.StopsEarly {
		if !l.joinEarly() {
			return nil
		}
		defer l.earlyRunning.Done()
		var stop context.CancelFunc
		ctx, stop = context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(l.early, stop)()
	}
	err := part.Run(ctx)
	if ctx.Err() != nil {
		return nil // It was asked to stop.
	}
	return fmt.Errorf("part %s failed: %w", part.Name, cmp.Or(err, errors.New("it stopped by itself")))
}

func (l *List) joinEarly() bool {
	l.earlyMu.Lock()
	defer l.earlyMu.Unlock()
	if l.early.Err() != nil {
		return false
	}
	l.earlyRunning.Add(1)
	return true
}

// StopEarly stops the parts that ask for that, and waits for them.
func (l *List) StopEarly() {
	l.earlyMu.Lock()
	l.stopEarly()
	l.earlyMu.Unlock()
	l.earlyRunning.Wait()
}

// allReady waits for parts, and reports false if ctx ends first.
func allReady(ctx context.Context, parts []*state) bool {
	for _, part := range parts {
		select {
		case <-part.ready:
		case <-ctx.Done():
			return false
		}
	}
	return true
}

func (s *state) await(ctx context.Context) error {
	reported := time.Now()
	err := wait.PollUntilContextCancel(ctx, pollEvery, true, func(ctx context.Context) (bool, error) {
		var reason error
		if s.Await != nil {
			reason = s.Await(ctx)
		}
		if errors.As(reason, &fatalError{}) {
			return false, reason
		}
		if reason != nil && ctx.Err() == nil && time.Since(reported) > reportEvery {
			klog.FromContext(ctx).Info("Still starting", "part", s.Name, "reason", reason)
			reported = time.Now()
		}
		return reason == nil, nil
	})
	if errors.As(err, &fatalError{}) {
		return fmt.Errorf("part %s failed: %w", s.Name, err)
	}
	if err == nil {
		close(s.ready)
	}
	return nil
}
