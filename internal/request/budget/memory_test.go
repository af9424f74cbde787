package budget

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type amount struct {
	tenant    string
	mebibytes float64
}

func (f *fixture) hold(a amount) (call, attempt) {
	c := f.open(a.tenant)
	return c, f.try(func() error { return c.Hold(c.ctx, int64(a.mebibytes*mebibyte)) })
}

func TestWhoGetsMemory(t *testing.T) {
	for name, test := range map[string]struct {
		held    []amount
		asked   amount
		refusal string
	}{
		"what fits":                   {held: []amount{{"acme/a", 5}}, asked: amount{"acme/a", 5}},
		"the oldest, whatever it is":  {asked: amount{"acme/a", 500}},
		"a small request, always":     {held: []amount{{"acme/a", 500}}, asked: amount{"acme/a", 0.2}},
		"a stranger":                  {held: []amount{{"acme/a", 500}}, asked: amount{"other/x", 5}},
		"a sibling that uses little":  {held: []amount{{"acme/a", 500}}, asked: amount{"acme/b", 1}},
		"not past the project's":      {held: []amount{{"acme/a", 6}}, asked: amount{"acme/a", 6}, refusal: "Project a has reached its limit of 10485760 bytes"},
		"not past the organization's": {held: []amount{{"acme/a", 9}, {"acme/b", 9}}, asked: amount{"acme/c", 9}, refusal: "Organization acme"},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fixture) {
				for _, a := range test.held {
					_, held := f.hold(a)
					require.NoError(t, <-held)
				}
				_, asked := f.hold(test.asked)
				if test.refusal == "" {
					require.NoError(t, <-asked)
					return
				}
				require.True(t, asked.isWaiting())
				require.ErrorContains(t, <-asked, test.refusal)
			})
		})
	}
}

func TestRequestsThatAllWantMoreFinishOneByOne(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		var peak atomic.Int64
		for range 8 {
			c := f.open("acme/a")
			f.requests.Go(func() {
				defer c.Close()
				for range 30 {
					if err := c.Hold(c.ctx, mebibyte); err != nil {
						t.Error(err)
						return
					}
					f.mu.Lock()
					peak.Store(max(peak.Load(), c.own.inUse[RequestBytes]))
					f.mu.Unlock()
					time.Sleep(time.Millisecond)
				}
			})
		}
		f.requests.Wait()
		assert.LessOrEqual(t, peak.Load(), int64(40*mebibyte), "the budget, and one answer")
	})
}

func TestWhoIsRefusedWhenTheServerIsShortOfMemory(t *testing.T) {
	for name, test := range map[string]struct {
		inUse   int64
		asked   amount
		refused bool
	}{
		"nobody, with room":      {inUse: 500, asked: amount{"heavy/a", 1}},
		"the heaviest":           {inUse: 800, asked: amount{"heavy/b", 1}, refused: true},
		"but not if it is small": {inUse: 990, asked: amount{"heavy/a", 0.1}},
		"not a lighter tenant":   {inUse: 800, asked: amount{"light/x", 1}},
		"at last, anybody":       {inUse: 990, asked: amount{"light/x", 1}, refused: true},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fixture) {
				// What it held a moment ago still counts, as the collector has not freed it.
				earlier, _ := f.hold(amount{"heavy/a", 300})
				earlier.Close()
				f.memoryLimit, f.memoryInUse, f.lastCollected = 1000*mebibyte, func() int64 { return test.inUse * mebibyte }, time.Now()
				_, asked := f.hold(test.asked)
				assert.Equal(t, test.refused, <-asked != nil)
			})
		})
	}
}

func TestAWatchThatNeedsBuffersCrowdsOutThoseThatKeepThem(t *testing.T) {
	inBubble(t, func(t *testing.T, f *fixture) {
		watch := func(tenant string, buffers int64) (call, attempt) {
			c := f.open(tenant)
			require.NoError(t, c.OpenWatch(false))
			return c, f.try(func() error { return c.AwaitBuffers(c.ctx, buffers) })
		}
		isCrowdedOut := func(c call) bool {
			select {
			case <-c.CrowdedOut():
				return true
			default:
				return false
			}
		}
		large, _ := watch("acme/a", 8*mebibyte)
		small, _ := watch("acme/a", 1000)
		sibling, _ := watch("acme/b", 8*mebibyte)
		require.NoError(t, large.AwaitBuffers(large.ctx, 8*mebibyte), "the same buffers again cost nothing")
		assert.False(t, isCrowdedOut(large))

		_, next := watch("acme/a", 8*mebibyte)
		assert.True(t, next.isWaiting())
		assert.Equal(t, []bool{true, false, false}, []bool{isCrowdedOut(large), isCrowdedOut(small), isCrowdedOut(sibling)})
		large.Close()
		require.NoError(t, <-next)
	})
}

func TestWritesAreHeldToTheRate(t *testing.T) {
	saved := int64(burst.Seconds())
	for name, test := range map[string]struct {
		// The rate is one MiB a second for a project, and two for an organization.
		written    map[string]int64
		bytes      int64
		isDeletion bool
		delay      time.Duration
		refusal    string
	}{
		"what is saved up goes at once": {written: map[string]int64{"acme/a": saved}, bytes: mebibyte},
		"then a write waits":            {written: map[string]int64{"acme/a": saved + 3}, bytes: mebibyte, delay: 3 * time.Second},
		"but a small one does not":      {written: map[string]int64{"acme/a": saved + 3}, bytes: 500},
		"and then it is refused":        {written: map[string]int64{"acme/a": saved + 10}, bytes: mebibyte, refusal: "Project a"},
		"unless it deletes":             {written: map[string]int64{"acme/a": saved + 10}, bytes: mebibyte, isDeletion: true},
		"siblings add up":               {written: map[string]int64{"acme/b": saved, "acme/c": saved + 20}, bytes: mebibyte, refusal: "Organization acme"},
		"strangers do not":              {written: map[string]int64{"other/x": 10 * saved}, bytes: mebibyte},
	} {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(t *testing.T, f *fixture) {
				for tenant, mebibytes := range test.written {
					require.NoError(t, f.open(tenant).Write(f.ctx, mebibytes*mebibyte, true))
				}
				start := time.Now()
				err := f.open("acme/a").Write(f.ctx, test.bytes, test.isDeletion)
				if test.refusal == "" {
					require.NoError(t, err)
				} else {
					require.ErrorContains(t, err, test.refusal)
				}
				assert.Equal(t, test.delay, time.Since(start))
			})
		})
	}
}
