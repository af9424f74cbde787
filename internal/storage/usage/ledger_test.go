package usage

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestEachChangeIsChargedToItsTenant(t *testing.T) {
	ledger := NewLedger()
	change := func(key string, before, after int64) {
		sized := func(size int64) *mirror.Record {
			if size == 0 {
				return nil
			}
			return &mirror.Record{Size: size}
		}
		ledger.Record(keys.Root("/").Parse(key), mirror.Change{Old: sized(before), New: sized(after)})
	}
	change("/secrets/a/default/x", 0, 10)
	change("/secrets/a/default/y", 0, 20)
	change("/secrets/a/default/y", 20, 25)
	change("/roles/a/organization-acme/x", 0, 100)
	change("/roles/_platform/organization-acme/x", 0, 1000)
	change("/resourcemanager.miloapis.com/projects/a", 0, 7)
	change("/secrets/gone/default/x", 0, 10)
	change("/secrets/gone/default/x", 10, 0)

	type amounts = map[schema.GroupResource]Amount
	assert.Equal(t, amounts{kinds.Secrets: {Objects: 2, Bytes: 35}, kinds.Roles: {Objects: 1, Bytes: 100}}, ledger.Of(scope.ForProject("a")))
	assert.Equal(t, amounts{kinds.Roles: {Objects: 1, Bytes: 1000}}, ledger.Of(scope.ForOrganization("acme")), "not for a project's namespace of that name")
	assert.Equal(t, amounts{kinds.Roles: {Objects: 1, Bytes: 1000}}, ledger.Of(scope.ForPlatform()))
	secrets, allBytes := ledger.Totals(scope.ForProject("a"), kinds.Secrets)
	assert.Equal(t, Amount{Objects: 2, Bytes: 35}, secrets)
	assert.EqualValues(t, 135, allBytes)
	assert.Len(t, ledger.accounts, 3, "an empty project has no account")

	for _, project := range []string{"a", "a", "b"} {
		ledger.SetOwner(project, "acme")
	}
	change("/secrets/b/default/x", 0, 5)
	assert.EqualValues(t, 140, ledger.BytesOfProjects("acme"))
	ledger.SetOwner("a", "")
	assert.EqualValues(t, 5, ledger.BytesOfProjects("acme"))
}
