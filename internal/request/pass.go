package request

import (
	"context"

	"github.com/tenantplane/tenantplane/internal/tenants"
)

// Pass lets in a guest: a caller whom no binding allows, and who may have only a part of what they ask for.
type Pass interface {
	// Account pays for the request, in the tenant's place. What the request stores is still the tenant's.
	Account() *tenants.Tenant
	// WritesStatus is true if the status of the request's resource is the guest's to write.
	WritesStatus() bool
	// Filter is nil if the guest may have every object that the request names.
	Filter() Filter
}

// Filter says whether an object with some labels exists for a guest or, if it is new, whether they may create it.
type Filter func(labels map[string]string, isNew bool) bool

// PassOf returns nil unless the request is a guest's.
func PassOf(ctx context.Context) Pass {
	if state := From(ctx); state != nil {
		return state.Pass
	}
	return nil
}
