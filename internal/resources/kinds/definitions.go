package kinds

import (
	"strconv"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// OwnAPIsLabel, with the value "true", lets a project write definitions.
const OwnAPIsLabel = "tenantplane.io/own-apis"

// The kinds of admission policy.
var (
	ValidatingPolicies = schema.GroupResource{Group: AdmissionGroup, Resource: "validatingadmissionpolicies"}
	ValidatingBindings = schema.GroupResource{Group: AdmissionGroup, Resource: "validatingadmissionpolicybindings"}
	MutatingPolicies   = schema.GroupResource{Group: AdmissionGroup, Resource: "mutatingadmissionpolicies"}
	MutatingBindings   = schema.GroupResource{Group: AdmissionGroup, Resource: "mutatingadmissionpolicybindings"}
)

// IsAdmissionPolicy reports whether resource is a CEL policy, or the binding of one.
func IsAdmissionPolicy(resource schema.GroupResource) bool {
	return resource == ValidatingPolicies || resource == ValidatingBindings || resource == MutatingPolicies || resource == MutatingBindings
}

// IsDefinition reports whether resource is a platform-wide kind of which a project may also have objects of its own.
func IsDefinition(resource schema.GroupResource) bool {
	return resource == CRDs || IsAdmissionPolicy(resource)
}

// Context is a scope, and whether it serves definitions.
type Context struct {
	scope.Scope
	// OwnAPIs is true for a project that has opted in or still holds definitions, and for all projects if any may.
	OwnAPIs bool
}

// ContextOf takes a project's labels.
func ContextOf(s scope.Scope, labels map[string]string) Context {
	return Context{Scope: s, OwnAPIs: s.Type == scope.Project && labels[OwnAPIsLabel] == "true"}
}

// Key tells contexts apart.
func (c Context) Key() string { return string(c.Type) + c.Name + strconv.FormatBool(c.OwnAPIs) }

// Serves is Served, with definitions.
func (c Context) Serves(resource schema.GroupResource) bool {
	return c.OwnAPIs && IsDefinition(resource) || Served(c.Scope, resource)
}

// ServesVerb reports whether the context serves verb on resource.
func (c Context) ServesVerb(resource schema.GroupResource, verb string) bool {
	switch {
	case !c.Serves(resource):
		return false
	case c.IsAllProjects():
		return verb == "list" || verb == "watch"
	case c.Type == scope.Project && resource == CRDs && !c.OwnAPIs:
		return verb == "get" || verb == "list" || verb == "watch"
	default:
		return true
	}
}

// ServesGroup reports whether the context can serve anything in group.
func (c Context) ServesGroup(group string) bool {
	if c.Type == scope.Platform || !IsBuiltInGroup(group) || c.Serves(CRDs) && group == CRDs.Group {
		return true
	}
	for resource := range classes {
		if resource.Group == group && c.Serves(resource) {
			return true
		}
	}
	return false
}

// MayEverServe reports whether a tenant serves a resource, or would with the right labels.
func MayEverServe(s scope.Scope, resource schema.GroupResource) bool {
	return Context{Scope: s, OwnAPIs: s.IsProject()}.Serves(resource)
}
