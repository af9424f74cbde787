package embeddedetcd

import (
	"errors"
	"io"
	"maps"
	"os"
	"slices"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	etcdschema "go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"

	"github.com/tenantplane/tenantplane/internal/datadir"
)

// Each visits, in order, the latest value of each wanted key in the backup, and returns the backup's revision.
// It unpacks the database into a file in scratch that has no name, so no Secret outlasts the process.
func (a *Archive) Each(scratch string, isWanted func(key string) bool, visit func(key string, value []byte) error) (revision int64, _ error) {
	unpacked, err := a.unpackDatabase(scratch)
	if err != nil {
		return 0, err
	}
	defer unpacked.Close()
	database, err := bbolt.Open(unpacked.Name(), 0, &bbolt.Options{
		ReadOnly: true, OpenFile: func(string, int, os.FileMode) (*os.File, error) { return unpacked, nil },
	})
	if err != nil {
		return 0, err
	}
	defer database.Close()
	err = database.View(func(tx *bbolt.Tx) error {
		// etcd keeps every change under its revision, so the last one for a key decides.
		latest := map[string][]byte{}
		err := tx.Bucket(etcdschema.Key.Name()).ForEach(func(at, change []byte) error {
			var kv mvccpb.KeyValue
			if err := proto.Unmarshal(change, &kv); err != nil {
				return err
			}
			revision = mvcc.BytesToRev(at).Main
			if key := string(kv.Key); mvcc.IsTombstone(at) {
				delete(latest, key)
			} else if isWanted(key) {
				latest[key] = change
			}
			return nil
		})
		for _, key := range slices.Sorted(maps.Keys(latest)) {
			var kv mvccpb.KeyValue
			if err == nil {
				err = proto.Unmarshal(latest[key], &kv)
			}
			if err == nil {
				err = visit(key, kv.Value)
			}
		}
		return err
	})
	return revision, err
}

func (a *Archive) unpackDatabase(scratch string) (*os.File, error) {
	database, err := a.Open(snapshotEntry)
	if err != nil {
		return nil, err
	}
	defer database.Close()
	unpacked, err := os.CreateTemp(scratch, datadir.PendingPattern)
	if err != nil {
		return nil, err
	}
	removeErr := os.Remove(unpacked.Name())
	_, err = io.CopyN(unpacked, database, a.DatabaseBytes)
	if err := errors.Join(removeErr, err); err != nil {
		return nil, errors.Join(err, unpacked.Close())
	}
	return unpacked, nil
}
