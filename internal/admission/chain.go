// Package admission runs upstream's webhooks and CEL policies in every project, between
// the plugins that protect the shipped kinds.
package admission

import (
	"context"
	"errors"
	"io"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/admission/plugin/namespace/lifecycle"
	mutatingpolicy "k8s.io/apiserver/pkg/admission/plugin/policy/mutating"
	validatingpolicy "k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	mutatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/mutating"
	validatingwebhook "k8s.io/apiserver/pkg/admission/plugin/webhook/validating"
	"k8s.io/apiserver/pkg/authentication/user"
	genericoptions "k8s.io/apiserver/pkg/server/options"

	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/discoverypolicy/livepolicy"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
)

// Dependencies is what tenantplane's own plugins need.
type Dependencies struct {
	Directory  *directory.Directory
	Namespaces *Namespaces
	Authorizer *auth.Authorizer
	RBAC       *auth.Stores
	Policy     *livepolicy.Policy
	Catalog    *catalog.Catalog
	Tenancy    *storage.Tenancy
	// CheckSuspended refuses a write in a suspended project.
	CheckSuspended func(ctx context.Context, caller user.Info, resource schema.GroupResource, name string) error
	// CheckInGoodStanding refuses a new project in an organization that has one suspended for its conduct.
	CheckInGoodStanding func(ctx context.Context, organization string) error
}

// Plugins are the steps that live elsewhere.
type Plugins struct {
	// Platform is upstream's: the platform's webhooks and policies.
	Platform, ProjectPolicies, ProjectDefinitions, Protection, HeldNames, Providers, SignUps admission.Interface
}

// LimitPlugins leaves in options only those of upstream's plugins that work per project.
func LimitPlugins(options *genericoptions.AdmissionOptions, newMutatingPolicies admission.Factory) {
	options.Plugins, options.DefaultOffPlugins = admission.NewPlugins(), nil
	options.RecommendedPluginOrder = []string{
		lifecycle.PluginName, mutatingpolicy.PluginName, mutatingwebhook.PluginName, validatingpolicy.PluginName, validatingwebhook.PluginName,
	}
	// Upstream's lifecycle sees only the platform. Ours is always on, and the name stays valid in flags.
	options.Plugins.Register(lifecycle.PluginName, func(io.Reader) (admission.Interface, error) { return nil, nil })
	options.Plugins.Register(mutatingpolicy.PluginName, newMutatingPolicies)
	mutatingwebhook.Register(options.Plugins)
	validatingpolicy.Register(options.Plugins)
	validatingwebhook.Register(options.Plugins)
}

