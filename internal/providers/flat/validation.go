package flat

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/utils/ptr"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
)

// These keep translation cheap, which is done for every object that is read.
const maxPaths, maxEmptyKinds = 100, 100

func (c *Cluster) validateProvider(ctx context.Context, p *tenantplane.Provider) error {
	errs := append(validateFields(p.Spec.NamespaceFields), c.validateEmptyKinds(ctx, p.Spec.EmptyKinds)...)
	if len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: tenantplane.GroupName, Kind: "Provider"}, p.Name, errs)
	}
	if !tenants.IsServer(request.Caller(ctx)) {
		c.warnOfUnknownFields(ctx, p.Spec.NamespaceFields)
	}
	return nil
}

func validateFields(all []tenantplane.NamespaceFields) (errs field.ErrorList) {
	root, count := field.NewPath("spec", "namespaceFields"), 0
	earlier := map[schema.GroupResource][]path{}
	for i, declared := range all {
		resource := schema.GroupResource{Group: declared.Group, Resource: declared.Resource}
		if !kinds.IsExtension(resource) || len(content.IsDNS1123Label(declared.Resource)) > 0 {
			errs = append(errs, field.Invalid(root.Index(i), resource.String(), "must name a custom resource, by its group and its plural"))
		}
		if len(declared.Paths) == 0 {
			errs = append(errs, field.Required(root.Index(i).Child("paths"), ""))
		}
		count += len(declared.Paths)
		if count > maxPaths {
			return field.ErrorList{field.Forbidden(root, fmt.Sprintf("may have at most %d paths in all", maxPaths))}
		}
		for j, text := range declared.Paths {
			parsed, err := parsePath(text)
			switch {
			case err != nil:
			case slices.Contains([]string{"apiVersion", "kind", anyKey}, parsed[0]), parsed[0] == "metadata" && (len(parsed) != 3 || parsed[1] != "annotations"):
				err = errors.New("must be one of the kind's own fields, or an annotation")
			case slices.ContainsFunc(earlier[resource], parsed.overlaps):
				err = errors.New("is covered by an earlier path, and would be translated twice")
			}
			if err != nil {
				errs = append(errs, field.Invalid(root.Index(i).Child("paths").Index(j), text, err.Error()))
			}
			earlier[resource] = append(earlier[resource], parsed)
		}
	}
	return errs
}

func (p path) overlaps(other path) bool {
	return slices.EqualFunc(p, other, func(a, b string) bool { return a == b || a == anyKey || b == anyKey })
}

// warnOfUnknownFields refuses nothing, since a CRD or its next version may come later.
func (c *Cluster) warnOfUnknownFields(ctx context.Context, all []tenantplane.NamespaceFields) {
	for _, declared := range all {
		name := schema.GroupResource{Group: declared.Group, Resource: declared.Resource}.String()
		crd, found := c.Resolver.CRDs.Find(name)
		if !found {
			warning.AddWarning(ctx, "", fmt.Sprintf("spec.namespaceFields: the platform has no CRD %q yet", name))
			continue
		}
		for _, text := range declared.Paths {
			parsed, _ := parsePath(text) // It has been validated.
			hasIt := func(version apiextensionsv1.CustomResourceDefinitionVersion) bool {
				return version.Schema == nil || parsed.mayBeTextIn(version.Schema.OpenAPIV3Schema)
			}
			if parsed[0] != "metadata" && !slices.ContainsFunc(crd.Spec.Versions, hasIt) {
				warning.AddWarning(ctx, "", fmt.Sprintf("spec.namespaceFields: %s has no text at %q", name, text))
			}
		}
	}
}

func (p path) mayBeTextIn(of *apiextensionsv1.JSONSchemaProps) bool {
	switch {
	case of == nil:
		return false
	case of.Items != nil:
		return p.mayBeTextIn(of.Items.Schema)
	case len(p) == 0:
		return of.Type == "string" || of.Type == ""
	case of.AdditionalProperties != nil:
		return p[1:].mayBeTextIn(of.AdditionalProperties.Schema)
	}
	inner, isKnown := of.Properties[p[0]]
	return isKnown && p[1:].mayBeTextIn(&inner) || !isKnown && (p[0] == anyKey || ptr.Deref(of.XPreserveUnknownFields, false))
}

var versionPattern = regexp.MustCompile(`^v[0-9][a-z0-9]*$`)

func (c *Cluster) validateEmptyKinds(ctx context.Context, all []tenantplane.EmptyKind) (errs field.ErrorList) {
	root := field.NewPath("spec", "emptyKinds")
	if len(all) > maxEmptyKinds {
		return field.ErrorList{field.TooMany(root, len(all), maxEmptyKinds)}
	}
	for i, kind := range all {
		name := nameOf(kind)
		switch {
		case !versionPattern.MatchString(name.Version), name.Group != "" && len(content.IsDNS1123Subdomain(name.Group)) > 0:
			errs = append(errs, field.Invalid(root.Index(i).Child("apiVersion"), kind.APIVersion, "must be such as v1 or networking.k8s.io/v1"))
		case len(content.IsCIdentifier(kind.Kind)) > 0 || kind.Kind == strings.ToLower(kind.Kind):
			errs = append(errs, field.Invalid(root.Index(i).Child("kind"), kind.Kind, "must be such as Ingress"))
		case len(content.IsDNS1123Label(kind.Resource)) > 0:
			errs = append(errs, field.Invalid(root.Index(i).Child("resource"), kind.Resource, "must be the kind's plural name, such as ingresses"))
		case slices.ContainsFunc(all[:i], func(other tenantplane.EmptyKind) bool { return nameOf(other) == name }):
			errs = append(errs, field.Duplicate(root.Index(i), name.GroupResource().String()))
		case c.Resolver.AtPlatform(name).Exists && !tenants.IsServer(request.Caller(ctx)):
			warning.AddWarning(ctx, "", fmt.Sprintf("spec.emptyKinds: the server has %s, so they are not empty: they need a rule", name.GroupResource()))
		}
	}
	return errs
}
