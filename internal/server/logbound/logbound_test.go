package logbound

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
)

func TestOneLineOfCodeCannotFillTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		w := New(&out, true)
		for range 1000 {
			_, _ = fmt.Fprintf(w, "E0101 1 requestinfo.go:260] bad url=other.go:1%s\n", strings.Repeat("x", 100_000))
		}
		assert.LessOrEqual(t, out.Len(), bytesAtOnce)
		assert.Contains(t, out.String(), "xx [cut from 100047 bytes]\n")
		_, _ = fmt.Fprintf(w, "E0101 1 other.go:1] %s what matters\n", strings.Repeat("x", 16_000))
		assert.Contains(t, out.String(), "what matters")
	})
}

func TestAShortenedEntryIsStillJSON(t *testing.T) {
	assert.True(t, json.Valid(shorten(fmt.Appendf(nil, `{"msg":%q}`, strings.Repeat("é", maxEntryBytes)))))
}
