package storage

import (
	"cmp"
	"context"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	// A project's Events may take a quarter as much again as its other objects, within these bounds.
	minEventBytes, maxEventBytes = 256 << 10, 16 << 20
	// deletionsPerTxn is within what etcd allows by default.
	deletionsPerTxn = 100
)

// ofEvents is the room that Events have to themselves. Otherwise a controller that reports a fault could leave none for the fix.
func (t *Tenancy) ofEvents(project scope.Scope) usage.Allowance {
	room := t.ofTenant(project, kinds.Events)
	room.Bytes.Value = min(max(room.Bytes.Value/4, minEventBytes), maxEventBytes)
	room.Used = func() usage.Amount {
		events, _ := t.Usage.Totals(project, kinds.Events)
		return events
	}
	limit := usage.Amount{Objects: room.Objects.Value, Bytes: room.Bytes.Value}
	room.MakeRoom = func(ctx context.Context, more usage.Amount) error {
		// A tenth more than is needed goes, so that the next writes need not sort them again.
		return t.deleteOldestEvents(ctx, project, usage.Amount{
			Objects: limit.Objects - limit.Objects/10 - more.Objects, Bytes: limit.Bytes - limit.Bytes/10 - more.Bytes,
		})
	}
	return room
}

func (t *Tenancy) deleteOldestEvents(ctx context.Context, project scope.Scope, keep usage.Amount) error {
	records, _ := t.Source.Mirror.List(mirror.Prefix(t.Source.Mirror.Root.Prefix(kinds.Events, project, "")))
	newestFirst := slices.SortedFunc(slices.Values(records), func(a, b *mirror.Record) int { return cmp.Compare(b.Revision, a.Revision) })
	var deletions []clientv3.Op
	for _, record := range newestFirst {
		keep.Objects, keep.Bytes = keep.Objects-1, keep.Bytes-record.Size
		if keep.Objects < 0 || keep.Bytes < 0 {
			deletions = append(deletions, clientv3.OpDelete(record.Key))
		}
	}
	for some := range slices.Chunk(deletions, deletionsPerTxn) {
		if _, err := t.Source.Etcd.KV.Txn(ctx).Then(some...).Commit(); err != nil {
			return err
		}
	}
	return t.catchUp(ctx)
}
