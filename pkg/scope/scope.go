// Package scope names the tenant that a request is for. It converts between the
// three forms that the name takes: a URL prefix, a context value and user extras.
package scope

import "context"

// Type is the kind of context that a request is made in.
type Type string

// The contexts, spelled as policies and user extras spell them.
const (
	Platform     Type = "Platform"
	Organization Type = "Organization"
	Project      Type = "Project"
	User         Type = "User"
)

// ProjectAnnotation names the project that holds an object. The server sets it, whatever the client sent: across projects, on a project's
// own CRDs, and for webhooks and admission policies, to which it is empty for the platform's own objects.
const ProjectAnnotation = "tenantplane.io/project"

const allProjectsName = "-"

// Scope is one tenant, or the platform. The zero value is neither.
type Scope struct {
	Type Type
	// Name is empty for the platform.
	Name string
}

// ForPlatform returns the scope of a URL with no prefix.
func ForPlatform() Scope { return Scope{Type: Platform} }

// ForOrganization returns an organization's scope.
func ForOrganization(name string) Scope { return Scope{Type: Organization, Name: name} }

// ForProject returns a project's scope.
func ForProject(name string) Scope { return Scope{Type: Project, Name: name} }

// ForAllProjects returns the scope that lists and watches every project at once.
func ForAllProjects() Scope { return ForProject(allProjectsName) }

// ForUser returns a user's scope.
func ForUser(name string) Scope { return Scope{Type: User, Name: name} }

// IsAllProjects reports whether s spans every project.
func (s Scope) IsAllProjects() bool { return s == ForAllProjects() }

// IsProject reports whether s is exactly one project.
func (s Scope) IsProject() bool { return s.Type == Project && !s.IsAllProjects() }

// String describes s for a message.
func (s Scope) String() string {
	switch {
	case s.Type == Platform:
		return "the platform"
	case s.IsAllProjects():
		return "all projects"
	default:
		return string(s.Type) + " " + s.Name
	}
}

type contextKey struct{}

// WithScope returns a copy of ctx that carries s.
func WithScope(ctx context.Context, s Scope) context.Context {
	return context.WithValue(ctx, contextKey{}, s)
}

// From returns the scope that ctx carries.
func From(ctx context.Context) (Scope, bool) {
	s, ok := ctx.Value(contextKey{}).(Scope)
	return s, ok
}
