package past

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/history/database"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
)

func TestUndoingNoticesWhatIsMissing(t *testing.T) {
	const moment = 10
	put := func(revision, old int64) database.Change {
		return database.Change{Key: "k", Revision: revision, OldRevision: old, HasOldValue: true}
	}
	deletion := func(revision, old int64) database.Change {
		return database.Change{Key: "k", Revision: revision, OldRevision: old, IsDeletion: true, HasOldValue: true}
	}
	for name, test := range map[string]struct {
		changes []database.Change
		// now is the key's record, and then is the revision of its version at the moment.
		now                   *mirror.Record
		then                  int64
		isNewer, isIncomplete bool
	}{
		"unchanged":                    {now: &mirror.Record{Created: 5, Revision: 7}, then: 7},
		"changed twice":                {changes: []database.Change{put(11, 7), put(12, 11)}, now: &mirror.Record{Created: 5, Revision: 12}, then: 7},
		"deleted":                      {changes: []database.Change{deletion(11, 7)}, then: 7},
		"made again":                   {changes: []database.Change{deletion(11, 7), put(12, 0)}, now: &mirror.Record{Created: 12, Revision: 12}, then: 7},
		"newer":                        {changes: []database.Change{put(11, 0)}, now: &mirror.Record{Created: 11, Revision: 11}, isNewer: true},
		"came and went":                {changes: []database.Change{put(11, 0), deletion(12, 11)}},
		"changed while it was read":    {changes: []database.Change{put(25, 7)}, now: &mirror.Record{Created: 5, Revision: 7}, then: 7},
		"its only change is missing":   {now: &mirror.Record{Created: 5, Revision: 12}, isIncomplete: true},
		"its first change is missing":  {changes: []database.Change{put(12, 11)}, now: &mirror.Record{Created: 5, Revision: 12}, isIncomplete: true},
		"a middle change is missing":   {changes: []database.Change{put(11, 7), put(13, 12)}, now: &mirror.Record{Created: 5, Revision: 13}, isIncomplete: true},
		"its deletion is missing":      {changes: []database.Change{put(11, 7)}, isIncomplete: true},
		"etcd has lost what it did do": {changes: []database.Change{put(11, 7)}, now: &mirror.Record{Created: 5, Revision: 7}, isIncomplete: true},
	} {
		u, now := undoing{revision: moment, versions: map[string]*Version{}, latest: map[string]latest{}}, present{records: map[string]*mirror.Record{}, first: 20, last: 30}
		if test.now != nil {
			now.records["k"] = test.now
		}
		var incomplete error
		for _, change := range test.changes {
			incomplete = cmp.Or(incomplete, u.undo(change))
		}
		newer, err := u.finish(now)
		require.Equal(t, test.isIncomplete, cmp.Or(incomplete, err) != nil, name)
		if !test.isIncomplete {
			assert.Equal(t, test.then, cmp.Or(u.versions["k"], &Version{}).Revision, name)
			assert.Equal(t, test.isNewer, len(newer) == 1, name)
		}
	}
}

func TestCheckReach(t *testing.T) {
	gaps := []database.Gap{{After: database.Mark{Revision: 50}, Last: database.Mark{Revision: 60}}, {Last: database.Mark{Revision: 5}}}
	account := database.Account{Floor: database.Mark{Revision: 20}}
	for span, refusal := range map[[2]int64]string{
		{60, 100}: "", {59, 100}: "has a gap", {30, 100}: "has a gap", {30, 50}: "", {30, 51}: "has a gap", {20, 40}: "", {19, 40}: "reach back only", {4, 40}: "only since",
	} {
		err := CheckReach(account, gaps, span[0], span[1])
		if refusal == "" {
			require.NoError(t, err, span)
		} else {
			require.ErrorContains(t, err, refusal, span)
		}
	}
}
