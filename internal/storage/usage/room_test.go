package usage

import (
	"errors"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/etcdclient"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

func TestWhoIsRefusedAsEtcdFills(t *testing.T) {
	const percent = 1 << 20
	ledger := NewLedger()
	room := NewRoom(ledger, etcdclient.Space{})
	for _, name := range []string{"hoarder", "rewriter", "quiet"} {
		ledger.SetOwner(name, name)
	}
	large := &mirror.Record{Size: 30 * percent}
	ledger.Record(keys.Location{Resource: kinds.Secrets, Segment: "hoarder"}, mirror.Change{New: large})
	room.Record(keys.Location{Resource: kinds.Projects, Name: "rewriter"}, mirror.Change{Old: large})

	create := func(organization string) Write {
		return Write{Organization: organization, Size: 100_000, Growth: Amount{Objects: 1, Bytes: 100_000}}
	}
	const wait, full = http.StatusTooManyRequests, http.StatusInsufficientStorage
	fullness := [...]int64{60, 75, 92, 96}
	for name, test := range map[string]struct {
		write Write
		want  [len(fullness)]int32
	}{
		"whoever stores most":      {write: create("hoarder"), want: [...]int32{0, full, full, full}},
		"but only for more":        {write: Write{Organization: "hoarder", Size: 100_000}, want: [...]int32{0, 0, full, full}},
		"whoever rewrites most":    {write: create("rewriter"), want: [...]int32{0, wait, full, full}},
		"but not for a Lease":      {write: Write{Organization: "rewriter", Size: 500}, want: [...]int32{0, 0, 0, full}},
		"a neighbour":              {write: create("quiet"), want: [...]int32{0, 0, full, full}},
		"an operator's bulk":       {write: Write{IsOperators: true, Size: 100_000}, want: [...]int32{0, 0, 0, full}},
		"an operator who suspends": {write: Write{IsOperators: true, Size: 1000, Growth: Amount{Objects: 1}}},
	} {
		for i, used := range fullness {
			room.space = etcdclient.Space{Quota: 100 * percent, Size: used * percent, InUse: used * percent}
			var code int32
			if refusal := (*apierrors.StatusError)(nil); errors.As(room.Check(test.write), &refusal) {
				code = refusal.ErrStatus.Code
			}
			assert.Equal(t, test.want[i], code, "%s, at %d%%", name, used)
		}
	}
}

func TestWritesSinceTheLastMeasurementCount(t *testing.T) {
	room, write := NewRoom(NewLedger(), etcdclient.Space{Quota: 2 << 30, Revision: 5}), Write{Size: 100_000}
	assert.EqualValues(t, 512<<10, room.WriteRate())
	all := &mirror.Record{Size: 2 << 30}
	room.Record(keys.Location{}, mirror.Change{Revision: 5, New: all})
	require.NoError(t, room.Check(write))
	room.Record(keys.Location{}, mirror.Change{Revision: 6, New: all})
	require.Error(t, room.Check(write))
	room.Measured(etcdclient.Space{Quota: 2 << 30, Revision: 7})
	assert.NoError(t, room.Check(write))
}
