package backends

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"github.com/tenantplane/tenantplane/internal/discoverypolicy/policyfile"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/apis/discovery/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Registry says which APIs a backend serves.
type Registry struct {
	*resources.Resolver
	// probeTimes maps an APIService's name to the time.Duration that its recent probes took.
	probeTimes sync.Map
}

// matching lets "" and "*" stand for every version, as they do in an access review.
func (r *Registry) matching(gv schema.GroupVersion) []*apiregistrationv1.APIService {
	if gv.Version == "" || gv.Version == "*" {
		return slices.DeleteFunc(r.APIServices.All(), func(s *apiregistrationv1.APIService) bool {
			return s.Spec.Service == nil || s.Spec.Group != gv.Group
		})
	}
	if service := r.Backend(gv); service != nil {
		return []*apiregistrationv1.APIService{service}
	}
	return nil
}

// Serves reports whether a backend serves gv.
func (r *Registry) Serves(gv schema.GroupVersion) bool { return len(r.matching(gv)) > 0 }

// KeepsProjectsApart reports whether gv's backend has declared that, by spelling out
// Project in its parent-contexts annotation. Any other may show every project the same data.
func (r *Registry) KeepsProjectsApart(gv schema.GroupVersion) bool {
	services := r.matching(gv)
	return len(services) > 0 && !slices.ContainsFunc(services, func(s *apiregistrationv1.APIService) bool {
		return !slices.Contains(policyfile.ParseParentContexts(s.Annotations[v1alpha1.ParentContextsAnnotation]).Named, scope.Project)
	})
}

// GuardsStatus reports whether gv is a backend's, and only the platform may write its objects' status.
func (r *Registry) GuardsStatus(gv schema.GroupVersion) bool {
	return slices.ContainsFunc(r.matching(gv), func(s *apiregistrationv1.APIService) bool { return kinds.GuardsStatus(s) })
}

// Any reports whether there is a backend at all.
func (r *Registry) Any() bool {
	return slices.ContainsFunc(r.APIServices.All(), func(s *apiregistrationv1.APIService) bool { return s.Spec.Service != nil })
}

// Unknown returns the versions whose backends have not said what they serve. Just after a start, the catalog does not even list them.
func (r *Registry) Unknown(served *catalog.Snapshot) []schema.GroupVersion {
	unknown := slices.Clone(served.Unknown)
	for _, service := range r.APIServices.All() {
		gv := schema.GroupVersion{Group: service.Spec.Group, Version: service.Spec.Version}
		if service.Spec.Service != nil && !served.Lists(gv) {
			unknown = append(unknown, gv)
		}
	}
	return unknown
}
