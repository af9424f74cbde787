package etcdclient

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// These keep a transaction within etcd's default limits.
const maxBatchKeys, maxBatchBytes = 100, 1 << 20

// CheckTakesMove refuses a store that holds anything but an unfinished move. It reports whether there is one.
func (s Store) CheckTakesMove(ctx context.Context) (isMoving bool, _ error) {
	found, err := s.inspect(ctx)
	if err == nil && !found.isEmpty && !found.isMoving {
		err = fmt.Errorf("etcd at %v has keys under %s already, and a move replaces nothing", s.Client.Endpoints(), s.Root)
	}
	return found.isMoving, err
}

// Origin is what a store holds, for a move out of it.
type Origin struct {
	Installation string
	// HasMoved is true once a move has copied it, whether or not that then finished.
	HasMoved bool
}

// CheckGivesMove refuses a store that no server would start on, unless a move is the only reason.
func (s Store) CheckGivesMove(ctx context.Context, expected Expectation) (Origin, error) {
	found, err := s.inspect(ctx)
	if err != nil {
		return Origin{}, err
	}
	origin := Origin{Installation: found.installation, HasMoved: found.hasMoved}
	if found.isEmpty {
		return origin, fmt.Errorf("there is nothing under %s to move: give the server's --etcd-prefix", s.Root)
	}
	found.hasMoved = false
	if err := found.check(expected); err != nil {
		return origin, fmt.Errorf("cannot move %s from etcd at %v: %w", s.Root, s.Client.Endpoints(), err)
	}
	return origin, nil
}

// AwaitQuiet fails if anything is written to the store for a while, as it is for as long as a replica runs.
func (s Store) AwaitQuiet(ctx context.Context, quietFor time.Duration) error {
	watching, stop := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer stop()
	// Events expire with no server's help.
	writes := s.Client.Watch(watching, s.Root, clientv3.WithPrefix(), clientv3.WithFilterDelete())
	select {
	case <-time.After(quietFor):
		return nil
	case response := <-writes:
		return cmp.Or(ctx.Err(), response.Err(), fmt.Errorf("a server is still writing to etcd at %v: stop every replica first", s.Client.Endpoints()))
	}
}

// isMovesOwn is true for the keys that a move writes by itself, and does not copy.
func (s Store) isMovesOwn(kv *mvccpb.KeyValue) bool {
	key := string(kv.Key)
	return key == s.Root+movingKey || key == s.Root+movedKey || key == s.Root+replicasKey
}

// MoveTo copies every key, checks the copy, and returns how many there are. Nothing may write to s meanwhile.
// No server starts on s afterwards, or on the target until FinishMove. If it has come that far before, it copies nothing.
func (s Store) MoveTo(ctx context.Context, target Store) (keys int, _ error) {
	from, err := s.inspect(ctx)
	if err != nil {
		return 0, err
	}
	if from.hasMoved {
		// Any other target may be half of an earlier attempt, which was given up.
		if to, err := target.inspect(ctx); err != nil || !to.isMoving || to.move != from.movedBy {
			return 0, cmp.Or(err, ErrMoved)
		}
		return s.count(ctx)
	}
	// Today's format keeps out the releases that know nothing of a move's marks.
	if err := s.copyReplicaRecord(ctx, s); err != nil {
		return 0, err
	}
	before, err := s.Revision(ctx)
	if err != nil {
		return 0, err
	}
	move := string(uuid.NewUUID())
	if err := s.copyTo(ctx, target, move, before); err != nil {
		return 0, err
	}
	isUnchanged := clientv3.Compare(clientv3.ModRevision(s.Root), "<", before+1).WithPrefix()
	marked, err := s.Client.Txn(ctx).If(isUnchanged).Then(clientv3.OpPut(s.MovedKey(), move)).Commit()
	if err != nil || !marked.Succeeded {
		return 0, cmp.Or(err, errWritten)
	}
	return s.count(ctx)
}

var errWritten = errors.New("the copy differs from the original: something else is writing to one of them")

// count leaves out the mark of a move.
func (s Store) count(ctx context.Context) (int, error) {
	all, err := s.Client.Get(ctx, s.Root, clientv3.WithPrefix(), clientv3.WithCountOnly())
	if err != nil {
		return 0, err
	}
	return int(all.Count) - 1, nil
}

