package whose

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestHolderOf(t *testing.T) {
	web, acme, nobody := scope.ForProject("web"), scope.ForOrganization("acme"), scope.Scope{}
	for key, want := range map[string]scope.Scope{
		"secrets/web/default/s":                             web,
		"_own/web/tenant.example/gizmos/default/g":          web,
		"resourcemanager.miloapis.com/projects/web":         web,
		"rolebindings/web/organization-acme/b":              web,
		"resourcemanager.miloapis.com/organizations/acme":   acme,
		"rolebindings/_platform/organization-acme/b":        acme,
		"namespaces/_platform/organization-acme":            acme,
		"secrets/_platform/organization-acme/the-platforms": nobody,
		"rolebindings/_platform/kube-system/b":              nobody,
		"leases/web/default/l":                              nobody,
		"events/web/default/e":                              nobody,
		"tenantplane/installation":                          nobody,
	} {
		holder, hasHistory := HolderOf(keys.NewRoot("registry").Parse("/registry/" + key))
		require.Equal(t, want != nobody, hasHistory, key)
		if hasHistory {
			assert.Equal(t, want, holder, key)
		}
	}
}