// NewChain lists the steps in the order in which a write meets them. TestTheOrderOfSteps says why they come so.
func NewChain(d Dependencies, p Plugins) Chain {
	return Chain{
		Mutating: []Step{
			{Name: "turn", Check: takeTurn},
			{Name: "project's policies", Plugin: p.ProjectPolicies, SparesPutbacks: true},
			{Name: "stamp", Check: stamp},
			{Name: "suspended", Check: d.refuseWhileSuspended},
			{Name: "namespace", Check: d.checkNamespace},
			{Name: "record", Check: keepRecord},
			{Name: "tenant", Check: d.prepareTenant},
			{Name: "customer's organization", Check: checkCustomersFields},
			{Name: "sign-up", Plugin: p.SignUps},
			{Name: "suspension", Check: d.prepareSuspension},
			{Name: "guarded status", Check: d.keepGuardedStatus},
			{Name: "size of roles", Check: boundRoles},
			{Name: "shipped CRDs", Check: keepShippedCRDs},
			{Name: "project's definitions", Plugin: p.ProjectDefinitions},
			{Name: "protection", Plugin: p.Protection},
			{Name: "held names", Plugin: p.HeldNames},
			{Name: "platform's", Plugin: p.Platform, SparesPutbacks: true},
			{Name: "unstamp", Check: unstamp},
		},
		Validating: []Step{
			{Name: "putback", Check: showPutback},
			{Name: "depth", Check: checkDepth},
			{Name: "record", Check: checkRecord},
			{Name: "orphaning", Check: d.checkOrphaning},
			{Name: "tenant", Check: d.validateTenant},
			{Name: "plans in use", Check: d.keepPlansInUse},
			{Name: "plan's template", Check: d.checkPlansTemplate},
			{Name: "templates in use", Check: d.keepTemplatesInUse},
			{Name: "closed tenant", Check: d.keepTenantClosed},
			{Name: "suspension", Check: checkSuspensionUpdate},
			{Name: "last owner", Check: (&lastOwners{Dependencies: d}).check},
			{Name: "CRD annotations", Check: checkCRDAnnotations},
			{Name: "discovery policy", Check: d.validatePolicy},
			{Name: "token Secrets", Check: warnOfTokenSecrets},
			{Name: "missing role", Check: d.warnOfMissingRole},
			{Name: "unusable subjects", Check: d.warnOfUnusableSubjects},
			{Name: "unknown contexts", Check: warnOfUnknownContexts},
			{Name: "relative parameters", Check: warnOfRelativeParams},
			{Name: "shipped CRDs", Check: protectShippedCRDs},
			{Name: "CRDs in use", Check: d.protectProjectsObjects},
			{Name: "stored versions", Check: d.checkStoredVersions},
			{Name: "platform's role names", Check: d.protectPlatformRoleNames},
			{Name: "providers", Plugin: p.Providers},
			{Name: "protection", Plugin: p.Protection},
			{Name: "held names", Plugin: p.HeldNames},
			{Name: "stamp", Check: stamp},
			{Name: "platform's", Plugin: p.Platform},
			{Name: "project's policies", Plugin: p.ProjectPolicies},
			{Name: "unstamp", Check: unstamp},
			{Name: "sign-up", Plugin: p.SignUps},
			{Name: "dry run", Check: d.limitDryRun},
		},
	}
}

// Step has either a Check or a Plugin.
type Step struct {
	Name   string
	Check  func(context.Context, admission.Attributes) error
	Plugin admission.Interface
	// SparesPutbacks is true for a step that has had its say, when an object that is being put back was first stored.
	SparesPutbacks bool
}

// Chain is all of admission. Upstream validates an object against its schema between the two lists.
type Chain struct{ Mutating, Validating []Step }

// Handles takes every operation.
func (Chain) Handles(admission.Operation) bool { return true }

// Admit runs the mutating steps.
func (c Chain) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return run(ctx, a, c.Mutating, func(plugin admission.Interface) error { return admission.NewChainHandler(plugin).Admit(ctx, a, o) })
}

// Validate runs the validating steps.
func (c Chain) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return run(ctx, a, c.Validating, func(plugin admission.Interface) error { return admission.NewChainHandler(plugin).Validate(ctx, a, o) })
}

func run(ctx context.Context, a admission.Attributes, steps []Step, call func(admission.Interface) error) (err error) {
	for _, step := range steps {
		switch {
		case step.SparesPutbacks && request.IsPutback(ctx):
		case step.Check != nil:
			err = step.Check(ctx, a)
		default:
			err = call(step.Plugin)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// takeTurn comes between two of a write's longest computations: its managed fields, and its policies.
func takeTurn(ctx context.Context, _ admission.Attributes) error {
	request.Yield(ctx)
	if ctx.Err() != nil {
		return apierrors.NewTimeoutError("the request ended before it was admitted", 0)
	}
	return nil
}

// showPutback changes the copy that validation is given, so that it sees what storage will store.
func showPutback(ctx context.Context, a admission.Attributes) error {
	return request.PutBack(ctx, a.GetObject())
}

// nameOf also works for an item of a delete-collection, and for a generated name.
func nameOf(a admission.Attributes) string {
	if object, ok := a.GetOldObject().(metav1.Object); ok {
		return object.GetName()
	}
	if object, ok := a.GetObject().(metav1.Object); ok {
		return object.GetName()
	}
	return a.GetName()
}

func inProject(ctx context.Context) bool {
	return request.Scope(ctx).IsProject()
}

func forbidden(a admission.Attributes, reason string) error {
	return apierrors.NewForbidden(a.GetResource().GroupResource(), nameOf(a), errors.New(reason))
}
