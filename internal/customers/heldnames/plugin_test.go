package heldnames

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/tenantplane/tenantplane/internal/storage/storagetest"
	"github.com/tenantplane/tenantplane/internal/tenants/tenantstest"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func TestWasOwner(t *testing.T) {
	const owners = `[{"kind": "User", "name": "alice"}, {"kind": "Group", "name": "admins"}]`
	for name, test := range map[string]struct {
		caller   user.Info
		recorded string
		want     bool
	}{
		"an owner":                   {caller: tenantstest.User("alice"), recorded: owners, want: true},
		"in an owning group":         {caller: tenantstest.User("bob", "admins"), recorded: owners, want: true},
		"a user with a group's name": {caller: tenantstest.User("admins"), recorded: owners},
		"a group with a user's name": {caller: tenantstest.User("bob", "alice"), recorded: owners},
		"a project's hold":           {caller: tenantstest.User("alice")},
	} {
		hold := &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{ownersAnnotation: test.recorded}}}
		assert.Equal(t, test.want, wasOwner(test.caller, hold), name)
	}
}

func TestAHoldEnds(t *testing.T) {
	lease := func(age time.Duration) metav1.Object {
		return &coordinationv1.Lease{
			TypeMeta:   metav1.TypeMeta{APIVersion: "coordination.k8s.io/v1", Kind: "Lease"},
			ObjectMeta: metav1.ObjectMeta{UID: "u", CreationTimestamp: metav1.NewTime(time.Now().Add(-age))},
		}
	}
	const folder = "leases/_platform/kube-system/"
	holds := New(storagetest.Source(t, map[string]metav1.Object{
		folder + "held.project.recent": lease(heldFor - time.Hour), folder + "held.project.old": lease(heldFor + time.Hour),
	}), nil, nil)
	for name, isHeld := range map[scope.Scope]bool{scope.ForProject("recent"): true, scope.ForProject("old"): false, scope.ForOrganization("recent"): false} {
		hold, err := holds.current(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, isHeld, hold != nil, name)
	}
}
