package mirror

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

func TestWhichValuesArePacked(t *testing.T) {
	random := rand.NewChaCha8([32]byte{})
	noise := func(size int) []byte {
		text := make([]byte, size)
		_, _ = random.Read(text) // It never fails.
		return text
	}
	shapes := [][]byte{noise(500), noise(500), noise(2 * maxPacked)}
	for name, test := range map[string]struct {
		resource  string
		budget    int64
		valueOf   func(i int) []byte
		shrinksTo float64
	}{
		"those that are alike":         {resource: "namespaces", valueOf: func(i int) []byte { return fmt.Appendf(nil, "%s%d", shapes[0], i) }, shrinksTo: 0.05},
		"or of a few shapes":           {resource: "namespaces", valueOf: func(i int) []byte { return fmt.Appendf(nil, "%s%d", shapes[i%2], i) }, shrinksTo: 0.05},
		"not encrypted ones":           {resource: "namespaces", valueOf: func(int) []byte { return noise(500) }, shrinksTo: 1},
		"nor large ones":               {resource: "namespaces", valueOf: func(int) []byte { return shapes[2] }, shrinksTo: 1},
		"nor those that can be let go": {resource: "secrets", valueOf: func(int) []byte { return shapes[0] }, shrinksTo: 1},
		"nor while there is room":      {resource: "namespaces", budget: 1 << 30, valueOf: func(int) []byte { return shapes[0] }, shrinksTo: 1},
	} {
		t.Run(name, func(t *testing.T) {
			m := &Mirror{Options: Options{Root: keys.NewRoot("/registry"), Bytes: test.budget, MayDrop: func(at keys.Location) bool { return at.Resource != kinds.Namespaces }}}
			records, stored, taken := map[*Record][]byte{}, 0, 0
			for i := range 100 {
				key, value := fmt.Sprintf("/registry/%s/p%d/x", test.resource, i), test.valueOf(i)
				record := m.packed(m.Root.Parse(key), newRecord(&mvccpb.KeyValue{Key: []byte(key), Value: value}))
				records[record], stored, taken = value, stored+len(value), taken+len(record.value)
			}
			for record, value := range records {
				assert.Equal(t, value, record.Value())
				assert.EqualValues(t, len(value), record.Size)
			}
			assert.InDelta(t, test.shrinksTo, float64(taken)/float64(stored), 0.05)
		})
	}
}
