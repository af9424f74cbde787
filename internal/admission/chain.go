// Package admission runs upstream's webhooks and CEL policies in every project, between
// the plugins that protect tenantplane's own kinds.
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
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/projectapis/policies"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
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
	OwnAPIs        *projectapis.Index
	// ProjectPolicies mutates first and validates last, so that the platform has the last word on what is stored.
	ProjectPolicies *policies.Plugin
	// Features have folders of their own. They run just before the platform's webhooks and policies.
	Features []admission.Interface
}

// LimitPlugins leaves in options only those of upstream's plugins that work per project.
func LimitPlugins(options *genericoptions.AdmissionOptions, converters *policies.Converters) {
	options.Plugins, options.DefaultOffPlugins = admission.NewPlugins(), nil
	options.RecommendedPluginOrder = []string{
		lifecycle.PluginName, mutatingpolicy.PluginName, mutatingwebhook.PluginName, validatingpolicy.PluginName, validatingwebhook.PluginName,
	}
	// Upstream's lifecycle sees only the platform. Ours is always on, and the name stays valid in flags.
	options.Plugins.Register(lifecycle.PluginName, func(io.Reader) (admission.Interface, error) { return nil, nil })
	options.Plugins.Register(mutatingpolicy.PluginName, converters.NewPlatformPlugin)
	mutatingwebhook.Register(options.Plugins)
	validatingpolicy.Register(options.Plugins)
	validatingwebhook.Register(options.Plugins)
}

// NewChain puts upstream's plugins between tenantplane's. Whatever a webhook or a policy
// changes is checked by those that come after it.
func NewChain(d Dependencies, upstream admission.Interface) admission.Interface {
	return admission.NewChainHandler(
		mutator(takeTurn),
		d.ProjectPolicies.Mutating(),
		mutator(stamp),
		mutator(d.refuseWhileSuspended),
		mutator(d.checkNamespace),
		mutator(keepRecord),
		mutator(d.prepareTenant),
		mutator(d.prepareSuspension),
		mutator(d.keepGuardedStatus),
		mutator(boundRoles),
		mutator(keepShippedCRDs),
		mutator(keepServersFields),
		mutator((&definitions{Dependencies: d}).check),
		mutator(checkOwnObjectSize),
		validator(checkDepth),
		validator(checkRecord),
		validator(d.checkOrphaning),
		validator(d.validateTenant),
		validator(d.keepPlansInUse),
		validator(d.checkPlansTemplate),
		validator(d.keepTemplatesInUse),
		validator(d.keepTenantClosed),
		validator(checkSuspensionUpdate),
		validator((&lastOwners{Dependencies: d}).check),
		validator(checkCRDAnnotations),
		validator(d.validatePolicy),
		validator(warnOfTokenSecrets),
		validator(d.warnOfMissingRole),
		validator(warnOfUnknownContexts),
		validator(warnOfRelativeParams),
		validator(d.warnOfOwnedGroup),
		validator(protectShippedCRDs),
		validator(d.protectProjectsObjects),
		validator(d.checkStoredVersions),
		validator(d.protectPlatformRoleNames),
		admission.NewChainHandler(d.Features...),
		upstream,
		d.ProjectPolicies.Validating(),
		validator(d.limitDryRun),
	)
}

type mutator func(context.Context, admission.Attributes) error

func (mutator) Handles(admission.Operation) bool { return true }

func (m mutator) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return m(ctx, a)
}

type validator func(context.Context, admission.Attributes) error

func (validator) Handles(admission.Operation) bool { return true }

func (v validator) Validate(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return v(ctx, a)
}

// takeTurn comes between two of a write's longest computations: its managed fields, and its policies.
func takeTurn(ctx context.Context, _ admission.Attributes) error {
	request.Yield(ctx)
	if ctx.Err() != nil {
		return apierrors.NewTimeoutError("the request ended before it was admitted", 0)
	}
	return nil
}

// stamp shows webhooks and dry runs the annotation that storage will set.
func stamp(ctx context.Context, a admission.Attributes) error {
	object, ok := a.GetObject().(metav1.Object)
	if ok && a.GetSubresource() == "" && kinds.ClassOf(a.GetResource().GroupResource()) == kinds.PerProject {
		s := request.Scope(ctx)
		objects.Stamp(object, s)
	}
	return nil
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
	s := request.Scope(ctx)
	return s.IsProject()
}

func forbidden(a admission.Attributes, reason string) error {
	return apierrors.NewForbidden(a.GetResource().GroupResource(), nameOf(a), errors.New(reason))
}
