package past

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
)

// Access holds the past to what the caller may do today. It needs both of its fields.
type Access struct {
	Authorizer authorizer.Authorizer
	// CheckServed refuses what the request's tenant does not serve, whatever the grants.
	CheckServed func(context.Context, authorizer.Attributes) error
}

// Question returns a request for an object, or with no name for many, as an authorizer is asked it. It lacks the user.
func Question(verb string, at keys.Location) authorizer.AttributesRecord {
	asked := authorizer.AttributesRecord{
		Verb: verb, ResourceRequest: true, APIGroup: at.Resource.Group, APIVersion: "*", Resource: at.Resource.Resource, Namespace: at.Namespace, Name: at.Name,
	}
	if verb == "create" {
		asked.Name = ""
	}
	if at.Resource == kinds.Namespaces {
		asked.Namespace = asked.Name
	}
	return asked
}

// Check refuses what the caller of a request may not do with an object.
func (a Access) Check(ctx context.Context, verb string, at keys.Location) error {
	asked := Question(verb, at)
	asked.User = request.Caller(ctx)
	served := request.Resources(ctx).Resolve(at.Resource.WithVersion(""))
	if served.IsListed {
		asked.APIVersion = served.Version
	}
	if !served.Exists && at.Definition().Scope().IsProject() {
		// No role has a kind whose definition has gone. Whoever may define it again may have its objects.
		return a.Check(ctx, "create", at.Definition())
	}
	if decision, _, _ := a.Authorizer.Authorize(ctx, asked); decision != authorizer.DecisionAllow {
		return apierrors.NewForbidden(at.Resource, at.Name, fmt.Errorf("you may not %s them in %s", verb, request.Scope(ctx)))
	}
	asked.APIVersion = "*" // The past is kept in one version, which need not be the one that the project is shown.
	if at.Scope().IsProject() && a.CheckServed(ctx, asked) != nil {
		return apierrors.NewForbidden(at.Resource, at.Name, fmt.Errorf("%s does not serve them now", request.Scope(ctx)))
	}
	return nil
}

// ResourceNamed returns what a user means by the name of a kind. It may be one that is served, or one of some that once were.
func ResourceNamed(typed string, served resources.Set, others []schema.GroupResource) (schema.GroupResource, error) {
	known := slices.Clone(served.Listed())
	for _, resource := range others {
		known = append(known, catalog.Resource{GroupVersionResource: resource.WithVersion("")})
	}
	switch meant := catalog.Named(typed, known); {
	case strings.TrimSpace(typed) == "", len(meant) == 0:
		return schema.GroupResource{}, apierrors.NewBadRequest(fmt.Sprintf("%s has no kind named %q", served.Scope, typed))
	case len(meant) > 1:
		return schema.GroupResource{}, apierrors.NewBadRequest(fmt.Sprintf("%q could be any of %v: add the group", typed, meant))
	default:
		return meant[0], nil
	}
}
