package migration

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	migrationv1 "k8s.io/api/storagemigration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/storage/storagetest"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

func TestAFailureCountsUntilALaterMigrationOfItsResource(t *testing.T) {
	migration := func(resource, revision string, outcome migrationv1.MigrationConditionType) *storageMigration {
		m := &storageMigration{ObjectMeta: metav1.ObjectMeta{ResourceVersion: revision}}
		m.Spec.Resource.Resource, m.Status.Conditions = resource, []metav1.Condition{{Type: string(outcome), Status: metav1.ConditionTrue}}
		return m
	}
	failed := migration("secrets", "9", migrationv1.MigrationFailed)
	assert.Equal(t, 1, countFailed([]*storageMigration{failed, migration("secrets", "8", migrationv1.MigrationSucceeded)}))
	assert.Equal(t, 1, countFailed([]*storageMigration{failed, migration("leases", "10", migrationv1.MigrationSucceeded)}))
	assert.Zero(t, countFailed([]*storageMigration{migration("secrets", "10", migrationv1.MigrationRunning), failed}))
}

func TestWhatIsDue(t *testing.T) {
	widget := func(version string) metav1.Object {
		return &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "example.com/" + version, Kind: "Widget"}, ObjectMeta: metav1.ObjectMeta{UID: "u"}}
	}
	source := storagetest.Source(t, map[string]metav1.Object{
		"example.com/widgets/web/ns/old": widget("v1"), "example.com/widgets/shop/ns/current": widget("v2"), "example.com/gadgets/web/ns/other": widget("v1"),
	})
	for since, want := range map[int64][]string{0: {"old"}, math.MaxInt64: {"current", "old"}} {
		r := &rewrite{
			Migrator: Migrator{Source: source, Resolver: tenantstest.Resolver(t, tenantstest.CRD("Widget", "v2", "v1"))},
			resource: schema.GroupResource{Group: "example.com", Resource: "widgets"}, since: since,
		}
		due, err := r.findDue(t.Context(), nil)
		require.NoError(t, err)
		var names []string
		for _, at := range due {
			names = append(names, at.Name)
		}
		assert.Equal(t, want, names, "since %d", since)
	}
}
