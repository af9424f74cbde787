package scope

import (
	"fmt"
	"maps"
)

const (
	extraAPIGroup = iamGroup + "/parent-api-group"
	extraType     = iamGroup + "/parent-type"
	extraName     = iamGroup + "/parent-name"
)

// OrganizationExtra names the organization, in its own context and in those of its projects. The server sets it, and Extras removes it.
// It is also the key of an annotation on the audit event.
const OrganizationExtra = "tenantplane.io/organization"

// Extras returns a copy of a user's extras that names s and no other tenant.
func (s Scope) Extras(extras map[string][]string) map[string][]string {
	if s.Type == Platform {
		out := maps.Clone(extras)
		delete(out, extraAPIGroup)
		delete(out, extraType)
		delete(out, extraName)
		delete(out, OrganizationExtra)
		return out
	}
	out := make(map[string][]string, len(extras)+4)
	maps.Copy(out, extras)
	delete(out, OrganizationExtra)
	out[extraAPIGroup] = []string{s.apiGroup()}
	out[extraType] = []string{string(s.Type)}
	out[extraName] = []string{s.Name}
	return out
}

// FromExtras returns the scope that a user's extras name. This is how a backend or
// a webhook learns who is calling. Partial or repeated extras are an error.
func FromExtras(extras map[string][]string) (Scope, error) {
	groups, types, names := extras[extraAPIGroup], extras[extraType], extras[extraName]
	if len(groups)+len(types)+len(names) == 0 {
		return ForPlatform(), nil
	}
	if len(groups) != 1 || len(types) != 1 || len(names) != 1 {
		return Scope{}, fmt.Errorf("the extras %s, %s and %s must have one value each", extraAPIGroup, extraType, extraName)
	}
	s := Scope{Type: Type(types[0]), Name: names[0]}
	if err := s.Validate(); err != nil {
		return Scope{}, err
	}
	if groups[0] != s.apiGroup() {
		return Scope{}, fmt.Errorf("%s must be %s for %s", extraAPIGroup, s.apiGroup(), s)
	}
	return s, nil
}

func (s Scope) apiGroup() string {
	if s.Type == User {
		return iamGroup
	}
	return resourceManagerGroup
}