func (s Store) copyTo(ctx context.Context, target Store, move string, revision int64) error {
	behind, err := target.revisionsBehind(ctx, revision)
	if err != nil {
		return err
	}
	if err := target.beginMove(ctx, move); err != nil {
		return err
	}
	if err := s.copyReplicaRecord(ctx, target); err != nil {
		return err
	}
	if err := target.UseUpRevisions(ctx, behind, movingKey, move); err != nil {
		return err
	}
	c := copier{from: s.Client, to: target.Client, leases: map[clientv3.LeaseID]clientv3.LeaseID{}}
	_, err = Scan{Prefix: s.Root}.Each(ctx, s.Client, func(kv *mvccpb.KeyValue) error {
		if s.isMovesOwn(kv) {
			return nil
		}
		return c.add(ctx, kv)
	})
	if err == nil {
		err = c.flush(ctx)
	}
	if err != nil {
		return err
	}
	original, err := s.digest(ctx)
	if err != nil {
		return err
	}
	if copied, err := target.digest(ctx); err != nil || copied != original {
		return cmp.Or(err, errWritten)
	}
	// History must not take the copy's writes for tenants' changes.
	return target.compact(ctx)
}

// beginMove also clears what an earlier attempt has left.
func (s Store) beginMove(ctx context.Context, move string) error {
	if _, err := s.CheckTakesMove(ctx); err != nil {
		return err
	}
	mark := s.Root + movingKey
	_, err := s.Client.Txn(ctx).Then(
		clientv3.OpDelete(s.Root, clientv3.WithRange(mark)),
		clientv3.OpDelete(mark+"\x00", clientv3.WithRange(clientv3.GetPrefixRangeEnd(s.Root))),
		clientv3.OpPut(mark, move),
	).Commit()
	return err
}

// FinishMove lets servers start on the store.
func (s Store) FinishMove(ctx context.Context) error {
	_, err := s.Client.Delete(ctx, s.Root+movingKey)
	return err
}

// digest leaves out the keys that expire, as Events do.
func (s Store) digest(ctx context.Context) (string, error) {
	hash := sha256.New()
	_, err := Scan{Prefix: s.Root}.Each(ctx, s.Client, func(kv *mvccpb.KeyValue) (err error) {
		if kv.Lease == 0 && !s.isMovesOwn(kv) {
			_, err = fmt.Fprintf(hash, "%q %x\n", kv.Key, sha256.Sum256(kv.Value))
		}
		return err
	})
	return string(hash.Sum(nil)), err
}

type copier struct {
	from, to *clientv3.Client
	leases   map[clientv3.LeaseID]clientv3.LeaseID
	batch    []clientv3.Op
	bytes    int
}

func (c *copier) add(ctx context.Context, kv *mvccpb.KeyValue) error {
	if len(c.batch) == maxBatchKeys || c.bytes+len(kv.Key)+len(kv.Value) > maxBatchBytes {
		if err := c.flush(ctx); err != nil {
			return err
		}
	}
	lease, err := c.leaseLike(ctx, clientv3.LeaseID(kv.Lease))
	c.batch = append(c.batch, clientv3.OpPut(string(kv.Key), string(kv.Value), clientv3.WithLease(lease)))
	c.bytes += len(kv.Key) + len(kv.Value)
	return err
}

func (c *copier) flush(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, PageTimeout)
	defer cancel()
	_, err := c.to.Txn(ctx).Then(c.batch...).Commit()
	c.batch, c.bytes = nil, 0
	return err
}

// leaseLike returns a lease in the target that ends no sooner than the original, and lasts through the move.
func (c *copier) leaseLike(ctx context.Context, original clientv3.LeaseID) (clientv3.LeaseID, error) {
	if lease, known := c.leases[original]; known || original == clientv3.NoLease {
		return lease, nil
	}
	left, err := c.from.TimeToLive(ctx, original)
	if err != nil {
		return 0, err
	}
	granted, err := c.to.Grant(ctx, max(left.TTL, int64(time.Hour.Seconds())))
	if err != nil {
		return 0, err
	}
	c.leases[original] = granted.ID
	return granted.ID, nil
}
