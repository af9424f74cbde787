package policyfile

import (
	"slices"
	"strings"

	"github.com/tenantplane/tenantplane/pkg/scope"
)

// ParentContexts is a parsed parent-contexts annotation.
type ParentContexts struct {
	// Named are the contexts that are spelled out. Only Project among them opens a backend to tenants' grants.
	Named []scope.Type
	// Any is true if the value holds "*".
	Any bool
	// Unknown are the words that name no context.
	Unknown []string
}

// ParseParentContexts reads words separated by commas or semicolons.
func ParseParentContexts(value string) ParentContexts {
	var parsed ParentContexts
	for _, word := range strings.FieldsFunc(value, func(r rune) bool { return r == ',' || r == ';' }) {
		word = strings.TrimSpace(word)
		switch {
		case word == "":
		case word == "*":
			parsed.Any = true
		case slices.Contains(Contexts, scope.Type(word)):
			parsed.Named = append(parsed.Named, scope.Type(word))
		default:
			parsed.Unknown = append(parsed.Unknown, word)
		}
	}
	return parsed
}

// IsEmpty reports whether the annotation says nothing.
func (p ParentContexts) IsEmpty() bool { return !p.Any && len(p.Named)+len(p.Unknown) == 0 }

// Visible returns the contexts that show the annotated API.
func (p ParentContexts) Visible() []scope.Type {
	if p.Any || p.IsEmpty() {
		return Contexts
	}
	return p.Named
}
