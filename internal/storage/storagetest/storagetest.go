// Package storagetest gives a unit test a real etcd, and a mirror of it.
package storagetest

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage/etcd3/testserver"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
)

// Source returns a store that holds objects, as JSON, by their keys below /registry/.
func Source(t *testing.T, stored map[string]metav1.Object) objects.Source {
	config := testserver.NewTestConfig(t)
	config.TickMs, config.ElectionMs = 10, 50 // With no peer, the election only delays the start.
	client := testserver.RunEtcd(t, config)
	for key, object := range stored {
		encoded, err := json.Marshal(object)
		require.NoError(t, err)
		_, err = client.Put(t.Context(), "/registry/"+key, string(encoded))
		require.NoError(t, err)
	}
	copied := mirror.New(client.Client, mirror.Options{Root: "/registry/", HistoryBytes: 1 << 20, Holds: func(schema.GroupResource) bool { return true }})
	go copied.Run(t.Context())
	require.NoError(t, copied.Await(t.Context(), 0))
	return objects.Source{Etcd: client, Mirror: copied, TransformerOf: func(schema.GroupResource) value.Transformer { return objects.NoEncryption }}
}

// Tenancy adds the counts of what each tenant holds.
func Tenancy(t *testing.T, stored map[string]metav1.Object, resolver *resources.Resolver) *storage.Tenancy {
	source, ledger := Source(t, stored), usage.NewLedger()
	records, _ := source.Mirror.List(mirror.Prefix("/registry/"))
	for _, record := range records {
		ledger.Record(source.Mirror.Root.Parse(record.Key), mirror.Change{New: record})
	}
	return &storage.Tenancy{Source: source, Resolver: resolver, Usage: ledger}
}
