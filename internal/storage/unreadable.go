package storage

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// TreatmentOf decides what a request gets in place of an object that cannot be read. isShared is true if one set of objects serves all tenants.
func TreatmentOf(resource schema.GroupResource, isShared bool) func(ctx context.Context, many bool) objects.Treatment {
	return func(ctx context.Context, many bool) objects.Treatment {
		return treatment(ctx, resource, isShared, many)
	}
}

// treatment lets the object's own tenant hear of it. Everybody else, and every deletion, goes on.
func treatment(ctx context.Context, resource schema.GroupResource, isShared, many bool) objects.Treatment {
	s := request.Scope(ctx)
	caller := request.Caller(ctx)
	info := request.Info(ctx)
	deleting := info.Resource == resource.Resource && (info.Verb == "delete" || info.Verb == "deletecollection")
	switch {
	case isCRDCleanup(ctx):
		return objects.StandIn
	case s.IsAllProjects():
		return objects.Skip
	case many && s.Type != scope.Platform && isShared:
		return objects.Conceal
	case tenants.IsServer(caller) && s.IsProject() && (many || deleting):
		// The controllers list in one project only to delete.
		if project := request.Tenant(ctx); project != nil && project.Phase.IsDeleting() {
			return objects.BareStandIn
		}
		return objects.StandIn
	case deleting:
		return objects.StandIn
	case !many || !tenants.IsServer(caller):
		return objects.Fail
	// What is left is the server's own informers at the platform.
	case resource.Group == kinds.AdmissionGroup:
		// Leaving out a webhook or a policy would let in what it refuses.
		return objects.Fail
	case resource.Group == kinds.RBACGroup:
		return objects.Withdraw
	default:
		return objects.Skip
	}
}
