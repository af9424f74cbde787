package embeddedetcd_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/datadir"
	"github.com/tenantplane/tenantplane/internal/datadir/embeddedetcd"
)

func TestOpeningAnOldCopyDoesNotMakeItTheDirectorysDataAgain(t *testing.T) {
	dir := datadir.Dir(t.TempDir())
	stateAfterOpening := func() datadir.State {
		require.NoError(t, dir.SetState(datadir.OutsideEtcd))
		embedded, err := embeddedetcd.Start(t.Context(), dir, quota)
		require.NoError(t, err)
		require.NoError(t, embedded.Close())
		state, err := dir.State()
		require.NoError(t, err)
		return state
	}
	assert.Equal(t, datadir.HasEtcd, stateAfterOpening(), "a move into embedded etcd makes a new one")
	assert.Equal(t, datadir.OutsideEtcd, stateAfterOpening())
}
