package projectapis

import (
	"bytes"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// MaxDefaulted bounds what defaults may add to one object, in bytes of JSON.
const MaxDefaulted = 16 << 20

// Defaults bound how many bytes of JSON a schema's defaults add to an object. They are added whenever it is decoded,
// and to each item of a list, so a tenant's schema can make a small object huge.
type Defaults struct {
	// Once is for the object, and PerItem for each item of its lists and maps.
	Once, PerItem int64
}

// AddedTo takes an encoded object.
func (d Defaults) AddedTo(data []byte) int64 {
	if d.PerItem == 0 {
		return d.Once
	}
	items := len(data)
	if bytes.HasPrefix(data, []byte("{")) {
		items = bytes.Count(data, []byte("{")) + bytes.Count(data, []byte("null"))
	}
	return d.Once + d.PerItem*int64(items)
}

// Check refuses an object before it is decoded.
func (d Defaults) Check(data []byte) error {
	if added := d.AddedTo(data); added > MaxDefaulted {
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf(
			"the defaults in its CRD could add %d bytes to this object, and the limit is %d: use fewer defaults in lists, or fewer items", added, MaxDefaulted))
	}
	return nil
}
