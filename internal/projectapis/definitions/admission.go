// Package definitions admits the CRDs and policies that a project writes, and names, establishes and finalizes its CRDs.
package definitions

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/kubernetes/pkg/apis/admissionregistration"

	"github.com/tenantplane/tenantplane/featuregates"
	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/projectapis/policies"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Plugin runs with the mutating plugins, because upstream compiles what it is given before validation.
type Plugin struct {
	Index     *projectapis.Index
	Directory *directory.Directory

	patterns projectapis.PatternLedger
}

// Handles leaves out deletions.
func (*Plugin) Handles(operation admission.Operation) bool { return operation != admission.Delete }

// Admit checks a project's definitions, and the objects of its own kinds.
func (d *Plugin) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	if !request.Scope(ctx).IsProject() {
		d.warnOfOwnedGroup(ctx, a)
		return nil
	}
	keepServersFields(a)
	if kinds.IsDefinition(a.GetResource().GroupResource()) {
		return d.check(ctx, a)
	}
	return checkObjectSize(ctx, a)
}

func (d *Plugin) check(ctx context.Context, a admission.Attributes) error {
	resource := a.GetResource().GroupResource()
	tenant, err := request.FindTenant(ctx)
	if err != nil {
		return err
	}
	changesSpec := a.GetSubresource() == "" && !equality.Semantic.DeepEqual(specOf(a.GetObject()), specOf(a.GetOldObject()))
	switch {
	case !changesSpec && tenants.IsServer(a.GetUserInfo()):
		return nil
	case changesSpec && !d.Index.MayDefine(tenant):
		return admission.NewForbidden(a, fmt.Errorf("this project can read and delete its definitions, but not create or change them: "+
			"that takes the label %s=true and the %s feature gate", kinds.OwnAPIsLabel, featuregates.ProjectAPIs))
	case resource == kinds.CRDs:
		err = d.checkCRD(ctx, a, tenant)
	case changesSpec:
		err = d.checkPolicy(a, tenant)
	}
	if err != nil {
		return admission.NewForbidden(a, err)
	}
	return nil
}

// specOf returns nil for anything but a definition.
func specOf(object runtime.Object) any {
	switch definition := object.(type) {
	case *apiextensions.CustomResourceDefinition:
		return definition.Spec
	case *admissionregistration.ValidatingAdmissionPolicy:
		return definition.Spec
	case *admissionregistration.ValidatingAdmissionPolicyBinding:
		return definition.Spec
	case *admissionregistration.MutatingAdmissionPolicy:
		return definition.Spec
	case *admissionregistration.MutatingAdmissionPolicyBinding:
		return definition.Spec
	default:
		return nil
	}
}

func (d *Plugin) checkCRD(ctx context.Context, a admission.Attributes, tenant *tenants.Tenant) error {
	crd, err := projectapis.AsV1(asItWouldBeStored(a))
	if err != nil {
		return err
	}
	// What the request has resolved is from before it waited for the project's other writes.
	own, group := d.Index.Of(ctx, tenant.Scope), crd.Spec.Group
	if conversion := crd.Spec.Conversion; conversion != nil && (conversion.Strategy == apiextensionsv1.WebhookConverter || conversion.Webhook != nil) {
		return errors.New("a project's CRD cannot have a conversion webhook, because the server calls no address that a tenant chose: use the strategy None")
	}
	if a.GetOperation() == admission.Create && group != "" && !own.Owns(group) && d.Index.PlatformHasGroup(group) {
		return fmt.Errorf("the platform serves the group %s, so a project cannot define kinds in it", group)
	}
	resource := schema.ParseGroupResource(crd.Name)
	cost, patterns, err := projectapis.Measure(crd, projectapis.MaxRulesIn(tenant, own, resource))
	if err := cmp.Or(err, projectapis.CheckCRD(tenant, own, resource, cost)); err != nil {
		return err
	}
	if old := oldCRD(a); old != nil {
		if a.GetSubresource() != "" || equality.Semantic.DeepEqual(specOf(a.GetObject()), old.Spec) {
			return nil // Its patterns are in use already.
		}
		// Upstream fixes these only while the condition is true, and a client may write that.
		isFixedHere := old.Status.AcceptedNames.Plural != "" && !apiextensions.IsCRDConditionTrue(old, apiextensions.Established)
		if isFixedHere && (string(crd.Spec.Scope) != string(old.Spec.Scope) || crd.Spec.Names.Kind != old.Spec.Names.Kind) {
			return errors.New("its scope and kind cannot change once it has been established")
		}
		// A write of any part of an object validates all of it.
		if before := own.Kind(resource); before != nil && cost.StepsPerByte > before.Cost.StepsPerByte {
			if largest := d.Index.LargestObject(tenant.Scope, resource); largest > cost.MaxObjectBytes() {
				return fmt.Errorf("its patterns, enums and alternatives would allow an object %d bytes, and one has %d", cost.MaxObjectBytes(), largest)
			}
		}
	}
	organization, err := d.Directory.Lookup(ctx, scope.ForOrganization(tenant.Organization))
	if err != nil {
		return err
	}
	kept := patterns
	if a.IsDryRun() {
		kept = patterns.MatchedAtWrite(crd)
	}
	return d.patterns.Admit(organization.UID, patterns, kept)
}

