//go:build faults

package faults_test

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantplane/tenantplane/test/internal/harness"
)

// watcher follows the registers as an informer does: it resumes from its last version, and lists again only on 410.
type watcher struct {
	// runs has one for each list.
	runs      []*run
	mustList  bool
	registers map[string]string
}

// run is a list, and every event that followed from it.
type run struct {
	timeline, listed int64
	events           []change
}

func (r *run) last() int64 {
	if len(r.events) == 0 {
		return r.listed
	}
	return r.events[len(r.events)-1].revision
}

// follow makes one watch, which it ends after a few seconds so that resuming is tested too.
func (w *watcher) follow(ctx context.Context, c *harness.Client, timeline *atomic.Int64) {
	ctx, cancel := context.WithTimeout(ctx, 3*time.Second)
	defer cancel()
	if (w.mustList || len(w.runs) == 0) && !w.list(ctx, c, timeline) {
		return
	}
	current := w.runs[len(w.runs)-1]
	response, err := c.Open(ctx, http.MethodGet, fmt.Sprint(configMaps, "?watch=true&resourceVersion=", current.last()), "")
	if err != nil {
		return
	}
	defer response.Body.Close()
	for events := json.NewDecoder(response.Body); response.StatusCode == http.StatusOK; {
		var event struct {
			Type   watch.EventType
			Object corev1.ConfigMap
		}
		if events.Decode(&event) != nil {
			return
		}
		if event.Type == watch.Error {
			w.mustList = true
			return
		}
		seen := changeOf(&event.Object)
		current.events, w.registers[seen.register] = append(current.events, seen), seen.value
	}
}

// list takes no answer that a restore may have come in the middle of.
func (w *watcher) list(ctx context.Context, c *harness.Client, timeline *atomic.Int64) bool {
	var list corev1.ConfigMapList
	before := timeline.Load()
	response := c.DoContext(ctx, http.MethodGet, configMaps, "")
	if response.Code != http.StatusOK || json.Unmarshal([]byte(response.Body), &list) != nil || before%2 == 1 || timeline.Load() != before {
		return false
	}
	listed, _ := strconv.ParseInt(list.ResourceVersion, 10, 64) // A wrong one fails the checks.
	w.runs, w.mustList, w.registers = append(w.runs, &run{timeline: before, listed: listed}), false, valuesIn(list)
	return true
}

func valuesIn(list corev1.ConfigMapList) map[string]string {
	values := map[string]string{}
	for _, item := range list.Items {
		values[item.Name] = item.Data["value"]
	}
	return values
}

// checkWatches comes once the writers have stopped.
func (c *cluster) checkWatches() {
	timelineOf := map[string]int64{}
	for timeline, writes := range c.history.acknowledged {
		for _, written := range writes {
			if timeline%2 == 0 {
				timelineOf[written.value] = timeline
			}
		}
	}
	for number, r := range c.replicas {
		var stored corev1.ConfigMapList
		harness.Until(c.t, "a watch to reach the end", func() bool {
			ctx, cancel := context.WithTimeout(c.t.Context(), requestTimeout/2)
			defer cancel()
			r.watcher.follow(ctx, r.owner, &c.timeline)
			stored = corev1.ConfigMapList{}
			r.owner.AwaitCode(http.StatusOK, configMaps).Into(&stored)
			return maps.Equal(r.watcher.registers, valuesIn(stored))
		})
		for _, run := range r.watcher.runs {
			previous := run.listed
			for _, event := range run.events {
				require.Greater(c.t, event.revision, previous, "a watch of replica %d went backwards", number)
				if timeline, isKnown := timelineOf[event.value]; isKnown {
					require.Equal(c.t, run.timeline, timeline, "a watch of replica %d went on through a restore", number)
				}
				previous = event.revision
			}
			for _, written := range c.history.acknowledged[run.timeline] {
				if written.revision > run.listed && written.revision <= run.last() {
					require.True(c.t, slices.Contains(run.events, written), "a watch of replica %d missed %+v", number, written)
				}
			}
		}
	}
}
