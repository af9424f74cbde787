package scope

import (
	"errors"
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/validate/content"
)

const (
	resourceManagerGroup = "resourcemanager.miloapis.com"
	iamGroup             = "iam.miloapis.com"

	projectsPath      = "/apis/" + resourceManagerGroup + "/v1alpha1/projects/"
	shortProjectsPath = "/projects/"
	organizationsPath = "/apis/" + resourceManagerGroup + "/v1alpha1/organizations/"
	usersPath         = "/apis/" + iamGroup + "/v1alpha1/users/"
	controlPlanePath  = "/control-plane"

	maxUserNameBytes = 253
)

var collections = []struct {
	path string
	of   Type
}{
	{path: projectsPath, of: Project},
	{path: shortProjectsPath, of: Project},
	{path: organizationsPath, of: Organization},
	{path: usersPath, of: User},
}

// Prefix returns the escaped URL path under which s is served: "" for the platform.
func (s Scope) Prefix() string {
	for _, collection := range collections {
		if collection.of == s.Type {
			return collection.path + url.PathEscape(s.Name) + controlPlanePath
		}
	}
	return ""
}

// ParsePath splits an escaped URL path into its scope and the rest, which stays
// escaped. A path with no prefix is the platform's. A malformed name is an error.
func ParsePath(escapedPath string) (s Scope, rest string, err error) {
	for _, collection := range collections {
		tail, ok := strings.CutPrefix(escapedPath, collection.path)
		if !ok {
			continue
		}
		escapedName, _, _ := strings.Cut(tail, "/")
		rest, ok := strings.CutPrefix(tail[len(escapedName):], controlPlanePath)
		if !ok || rest != "" && rest[0] != '/' {
			break
		}
		name, err := url.PathUnescape(escapedName)
		if err != nil {
			return Scope{}, "", fmt.Errorf("invalid %s name: %w", collection.of, err)
		}
		s := Scope{Type: collection.of, Name: name}
		if err := s.Validate(); err != nil {
			return Scope{}, "", err
		}
		return s, rest, nil
	}
	return ForPlatform(), escapedPath, nil
}

// Validate reports whether s could exist. A valid name is safe as one segment of a
// storage key or a URL, and as a header value.
func (s Scope) Validate() error {
	var problems []string
	switch {
	case s == ForPlatform(), s.IsAllProjects():
	case s.Type == Project, s.Type == Organization:
		problems = content.IsDNS1123Label(s.Name)
	case s.Type == User:
		problems = userNameProblems(s.Name)
	default:
		return errors.New("the type must be Organization, Project or User")
	}
	if len(problems) > 0 {
		return fmt.Errorf("invalid %s name %.80q: %s", s.Type, s.Name, strings.Join(problems, "; "))
	}
	return nil
}

// A user's name comes from an identity provider, so it is more than a DNS label.
func userNameProblems(name string) []string {
	unprintable := func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }
	if name == "" || len(name) > maxUserNameBytes || !utf8.ValidString(name) || strings.ContainsFunc(name, unprintable) {
		return []string{fmt.Sprintf("must be 1 to %d bytes of printable text with no spaces", maxUserNameBytes)}
	}
	return content.IsPathSegmentName(name)
}
