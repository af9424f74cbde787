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

// Source returns a store that holds objects, as JSON, by their keys below /registry/. Subscribers are called before the mirror runs.
func Source(t *testing.T, stored map[string]metav1.Object, subscribers ...func(objects.Source)) objects.Source {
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
	source := objects.Source{Etcd: client, Mirror: copied, TransformerOf: func(schema.GroupResource) value.Transformer { return objects.NoEncryption }}
	for _, subscribe := range subscribers {
		subscribe(source)
	}
	go copied.Run(t.Context())
	require.NoError(t, copied.Await(t.Context(), 0))
	return source
}

// Tenancy adds the counts of what each tenant holds.
func Tenancy(t *testing.T, stored map[string]metav1.Object, resolver *resources.Resolver) *storage.Tenancy {
	ledger := usage.NewLedger()
	source := Source(t, stored, func(source objects.Source) { source.Mirror.Subscribe(ledger.Record) })
	return &storage.Tenancy{Source: source, Resolver: resolver, Usage: ledger}
}
