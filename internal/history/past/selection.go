package past

import (
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/history/whose"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// Resolve returns a selection with its resource's full name. others are as for ResourceNamed.
func Resolve(s tenantplane.Selection, served resources.Set, others []schema.GroupResource) (tenantplane.Selection, error) {
	if s.Resource == "" {
		if s.Name != "" {
			return s, apierrors.NewBadRequest("a name needs a kind too")
		}
		return s, nil
	}
	resource, err := ResourceNamed(s.Resource, served, others)
	if err == nil && (whose.IsLeftOut(resource) || served.Resolve(resource.WithVersion("")).Origin == resources.Backend) {
		return s, apierrors.NewBadRequest(fmt.Sprintf("no old values of %s are kept", resource))
	}
	s.Resource = resource.String()
	return s, err
}

// Selects takes a selection that has been resolved, and an object in a project.
func Selects(s tenantplane.Selection, at keys.Location) bool {
	namespace := at.Namespace
	if at.Resource == kinds.Namespaces {
		namespace = at.Name
	}
	return (s.Namespace == "" || s.Namespace == namespace) && (s.Resource == "" || s.Resource == at.Resource.String()) && (s.Name == "" || s.Name == at.Name)
}
