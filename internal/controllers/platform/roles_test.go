package platform

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
)

func TestWhichKindsTheShippedRolesGain(t *testing.T) {
	roles := Roles{Resolver: tenantstest.Resolver(t, tenantstest.CRD("Widget", "v1"), tenantstest.Backend("apart.io", "Project"), tenantstest.Backend("mixed.io", ""))}
	for name, isGained := range map[string]bool{
		"widgets.example.com": true, "things.apart.io": true,
		"things.mixed.io": false, "secrets": false, kinds.Suspensions.String(): false, kinds.Projects.String(): false, kinds.Plans.String(): false,
	} {
		assert.Equal(t, isGained, roles.isTenantExtension(schema.ParseGroupResource(name).WithVersion("v1")), name)
	}
}
