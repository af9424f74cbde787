package render

import (
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"fmt"
	"net/http"
	"strconv"
	"strings"
)

// minGzipBytes is where compression starts to save more than its header costs.
const minGzipBytes = 1024

// document is a filtered body, ready to send. It never changes.
type document struct {
	inputs         inputs
	etag           string
	plain, gzipped []byte
}

func newDocument(in inputs, body []byte) *document {
	sum := sha256.Sum256(body)
	d := &document{inputs: in, etag: fmt.Sprintf(`"%X"`, sum[:16]), plain: body}
	if len(body) >= minGzipBytes {
		var compressed bytes.Buffer
		writer := gzip.NewWriter(&compressed)
		// Writes to a buffer cannot fail.
		_, _ = writer.Write(body)
		_ = writer.Close()
		d.gzipped = compressed.Bytes()
	}
	return d
}

func (d *document) size() int { return cap(d.plain) + cap(d.gzipped) }

func (d *document) serve(w http.ResponseWriter, req *http.Request) {
	header := w.Header()
	header.Set("Etag", d.etag)
	header.Add("Vary", "Accept, Accept-Encoding")
	if strings.Contains(req.Header.Get("If-None-Match"), d.etag) {
		w.WriteHeader(http.StatusNotModified)
		return
	}
	body := d.plain
	if d.gzipped != nil && acceptsGzip(req.Header.Get("Accept-Encoding")) {
		body = d.gzipped
		header.Set("Content-Encoding", "gzip")
	}
	header.Set("Content-Type", d.inputs.source.contentType)
	header.Set("Content-Length", strconv.Itoa(len(body)))
	_, _ = w.Write(body) // The client has gone; there is nobody to tell.
}

// acceptsGzip takes only a plain "gzip", as upstream does. A weighted one gets the identity encoding.
func acceptsGzip(acceptEncoding string) bool {
	for coding := range strings.SplitSeq(acceptEncoding, ",") {
		if strings.TrimSpace(coding) == "gzip" {
			return true
		}
	}
	return false
}
