package paging

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"io"
	"net/http"

	"k8s.io/klog/v2"
)

// holdBack is how much of an answer is kept until more comes. Until then, a page that fails still gets its own status.
const holdBack = 2 << 20

// send joins the pages. If one fails after the answer has begun, it breaks the connection, so that no client takes a part for the whole.
func (l *list) send(w http.ResponseWriter, first []byte) {
	sent := &counter{Writer: w}
	buffer := bufio.NewWriterSize(sent, holdBack)
	contentType := w.Header().Get("Content-Type")
	var err error
	if w.Header().Get("Content-Encoding") == "gzip" {
		err = l.joinCompressed(buffer, contentType, first)
	} else {
		err = l.join(buffer, contentType, first)
	}
	if err == nil {
		err = buffer.Flush()
	}
	switch {
	case err == nil:
	case sent.bytes == 0:
		fail(w, err)
	default:
		if ctx := l.request.Context(); ctx.Err() == nil {
			klog.FromContext(ctx).Info("A list failed after its answer had begun", "path", l.request.URL.Path, "reason", err)
		}
		panic(http.ErrAbortHandler)
	}
}

type counter struct {
	io.Writer
	bytes int
}

func (c *counter) Write(body []byte) (int, error) {
	c.bytes += len(body)
	return c.Writer.Write(body)
}

func (l *list) joinCompressed(out io.Writer, contentType string, first []byte) error {
	reader, err := gzip.NewReader(bytes.NewReader(first))
	if err != nil {
		return err
	}
	plain, err := io.ReadAll(reader)
	if err != nil {
		return err
	}
	compressed, _ := gzip.NewWriterLevel(out, gzip.BestSpeed) // The level is valid.
	if err := l.join(compressed, contentType, plain); err != nil {
		return err
	}
	return compressed.Close()
}

func (l *list) join(out io.Writer, contentType string, first []byte) error {
	f, err := formatOf(contentType)
	if err != nil {
		return err
	}
	itemsBytes := 0
	if f.needsLength {
		measured := &counter{Writer: io.Discard}
		if err := l.writeItems(measured, f, first); err != nil {
			return err
		}
		itemsBytes = measured.bytes
		l.pages.After = ""
		first, err = l.nextPage()
		if err != nil {
			return err
		}
	}
	head, tail, err := f.frame(first, itemsBytes)
	if err != nil {
		return err
	}
	if _, err := out.Write(head); err != nil {
		return err
	}
	items := &counter{Writer: out}
	if err := l.writeItems(items, f, first); err != nil {
		return err
	}
	if f.needsLength && items.bytes != itemsBytes {
		return errors.New("the list's objects were not the same when they were read again")
	}
	_, err = out.Write(tail)
	return err
}

// writeItems writes those of a page, which has some, and of every later one.
func (l *list) writeItems(out io.Writer, f format, page []byte) error {
	for separator := ""; ; separator = f.separator {
		items, err := f.items(page)
		if err == nil && len(items) > 0 {
			_, err = io.WriteString(out, separator)
		}
		if err == nil {
			_, err = out.Write(items)
		}
		if err != nil || !l.pages.HasMore {
			return err
		}
		page, err = l.nextPage()
		if err != nil {
			return err
		}
	}
}
