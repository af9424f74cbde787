package etcdclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/tenantplane/tenantplane/internal/datadir"
)

// Trust is the fingerprints of the public keys that a replica accepts.
type Trust struct {
	ServiceAccountKeys []string `json:"serviceAccountKeys"`
	ClientCAs          []string `json:"clientCAs"`
	FrontProxyCAs      []string `json:"frontProxyCAs"`
}

// replicaRecord is what the last replica to start wrote about itself.
type replicaRecord struct {
	Format int   `json:"format"`
	Trust  Trust `json:"trust"`
}

// join refuses data in a newer format, and replicas that have other keys. One key in common is enough, so keys can be
// rotated by adding the new one first. A server that is alone may change all of its keys.
func (s Store) join(ctx context.Context, own Trust, isAlone bool) error {
	client, key, toShare := s.Client, s.Root+replicasKey, own
	if isAlone {
		toShare = Trust{}
	}
	encoded, err := json.Marshal(replicaRecord{Format: datadir.Format, Trust: own})
	if err != nil {
		return err
	}
	for {
		found, err := client.Get(ctx, key)
		if err != nil {
			return fmt.Errorf("cannot reach etcd at %v: %w", client.Endpoints(), err)
		}
		var revision int64
		if len(found.Kvs) > 0 {
			if string(found.Kvs[0].Value) == string(encoded) {
				return nil
			}
			if err := checkRecord(key, found.Kvs[0].Value, toShare); err != nil {
				return err
			}
			revision = found.Kvs[0].ModRevision
		}
		written, err := client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).Then(clientv3.OpPut(key, string(encoded))).Commit()
		if err != nil || written.Succeeded {
			return err
		}
	}
}

func checkRecord(key string, encoded []byte, own Trust) error {
	var recorded replicaRecord
	if err := json.Unmarshal(encoded, &recorded); err != nil {
		return fmt.Errorf("etcd key %s: %w", key, err)
	}
	if err := datadir.CheckFormat(strconv.Itoa(recorded.Format)); err != nil {
		return fmt.Errorf("the data in etcd: %w", err)
	}
	err := errors.Join(
		checkShared("service-account key", recorded.Trust.ServiceAccountKeys, own.ServiceAccountKeys),
		checkShared("client CA", recorded.Trust.ClientCAs, own.ClientCAs),
		checkShared("front-proxy CA", recorded.Trust.FrontProxyCAs, own.FrontProxyCAs))
	if err != nil {
		return fmt.Errorf("%w\ngive every replica the same --pki-dir; to replace the keys of all replicas, delete the etcd key %s", err, key)
	}
	return nil
}

func checkShared(what string, recorded, own []string) error {
	if len(recorded) == 0 || len(own) == 0 || slices.ContainsFunc(own, func(key string) bool { return slices.Contains(recorded, key) }) {
		return nil
	}
	return fmt.Errorf("this replica's %s is not that of the other replicas on this etcd", what)
}

// copyReplicaRecord comes first in a move, and has today's format. That keeps out the releases which know nothing of a move's mark.
func (s Store) copyReplicaRecord(ctx context.Context, target Store) error {
	found, err := s.Client.Get(ctx, s.Root+replicasKey)
	if err != nil {
		return err
	}
	var record replicaRecord
	if len(found.Kvs) > 0 {
		if err := json.Unmarshal(found.Kvs[0].Value, &record); err != nil {
			return fmt.Errorf("etcd key %s: %w", found.Kvs[0].Key, err)
		}
	}
	record.Format = datadir.Format
	encoded, err := json.Marshal(record)
	if err == nil {
		_, err = target.Client.Put(ctx, target.Root+replicasKey, string(encoded))
	}
	return err
}
