package fairqueue

import (
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestOrder(t *testing.T) {
	// An item is its organization, its project and a number.
	for name, test := range map[string]struct {
		added, want string
		hangs       bool
	}{
		"one tenant's stay in order":    {added: "Aa1 Aa2 Aa3", want: "Aa1 Aa2 Aa3"},
		"organizations take turns":      {added: "Aa1 Ab1 Ac1 Ba1 Ba2", want: "Aa1 Ba1 Ab1 Ba2 Ac1"},
		"and so do their projects":      {added: "Aa1 Aa2 Aa3 Ab1", want: "Aa1 Ab1 Aa2 Aa3"},
		"a project gets two workers":    {added: "Aa1 Aa2 Aa3 Ab1", want: "Aa1 Ab1 Aa2", hangs: true},
		"and an organization gets four": {added: "Aa1 Ab1 Ac1 Ad1 Ae1 Ba1", want: "Aa1 Ba1 Ab1 Ac1 Ad1", hangs: true},
	} {
		t.Run(name, func(t *testing.T) {
			q := New("", func(item string) Owner { return Owner{Group: item[:1], Part: item[1:2]} })
			defer q.ShutDown()
			for item := range strings.FieldsSeq(test.added) {
				q.Add(item)
			}
			var got []string
			takeAll := func(hangs bool) {
				for q.Len() > 0 {
					item, _ := q.Get()
					got = append(got, item)
					if !hangs {
						q.order.done(item)
						q.Done(item)
					}
				}
			}
			takeAll(test.hangs)
			assert.Equal(t, test.want, strings.Join(got, " "))

			if test.hangs {
				for _, item := range got {
					q.order.done(item)
					q.Done(item)
				}
				takeAll(false)
			}
			assert.ElementsMatch(t, strings.Fields(test.added), got)
			assert.Empty(t, q.order.root.children, "nothing is kept for an idle tenant")
		})
	}
}

func TestWorkersExistOnlyWhileThereIsWork(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := New("", func(item int) Owner { return Owner{Group: strconv.Itoa(item)} })
		var working, done atomic.Int64
		release := make(chan struct{})
		go q.Run(t.Context(), func(int) {
			working.Add(1)
			<-release
			done.Add(1)
		})
		synctest.Wait()
		idle := runtime.NumGoroutine()
		for item := range 100 {
			q.Add(item)
		}
		synctest.Wait()
		assert.EqualValues(t, workers, working.Load())

		close(release)
		synctest.Wait()
		assert.EqualValues(t, 100, done.Load())
		assert.Less(t, runtime.NumGoroutine(), idle+workers/2)
	})
}
