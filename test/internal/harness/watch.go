package harness

import (
	"context"
	"encoding/json"
	"net/http"
	"strings"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Event is a watch event, with only its object's metadata.
type Event struct {
	Type   string                       `json:"type"`
	Object metav1.PartialObjectMetadata `json:"object"`
	// Code and Message are those of an ERROR event.
	Code    int    `json:"-"`
	Message string `json:"-"`
}

func (e Event) String() string { return e.Type + " " + e.Object.Name }

// Watch is an open watch.
type Watch struct {
	client *Client
	events chan Event
	// Stop ends it.
	Stop context.CancelFunc
}

// Watch opens a watch on a collection, whose path may have a query.
func (c *Client) Watch(path string) *Watch {
	c.t.Helper()
	separator := "?"
	if strings.Contains(path, "?") {
		separator = "&"
	}
	ctx, stop := context.WithCancel(c.t.Context())
	response, err := c.Open(ctx, http.MethodGet, path+separator+"watch=true", "") //nolint:bodyclose // The reader below closes it.
	w := &Watch{client: c, events: make(chan Event, 16), Stop: stop}
	require.NoError(c.t, err)
	require.Equal(c.t, http.StatusOK, response.StatusCode, "watching %s", path)
	go func() {
		defer close(w.events)
		defer response.Body.Close()
		for decoder := json.NewDecoder(response.Body); ; {
			var raw metav1.WatchEvent
			if decoder.Decode(&raw) != nil {
				return
			}
			event, status := Event{Type: raw.Type}, metav1.Status{}
			if json.Unmarshal(raw.Object.Raw, &event.Object) == nil && raw.Type == "ERROR" && json.Unmarshal(raw.Object.Raw, &status) == nil {
				event.Code, event.Message = int(status.Code), status.Message
			}
			select {
			case w.events <- event:
			case <-ctx.Done():
				return
			}
		}
	}()
	return w
}

// TryNext returns the next event, or false if the server has ended the watch.
func (w *Watch) TryNext() (Event, bool) {
	w.client.t.Helper()
	select {
	case event, open := <-w.events:
		return event, open
	case <-time.After(patience):
		require.FailNow(w.client.t, "timed out waiting on a watch")
		return Event{}, false
	}
}

// Next returns the next event.
func (w *Watch) Next() Event {
	w.client.t.Helper()
	event, open := w.TryNext()
	require.True(w.client.t, open, "the watch ended")
	return event
}

// Rest waits for the server to end the watch, and returns the events until then.
func (w *Watch) Rest() (events []string) {
	w.client.t.Helper()
	for event, open := w.TryNext(); open; event, open = w.TryNext() {
		events = append(events, event.String())
	}
	return events
}
