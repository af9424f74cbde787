// Package logbound keeps callers from filling the server's log. Upstream logs their text for many kinds of bad request.
package logbound

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/tenantplane/tenantplane/internal/metrics"
)

const (
	maxEntryBytes = 16 << 10
	// Each line of code may write this much. So a flood from one hides nothing that the others have to say.
	bytesPerSecond, bytesAtOnce = 8 << 10, 256 << 10
)

// source finds the line of code, which both formats put before any caller's text.
var source = regexp.MustCompile(`[\w.-]+\.go:\d+`)

// Writer takes one entry in each Write.
type Writer struct {
	out     io.Writer
	isPaced bool

	mu    sync.Mutex
	paces map[string]*rate.Limiter
}

// New cuts long entries short. If isPaced, it also drops what one line of code writes too fast.
func New(out io.Writer, isPaced bool) *Writer {
	return &Writer{out: out, isPaced: isPaced, paces: map[string]*rate.Limiter{}}
}

func (w *Writer) Write(entry []byte) (int, error) {
	kept := shorten(entry)
	if w.isPaced && !w.allows(kept) {
		metrics.DroppedLogEntries.Inc()
		return len(entry), nil
	}
	_, err := w.out.Write(kept)
	return len(entry), err
}

func shorten(entry []byte) []byte {
	if len(entry) <= maxEntryBytes {
		return entry
	}
	start := fmt.Sprintf("%s [cut from %d bytes]", bytes.ToValidUTF8(entry[:maxEntryBytes], nil), len(entry))
	if entry[0] != '{' {
		return []byte(start + "\n")
	}
	// With --logging-format=json, each line must stay JSON.
	quoted, _ := json.Marshal(start) // Any string encodes.
	return fmt.Appendf(nil, "{\"msg\":%s}\n", quoted)
}

func (w *Writer) allows(entry []byte) bool {
	from := string(source.Find(entry))
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.paces[from] == nil {
		w.paces[from] = rate.NewLimiter(bytesPerSecond, bytesAtOnce)
	}
	return w.paces[from].AllowN(time.Now(), len(entry))
}
