package directory_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestLookupAsksStorageUnlessATenantIsSettled(t *testing.T) {
	web := scope.ForProject("web")
	for name, test := range map[string]struct {
		cached           tenants.Phase
		isNoted, isFound bool
	}{
		"active":       {cached: tenants.Active, isFound: true},
		"just deleted": {cached: tenants.Active, isNoted: true},
		"terminating":  {cached: tenants.Terminating},
		"new":          {cached: tenants.Initializing},
	} {
		d := tenantstest.Directory(t, tenantstest.OnlyCached(tenantstest.Project("web", "acme", test.cached)))
		if test.isNoted {
			d.NoteDeletion(web)
		}
		_, err := d.Lookup(t.Context(), web)
		assert.Equal(t, test.isFound, err == nil, name)
	}
}

func TestARequestWaitsWhileTheInformerHasAnEarlierProjectOfTheName(t *testing.T) {
	earlier, later := tenantstest.Project("web", "acme", tenants.Terminating), tenantstest.Project("web", "other", tenants.Active)
	later.UID = "later"
	d := tenantstest.Directory(t, tenantstest.OnlyCached(earlier), tenantstest.OnlyStored(later))
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	_, err := d.AwaitReady(ctx, scope.ForProject("web"))
	assert.True(t, apierrors.IsServiceUnavailable(err), err)
}

func TestCountsCatchUpWithStorage(t *testing.T) {
	d := tenantstest.Directory(t, tenantstest.Project("a", "acme", tenants.Active), tenantstest.Project("b", "other", tenants.Active),
		tenantstest.OnlyStored(tenantstest.Project("c", "acme", tenants.Initializing)))
	require.NoError(t, d.CatchUp(t.Context()))
	assert.Eventually(t, func() bool { return d.CountProjects("acme") == 2 }, time.Minute, time.Millisecond)
	assert.EqualValues(t, 1, d.CountProjects("other"))
}
