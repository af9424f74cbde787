package activity

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/history/database"
)

var web = database.Tenant{UID: "web", Name: "web", Organization: "acme"}

func changeBy(actor, verb, name string) database.Entry {
	return database.Entry{Tenant: web, Actor: actor, Verb: verb, Resource: "configmaps", Name: name, Revision: 1, LastRevision: 1}
}

func drain(t *testing.T, b *Book) (entries []*database.Entry) {
	require.NoError(t, b.Store(maxWaiting, func(page Page) error {
		entries = page.Entries
		return nil
	}))
	return entries
}

func countsOf(entries []*database.Entry) (counts []int64) {
	for _, e := range entries {
		counts = append(counts, e.Count)
	}
	return counts
}

func TestWhatCountsAsARepeat(t *testing.T) {
	update := changeBy("alice", Update, "a")
	for name, test := range map[string]struct {
		entries []database.Entry
		every   time.Duration
		want    []int64
	}{
		"the same":                  {entries: slices.Repeat([]database.Entry{update}, 5), every: time.Minute, want: []int64{5}},
		"too far apart":             {entries: []database.Entry{update, update}, every: 11 * time.Minute, want: []int64{1, 1}},
		"for more than an hour":     {entries: slices.Repeat([]database.Entry{update}, 9), every: 9 * time.Minute, want: []int64{7, 2}},
		"somebody else in between":  {entries: []database.Entry{update, changeBy("bob", Update, "a"), update}, want: []int64{2, 1}},
		"another object":            {entries: []database.Entry{update, changeBy("alice", Update, "b")}, want: []int64{1, 1}},
		"made again, and then more": {entries: slices.Repeat([]database.Entry{changeBy("alice", Create, "a")}, 6), want: []int64{1, 1, 4}},
	} {
		var b Book
		for i, e := range test.entries {
			b.add(e, 100, time.Now().Add(time.Duration(i)*test.every))
		}
		assert.Equal(t, test.want, countsOf(drain(t, &b)), name)
	}
}

func TestNoChoiceOfNamesGetsATenantEntriesWithoutEnd(t *testing.T) {
	const flood, perDay = 30_000, 100
	now := time.Now()
	for name, entryOf := range map[string]func(i int) database.Entry{
		"objects": func(i int) database.Entry { return changeBy("alice", Create, fmt.Sprint(i)) },
		"accounts": func(i int) database.Entry {
			return changeBy(fmt.Sprint("system:serviceaccount:web/default:", i), Create, "a")
		},
		"kinds": func(i int) database.Entry {
			e := changeBy("alice", Create, "a")
			e.Resource = fmt.Sprint(i)
			return e
		},
		"clients": func(i int) database.Entry {
			e := changeBy("alice", Update, "a")
			e.Details.Client = fmt.Sprint(i)
			return e
		},
	} {
		var b Book
		for i := range flood {
			b.add(entryOf(i), perDay, now)
		}
		b.add(changeBy("bob", Delete, "precious"), perDay, now)
		entries, counted := drain(t, &b), int64(0)
		for _, e := range entries {
			counted += e.Count
		}
		assert.EqualValues(t, flood+1, counted, name)
		assert.LessOrEqual(t, len(entries), perDay+2*perActor+2, name)
		assert.Equal(t, "precious", entries[len(entries)-1].Name, name)
	}
}

func TestEntriesWaitUntilTheyAreStored(t *testing.T) {
	var b Book
	update := changeBy("alice", Update, "a")
	b.add(update, 100, time.Now())
	require.Error(t, b.Store(10, func(page Page) error {
		page.Entries[0].ID = 7
		return errors.New("it may have committed")
	}))
	require.NoError(t, b.Store(10, func(page Page) error {
		assert.EqualValues(t, 7, page.Entries[0].ID)
		assert.Equal(t, []int64{1}, page.Claims)
		update.LastRevision = 2
		b.add(update, 100, time.Now())
		return nil
	}))
	require.NoError(t, b.Store(10, func(page Page) error {
		assert.Equal(t, []int64{2}, countsOf(page.Entries), "a repeat that came meanwhile")
		assert.Equal(t, []int64{2}, page.Claims)
		return nil
	}))
	assert.Empty(t, drain(t, &b))
}

func TestALargeEntryCountsForSeveral(t *testing.T) {
	var b Book
	for i := range 2000 {
		e := changeBy("alice", Update, fmt.Sprint(i))
		e.Details.Paths = []string{strings.Repeat("x", 2*bytesPerEntry)}
		b.add(e, 100, time.Now())
	}
	assert.InDelta(t, (100+perActor)/3, len(drain(t, &b)), 3)
}
