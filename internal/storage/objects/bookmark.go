package objects

import (
	"io"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/tenantplane/tenantplane/internal/kube/stack"
)

func (w *stream) bookmark(revision int64) watch.Event {
	empty := w.newObject().(apiObject)
	setRevision(empty, revision)
	if w.private {
		return watch.Event{Type: watch.Bookmark, Object: empty}
	}
	return watch.Event{Type: watch.Bookmark, Object: bookmarkObject{apiObject: empty}}
}

type apiObject interface {
	runtime.Object
	metav1.Object
}

// bookmarkObject caches nothing. It encodes on another stack, since encoding would double that of the goroutine which serves the watch.
type bookmarkObject struct{ apiObject }

var _ runtime.CacheableObject = bookmarkObject{}

func (b bookmarkObject) GetObject() runtime.Object { return b.DeepCopyObject() }

func (b bookmarkObject) CacheEncode(_ runtime.Identifier, encode func(runtime.Object, io.Writer) error, out io.Writer) error {
	return stack.Aside(func() error { return encode(b.apiObject, out) })
}
