// Package resources says what a resource's name means in a scope: who defines it, who serves it, and where it is stored.
package resources

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Origin is what defines a resource.
type Origin int

const (
	// Unknown is for a name that nothing defines.
	Unknown Origin = iota
	// BuiltIn is served by the binary itself.
	BuiltIn
	// CRD is one of the platform's.
	CRD
	// Backend is an aggregated API, which keeps its own objects.
	Backend
	// Project has defined the group for itself, and is not served the platform's of that name.
	Project
)

// Listing is what discovery says of a resource.
type Listing = catalog.Resource

// Resource is a name, resolved. Its kind, its verbs and so on are empty if they are not known.
type Resource struct {
	Listing
	Origin Origin
	// IsListed is true if discovery has it in this version, and Exists if it is defined in any.
	IsListed, Exists bool
	// StorageVersion is set for a custom resource.
	StorageVersion string
	// IsShared is true for a backend that may show every project the same data.
	IsShared bool
	// GuardsStatus is true if only a platform grant may write the status.
	GuardsStatus bool
	// CRD is set for the Origin of that name. It must not be changed.
	CRD *apiextensionsv1.CustomResourceDefinition
}

// IsPrivate is true for what only its tenant's members may know of. Policy has no say over it.
func (r Resource) IsPrivate() bool { return r.Origin == Project }

// Resolver knows every definition. Its fields must be set before the server runs.
type Resolver struct {
	Catalog *catalog.Catalog
	// CRDs and APIServices are the informers of upstream's own handlers, so the resolver is never behind them.
	CRDs        clients.CRDInformer
	APIServices clients.APIServiceInformer
	// Projects may be nil.
	Projects Definitions
}

// Definitions knows what projects have defined for themselves.
type Definitions interface {
	DefinedIn(context.Context, scope.Scope) Defined
	// ServesDefinitions reports whether a scope may hold CRDs and admission policies.
	ServesDefinitions(scope.Scope) bool
}

// Defined is what one project has defined, at one moment.
type Defined interface {
	Owns(group string) bool
	// Resources has each version of each kind, the stored one first. A kind that is not established has one, with no version.
	Resources() []Resource
	// Extend adds the kinds to one of the platform's roles, if it is a role that gets them.
	Extend(*rbacv1.ClusterRole) *rbacv1.ClusterRole
}

// In returns the resources of a scope. What its project has defined stays as it is now.
func (r *Resolver) In(ctx context.Context, s scope.Scope) Set {
	set := r.Bare(s)
	if r.Projects != nil {
		set.Defined = r.Projects.DefinedIn(ctx, s)
	}
	return set
}

// Bare is In, as if the project had defined nothing and could not.
func (r *Resolver) Bare(s scope.Scope) Set { return Set{resolver: r, Scope: s} }

// AtPlatform resolves a name in the platform's own scope.
func (r *Resolver) AtPlatform(asked schema.GroupVersionResource) Resource {
	return r.Bare(scope.ForPlatform()).Resolve(asked)
}

// Backend returns the APIService of a backend, or nil if the server itself would answer.
func (r *Resolver) Backend(gv schema.GroupVersion) *apiregistrationv1.APIService {
	if service, found := r.APIServices.Find(gv.Version + "." + gv.Group); found && service.Spec.Service != nil {
		return service
	}
	return nil
}

// Backends returns the APIServices of all of them, in no order.
func (r *Resolver) Backends() []*apiregistrationv1.APIService {
	return slices.DeleteFunc(r.APIServices.All(), func(service *apiregistrationv1.APIService) bool { return service.Spec.Service == nil })
}
