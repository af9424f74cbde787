package platform

import (
	"context"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	schemaresolver "k8s.io/apiserver/pkg/cel/openapi/resolver"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
)

type admissionPolicy = admissionv1.ValidatingAdmissionPolicy

// typeCheckLimit ends the check of a tenant's policy, whose cost grows with its variables times its expressions.
const typeCheckLimit = 2 * time.Second

// TypeChecks fills the status.typeChecking of ValidatingAdmissionPolicies.
type TypeChecks struct {
	// Policies are the platform's.
	Policies clients.Informer[*admissionPolicy]
	Resolver *resources.Resolver
	// Loopback has no prefix, and Routed is routed by context.
	Loopback *rest.Config
	Routed   kubernetes.Interface
}

// NeedsTypeCheck is true of a policy that has changed since its last.
func NeedsTypeCheck(policy *admissionPolicy) bool {
	return policy.Generation > policy.Status.ObservedGeneration
}

// Run is the controller for the platform's.
func (c TypeChecks) Run(ctx context.Context) {
	controllers.Loop[*admissionPolicy]{
		Name: "platform-type-checks", Informer: c.Policies, Needs: NeedsTypeCheck,
		Reconcile: func(ctx context.Context, policy *admissionPolicy) error {
			return c.Check(controllers.AtPlatform(ctx), policy)
		},
	}.Run(ctx)
}

// Check takes the schemas from the OpenAPI of the scope of ctx, so a warning tells a project of no kind that is hidden from it.
func (c TypeChecks) Check(ctx context.Context, policy *admissionPolicy) error {
	s := request.Scope(ctx)
	config := rest.CopyConfig(c.Loopback)
	config.Host, config.Timeout = config.Host+s.Prefix(), 5*typeCheckLimit
	schemas, err := clientdiscovery.NewDiscoveryClientForConfig(config)
	if err != nil {
		return err
	}
	ends := time.Now().Add(typeCheckLimit)
	isOverdue := func() bool { return s.IsProject() && time.Now().After(ends) }
	checker := validating.TypeChecker{
		SchemaResolver: timedResolver{SchemaResolver: &schemaresolver.ClientDiscoveryResolver{Discovery: schemas}, isOverdue: isOverdue},
		RestMapper:     catalog.Mapper(c.Resolver.In(ctx, s).Listed()),
	}
	types := checker.CreateContext(policy)
	checked := &admissionv1.TypeChecking{}
	warn := func(at *field.Path, warning string) {
		checked.ExpressionWarnings = append(checked.ExpressionWarnings, admissionv1.ExpressionWarning{FieldRef: at.String(), Warning: controllers.Truncate(warning)})
	}
	for i, validation := range policy.Spec.Validations {
		at := field.NewPath("spec", "validations").Index(i)
		if isOverdue() {
			warn(at.Child("expression"), "this and the later expressions were not checked, because the check took more than "+typeCheckLimit.String())
			break
		}
		check := func(name, expression string) {
			if problems := checker.CheckExpression(types, expression); len(problems) > 0 {
				warn(at.Child(name), problems.String())
			}
		}
		check("expression", validation.Expression)
		if validation.MessageExpression != "" {
			check("messageExpression", validation.MessageExpression)
		}
	}
	// An apply would try to create a policy that has just been deleted.
	policy = policy.DeepCopy()
	policy.Status.ObservedGeneration, policy.Status.TypeChecking = policy.Generation, checked
	_, err = c.Routed.AdmissionregistrationV1().ValidatingAdmissionPolicies().UpdateStatus(ctx, policy, metav1.UpdateOptions{FieldManager: controllers.Apply.FieldManager})
	return clients.IgnoreNotFound(err)
}

// timedResolver stops fetching schemas, each of which takes a whole group's OpenAPI document.
type timedResolver struct {
	schemaresolver.SchemaResolver
	isOverdue func() bool
}

func (t timedResolver) ResolveSchema(kind schema.GroupVersionKind) (*spec.Schema, error) {
	if t.isOverdue() {
		return nil, schemaresolver.ErrSchemaNotFound
	}
	return t.SchemaResolver.ResolveSchema(kind)
}
