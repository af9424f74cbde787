package parts

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func untilStopped(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// start runs a list, and returns a channel for its result.
func start(ctx context.Context, t *testing.T, ready func(), parts ...Part) (*List, <-chan error) {
	list, err := NewList(parts...)
	require.NoError(t, err)
	result := make(chan error, 1)
	go func() { result <- list.Run(ctx, ready) }()
	synctest.Wait()
	return list, result
}

func failing(list *List) (names []string) {
	for _, check := range list.Checks() {
		if check.Check(nil) != nil {
			names = append(names, check.Name())
		}
	}
	return names
}

func TestAPartStartsOnceThoseBeforeItAreReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		var etcdIsUp, started, announced atomic.Bool
		list, result := start(ctx, t, func() { announced.Store(true) },
			Part{Name: "alone", Run: untilStopped},
			Part{Name: "storage", Await: func(context.Context) error {
				if !etcdIsUp.Load() {
					return errors.New("etcd is away")
				}
				return nil
			}},
			Part{Name: "controllers", After: []string{"storage"}, Run: func(ctx context.Context) error {
				started.Store(true)
				return untilStopped(ctx)
			}})

		time.Sleep(time.Minute)
		assert.Equal(t, []string{"part/storage", "part/controllers"}, failing(list))
		require.EqualError(t, list.Check(nil), "waiting for part storage")
		assert.False(t, started.Load() || announced.Load())

		etcdIsUp.Store(true)
		time.Sleep(time.Second)
		assert.Empty(t, failing(list))
		require.NoError(t, list.Check(nil))
		assert.True(t, started.Load() && announced.Load())

		stop()
		require.NoError(t, <-result)
	})
}

func TestAPartThatFailsEndsTheRestUnderItsName(t *testing.T) {
	for want, failure := range map[string]error{
		"part disk failed: it is on fire":        errors.New("it is on fire"),
		"part disk failed: it stopped by itself": nil,
	} {
		synctest.Test(t, func(t *testing.T) {
			_, result := start(t.Context(), t, func() { assert.Fail(t, "it was never ready") },
				Part{Name: "bystander", Run: untilStopped, Await: func(context.Context) error { return errors.New("not yet") }},
				Part{Name: "disk", Run: func(context.Context) error { return failure }})
			require.EqualError(t, <-result, want)
		})
	}
}

func TestStopEarlyWaitsForItsPartsAndLeavesTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		var earlyStopped, lateStopped atomic.Bool
		slowToStop := func(stopped *atomic.Bool) func(context.Context) error {
			return Forever(func(ctx context.Context) {
				<-ctx.Done()
				time.Sleep(time.Second)
				stopped.Store(true)
			})
		}
		list, result := start(ctx, t, func() {},
			Part{Name: "late", Run: slowToStop(&lateStopped)},
			Part{Name: "early", Run: slowToStop(&earlyStopped), StopsEarly: true})

		list.StopEarly()
		assert.True(t, earlyStopped.Load())
		time.Sleep(time.Minute)
		assert.False(t, lateStopped.Load())

		stop()
		require.NoError(t, <-result)
		assert.True(t, lateStopped.Load())
	})
}

func TestAPartCannotWaitForALaterOne(t *testing.T) {
	_, err := NewList(Part{Name: "first", After: []string{"second"}}, Part{Name: "second"})
	require.EqualError(t, err, "part first waits for second, which does not come before it")
}
