package etcdclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/uuid"
)

// Store is the keys under one prefix of an etcd.
type Store struct {
	Client *clientv3.Client
	// Root is --etcd-prefix, with a slash at each end.
	Root string
}

// The server's own keys, below the root.
const (
	// installationKey holds a random name that goes wherever the data goes.
	installationKey = "tenantplane/installation"
	replicasKey     = "tenantplane/replicas"
	// movingKey is there until a move has finished. It holds a random name for that move, as movedKey does.
	movingKey = "tenantplane/moving"
	// movedKey is left behind by a move, so that the old copy is never served.
	movedKey = "tenantplane/moved"
)

// contents are what a store's keys say about whose they are.
type contents struct {
	installation, move, movedBy  string
	isEmpty, isMoving, hasMoved  bool
	isTenantplanes, isKubernetes bool
}

func (s Store) inspect(ctx context.Context) (contents, error) {
	first := []clientv3.OpOption{clientv3.WithPrefix(), clientv3.WithKeysOnly(), clientv3.WithLimit(1)}
	response, err := s.Client.Txn(ctx).Then(
		clientv3.OpGet(s.Root+installationKey),
		clientv3.OpGet(s.Root, first...),
		clientv3.OpGet(s.Root+movingKey),
		clientv3.OpGet(s.Root+"tenantplane/", first...),
		// Every release has put a tenant before the name in this key, and Kubernetes never has.
		clientv3.OpGet(s.Root+"namespaces/_platform/", first...),
		clientv3.OpGet(s.Root+"namespaces/kube-system", clientv3.WithKeysOnly()),
		clientv3.OpGet(s.Root+movedKey),
	).Commit()
	if err != nil {
		return contents{}, fmt.Errorf("cannot read etcd at %v: %w", s.Client.Endpoints(), err)
	}
	has := func(read int) bool { return len(response.Responses[read].GetResponseRange().Kvs) > 0 }
	found := contents{isEmpty: !has(1), isMoving: has(2), isTenantplanes: has(3) || has(4), isKubernetes: has(5), hasMoved: has(6)}
	for read, into := range map[int]*string{0: &found.installation, 2: &found.move, 6: &found.movedBy} {
		if has(read) {
			*into = string(response.Responses[read].GetResponseRange().Kvs[0].Value)
		}
	}
	return found, nil
}

// Expectation is what a server knows of the data that it is about to open.
type Expectation struct {
	// Installation is the one that its data directory was last used with, if any.
	Installation string
	// IsEmbedded means that the keys can be nobody else's.
	IsEmbedded bool
}

// ErrUnexpected means that a store does not hold the data that a data directory was used with.
var ErrUnexpected = errors.New("this data directory was used with other data")

// ErrMoved means that a move has left a store behind.
var ErrMoved = errors.New("its data has been moved, so this copy is out of date: if that move did not finish, run it again")

// MovedKey is the key that a move leaves behind.
func (s Store) MovedKey() string { return s.Root + movedKey }

// check refuses data that the server would damage, or would serve in place of the data that it should.
func (c contents) check(expected Expectation) error {
	switch {
	case c.isMoving:
		return errors.New("it holds part of a move that did not finish: run `apiserver storage move` again")
	case c.hasMoved:
		return ErrMoved
	case c.isKubernetes:
		return errors.New("it holds a Kubernetes cluster's data: give this server another etcd, or an --etcd-prefix of its own")
	case !c.isEmpty && !c.isTenantplanes && !expected.IsEmbedded:
		return errors.New("it holds keys that are not tenantplane's: give this server another etcd, or an --etcd-prefix of its own")
	case c.isEmpty && expected.Installation != "":
		return fmt.Errorf("it is empty, and %w", ErrUnexpected)
	case c.installation != "" && expected.Installation != "" && c.installation != expected.Installation:
		return fmt.Errorf("it holds another installation, and %w", ErrUnexpected)
	default:
		return nil
	}
}

func (s Store) checked(ctx context.Context, expected Expectation) (contents, error) {
	found, err := s.inspect(ctx)
	if err != nil {
		return found, err
	}
	if err := found.check(expected); err != nil {
		return found, fmt.Errorf("cannot use %s in etcd at %v: %w", s.Root, s.Client.Endpoints(), err)
	}
	return found, nil
}

// Installation is the data that a server has opened.
type Installation struct {
	// ID is empty only while the database has no room to record one.
	ID    string
	IsNew bool
}

// Open comes before any other write. It checks whose the data is, and then records its format and this replica's keys.
func (s Store) Open(ctx context.Context, expected Expectation, own Trust) (Installation, error) {
	found, err := s.checked(ctx, expected)
	if err != nil {
		return Installation{}, err
	}
	// A full database must open, so that an operator can delete things. The next start records the rest.
	if err := s.join(ctx, own, expected.IsEmbedded); err != nil && !IsOutOfSpace(err) {
		return Installation{}, err
	}
	opened := Installation{ID: found.installation, IsNew: found.isEmpty}
	if opened.ID == "" {
		opened.ID, err = s.name(ctx, cmp.Or(expected.Installation, string(uuid.NewUUID())))
	}
	if IsOutOfSpace(err) {
		return Installation{ID: expected.Installation}, nil
	}
	return opened, err
}

// name returns another replica's choice, if that came first.
func (s Store) name(ctx context.Context, id string) (string, error) {
	key := s.Root + installationKey
	response, err := s.Client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", 0)).Then(clientv3.OpPut(key, id)).Else(clientv3.OpGet(key)).Commit()
	if err != nil || response.Succeeded {
		return id, err
	}
	return string(response.Responses[0].GetResponseRange().Kvs[0].Value), nil
}

// CheckAgain is for a running server whose etcd may have been replaced. It takes a restore of the data that it has opened, and nothing else.
func (s Store) CheckAgain(ctx context.Context, opened Installation, own Trust) error {
	found, err := s.inspect(ctx)
	if err == nil && found.isEmpty {
		return fmt.Errorf("etcd at %v has lost everything under %s: restore it", s.Client.Endpoints(), s.Root)
	}
	if err == nil {
		_, err = s.Open(ctx, Expectation{Installation: opened.ID}, own)
	}
	return err
}