// asItWouldBeStored puts back the part of the old CRD that the write cannot change, as upstream does after admission.
func asItWouldBeStored(a admission.Attributes) *apiextensions.CustomResourceDefinition {
	crd := *a.GetObject().(*apiextensions.CustomResourceDefinition)
	switch old := oldCRD(a); {
	case old == nil:
	case a.GetSubresource() == "":
		crd.Status = old.Status
	default:
		crd.ObjectMeta, crd.Spec = old.ObjectMeta, old.Spec
	}
	return &crd
}

func (d *Plugin) checkPolicy(a admission.Attributes, tenant *tenants.Tenant) error {
	if resource := a.GetResource().GroupResource(); a.GetOperation() == admission.Create {
		if err := projectapis.CheckPolicyCount(tenant, resource, d.Index.Count(tenant.Scope, resource)); err != nil {
			return err
		}
	}
	return policies.CheckCost(a.GetObject())
}

// keepServersFields keeps a client from choosing a project's CRD's accepted names, by which requests are routed, and from
// removing the finalizer under which its objects are deleted. Upstream adds that only when one CRD is deleted by name.
func keepServersFields(a admission.Attributes) {
	crd, isCRD := a.GetObject().(*apiextensions.CustomResourceDefinition)
	if !isCRD {
		return
	}
	isServer, needsFinalizer := tenants.IsServer(a.GetUserInfo()), true
	if old := oldCRD(a); old != nil {
		if !isServer {
			crd.Status.AcceptedNames = old.Status.AcceptedNames
		}
		needsFinalizer = old.DeletionTimestamp == nil || !isServer && apiextensions.CRDHasFinalizer(old, apiextensions.CustomResourceCleanupFinalizer)
	}
	if needsFinalizer && !apiextensions.CRDHasFinalizer(crd, apiextensions.CustomResourceCleanupFinalizer) {
		crd.Finalizers = append(crd.Finalizers, apiextensions.CustomResourceCleanupFinalizer)
	}
}

// checkObjectSize bounds the validation of an object under a costly schema, which cannot be stopped once it has begun.
func checkObjectSize(ctx context.Context, a admission.Attributes) error {
	kind := projectapis.OfRequest(ctx).Kind(a.GetResource().GroupResource())
	object, isCustom := a.GetObject().(*unstructured.Unstructured)
	const largestRequest = 3 << 20
	if kind == nil || !isCustom || kind.Cost.MaxObjectBytes() > largestRequest || tenants.IsServer(a.GetUserInfo()) {
		return nil
	}
	encoded, err := object.MarshalJSON()
	if limit := kind.Cost.MaxObjectBytes(); err == nil && int64(len(encoded)) > limit {
		return apistatus.Errorf(http.StatusRequestEntityTooLarge,
			"the object has %d bytes, and the patterns, enums and alternatives of its schema allow %d", len(encoded), limit)
	}
	return err
}

// warnOfOwnedGroup tells whoever installs a group at the platform that some projects will not be served it.
func (d *Plugin) warnOfOwnedGroup(ctx context.Context, a admission.Attributes) {
	resource, group := a.GetResource().GroupResource(), schema.ParseGroupResource(a.GetName()).Group
	if count := d.Index.CRDsInGroup(group); count > 0 && a.GetOperation() == admission.Create && (resource == kinds.CRDs || resource == kinds.APIServices) {
		warning.AddWarning(ctx, "", fmt.Sprintf("projects have %d CRDs of their own in the group %s: they keep the group, and are not served the platform's", count, group))
	}
}

// oldCRD is nil on a create.
func oldCRD(a admission.Attributes) *apiextensions.CustomResourceDefinition {
	old, _ := a.GetOldObject().(*apiextensions.CustomResourceDefinition)
	return old
}
