package transfer

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/tenantplane/tenantplane/internal/kube/printable"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Selection says which kinds an export leaves out.
type Selection struct {
	// Exclude has names as the user typed them.
	Exclude    []string
	WithEvents bool
	// resolved, if set, takes the place of Exclude.
	resolved []string
}

// Excluded returns the resources that Exclude means, among those that the source has.
func (s Selection) Excluded(known []catalog.Resource) ([]string, error) {
	resources, err := resolve(s.Exclude, known)
	if err != nil {
		return nil, fmt.Errorf("--exclude: %w", err)
	}
	return sets.List(resources), nil
}

// SelectionForAll resolves the names once for all of an organization's projects, of which only some may have a kind.
func SelectionForAll(ctx context.Context, organization Client, projects []resourcemanager.Project, s Selection) (_ Selection, err error) {
	if len(s.Exclude) == 0 {
		return s, nil
	}
	known := catalog.BuiltIn()
	for _, project := range projects {
		in := organization.In(scope.ForProject(project.Name))
		held, err := in.inventory(ctx)
		if err != nil {
			return s, err
		}
		known = append(known, in.knownAmong(held.Kinds)...)
	}
	s.resolved, err = s.Excluded(known)
	s.Exclude = nil
	return s, err
}

// LeavesOut takes what Excluded has returned.
func (s Selection) LeavesOut(resource string, excluded []string) bool {
	return slices.Contains(excluded, resource) || resource == kinds.Events.String() && !s.WithEvents
}

// resolve refuses a name that means nothing, or more than one thing. A slip in `--exclude secrets` must not copy the Secrets.
func resolve(names []string, known []catalog.Resource) (resources sets.Set[string], err error) {
	resources = sets.New[string]()
	for _, name := range names {
		switch meant := catalog.Named(name, known); {
		case strings.TrimSpace(name) == "":
		case len(meant) == 0:
			err = errors.Join(err, fmt.Errorf("the source does not have the kind %s", printable.Line(name)))
		case len(meant) > 1:
			err = errors.Join(err, fmt.Errorf("%s could be any of %v: add the group", printable.Line(name), meant))
		case meant[0] == kinds.EventsV1:
			resources.Insert(kinds.Events.String())
		default:
			resources.Insert(meant[0].String())
		}
	}
	return resources, err
}

// knownAmong returns what names can mean: some kinds, and those that a server's discovery shows, with their short names.
func (c Client) knownAmong(some []Kind) (known []catalog.Resource) {
	for _, kind := range some {
		known = append(known, kind.asResource())
	}
	_, lists, _ := c.Kube.Discovery().ServerGroupsAndResources() // What is missing is then refused by name.
	for _, list := range lists {
		gv := schema.FromAPIVersionAndKind(list.GroupVersion, "").GroupVersion()
		for _, r := range list.APIResources {
			if !strings.Contains(r.Name, "/") {
				known = append(known, catalog.Resource{GroupVersionResource: gv.WithResource(r.Name), Kind: r.Kind, Singular: r.SingularName, ShortNames: r.ShortNames})
			}
		}
	}
	return append(known, catalog.BuiltIn()...)
}
