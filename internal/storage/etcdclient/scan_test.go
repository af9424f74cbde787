package etcdclient

import (
	"context"
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apiserver/pkg/storage/etcd3/testserver"
)

type withoutStreams struct{ clientv3.KV }

func (withoutStreams) GetStream(context.Context, string, ...clientv3.OpOption) (clientv3.GetStreamChan, error) {
	return nil, status.Error(codes.Unimplemented, "unknown method RangeStream")
}

// breakingStreams lose their member after one chunk.
type breakingStreams struct{ clientv3.KV }

func (kv breakingStreams) GetStream(ctx context.Context, key string, options ...clientv3.OpOption) (clientv3.GetStreamChan, error) {
	whole, err := kv.KV.GetStream(ctx, key, options...)
	if err != nil {
		return nil, err
	}
	// Only etcd's client can make a chunk that holds an error.
	refused, err := kv.KV.GetStream(ctx, key, clientv3.WithRev(math.MaxInt64))
	if err != nil {
		return nil, err
	}
	broken := make(chan clientv3.RangeStreamResponse, 2)
	broken <- <-whole
	broken <- <-refused
	close(broken)
	return broken, nil
}

func TestAScanShowsOneRevisionWholeOrFails(t *testing.T) {
	defer func(usual int64) { minKeysPage = usual }(minKeysPage)
	minKeysPage = ValuesPage + 1
	client := testserver.RunEtcd(t, nil).Client
	for name, kv := range map[string]clientv3.KV{"streamed": client.KV, "paged": withoutStreams{KV: client.KV}, "resumed": breakingStreams{KV: client.KV}} {
		t.Run(name, func(t *testing.T) {
			prefix := "/" + name + "/"
			put := func(key, value string) int64 {
				written, err := client.Put(t.Context(), prefix+key, value)
				require.NoError(t, err)
				return written.Header.Revision
			}
			var stored, visited []string
			var last int64
			for i := range 2*ValuesPage + 3 {
				key := fmt.Sprintf("%04d", i)
				stored, last = append(stored, prefix+key+"=then"), put(key, "then")
			}

			revision, err := Scan{Prefix: prefix}.Each(t.Context(), kv, func(found *mvccpb.KeyValue) error {
				if len(visited) == 0 {
					put("0500", "later")
					put("new", "later")
				}
				visited = append(visited, fmt.Sprintf("%s=%s", found.Key, found.Value))
				return nil
			})
			require.NoError(t, err)
			assert.Equal(t, stored, visited)
			assert.Equal(t, last, revision)

			_, err = Scan{Prefix: prefix}.Each(t.Context(), kv, func(*mvccpb.KeyValue) error {
				_, err := client.Compact(t.Context(), put("new", "compacted"))
				return err
			})
			require.ErrorIs(t, err, rpctypes.ErrCompacted)
		})
	}
}
