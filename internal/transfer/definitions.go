package transfer

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// What a project's own CRDs and admission policies need, beyond what any object does.

const (
	establishPoll    = 50 * time.Millisecond
	establishTimeout = time.Minute
)

var crdKind = Kind{Resource: kinds.CRDs.String(), Version: "v1", Kind: "CustomResourceDefinition"}

func definitionKinds() []Kind {
	return []Kind{
		crdKind,
		{Resource: kinds.ValidatingPolicies.String(), Version: "v1", Kind: "ValidatingAdmissionPolicy"},
		{Resource: kinds.ValidatingBindings.String(), Version: "v1", Kind: "ValidatingAdmissionPolicyBinding"},
		{Resource: kinds.MutatingPolicies.String(), Version: "v1", Kind: "MutatingAdmissionPolicy"},
		{Resource: kinds.MutatingBindings.String(), Version: "v1", Kind: "MutatingAdmissionPolicyBinding"},
	}
}

// isPlatforms is true for the CRDs that a project is shown beside its own.
func isPlatforms(kind Kind, object metav1.Object) bool {
	return kind.groupResource() == kinds.CRDs && object.GetAnnotations()[scope.ProjectAnnotation] == ""
}

func isDefinition(kind schema.GroupKind) bool {
	return slices.ContainsFunc(definitionKinds(), func(k Kind) bool { return k.GroupVersionKind().GroupKind() == kind })
}

// addDefinitionOf reports whether the import defines a kind that the target lacks. It adds the CRD if only the objects were chosen.
func (c *check) addDefinitionOf(kind Kind) bool {
	at := id{resource: kinds.CRDs, name: kind.Resource}
	if c.byID[at] == nil && c.snapshot.byID[at] != nil {
		c.add(c.snapshot.byID[at])
	}
	return c.byID[at] != nil
}

// lacksDefinitionOf is true if a kind was the source's own, and is not the target's. The target may have the platform's of that name.
func (c *check) lacksDefinitionOf(ctx context.Context, kind Kind) bool {
	at := id{resource: kinds.CRDs, name: kind.Resource}
	if c.snapshot.byID[at] == nil {
		return false
	}
	_ = c.list(ctx, crdKind) // A caller who cannot see CRDs cannot create one either.
	return c.listed[crdKind.GroupVersionKind()] && c.existing[at].uid == ""
}

// tryDefinitions asks the server about each new CRD, since the objects of one that it refuses have nowhere to go.
func (c *check) tryDefinitions(ctx context.Context) {
	for _, s := range c.steps {
		if s.resource != kinds.CRDs || s.action != create {
			continue
		}
		crd, _, err := c.load(s)
		if err == nil {
			crd.SetManagedFields(nil)
			_, err = send(ctx, c.to.request(http.MethodPost, *s.kind, "", "").Param("dryRun", metav1.DryRunAll), asMetadata, crd.Object)
		}
		if err != nil {
			c.blockers.Add("%s cannot be created: %v", s.id, err)
		}
	}
}

// awaitEstablished returns once the target serves the kind that a step has defined.
func (i *Import) awaitEstablished(ctx context.Context, s *step) error {
	err := wait.PollUntilContextTimeout(ctx, establishPoll, establishTimeout, true, func(ctx context.Context) (bool, error) {
		var crd apiextensionsv1.CustomResourceDefinition
		_, err := read(ctx, i.to.request(http.MethodGet, crdKind, "", s.name), asJSON, &crd)
		if names := apihelpers.FindCRDCondition(&crd, apiextensionsv1.NamesAccepted); names != nil && names.Status == apiextensionsv1.ConditionFalse {
			return false, apierrors.NewConflict(kinds.CRDs, s.name, errors.New(names.Message))
		}
		return apihelpers.IsCRDConditionTrue(&crd, apiextensionsv1.Established), err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return apierrors.NewTimeoutError("the server has not established it", 0)
	}
	return err
}
