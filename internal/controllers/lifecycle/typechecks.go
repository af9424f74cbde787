package lifecycle

import (
	"cmp"
	"context"
	"slices"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission/plugin/policy/validating"
	schemaresolver "k8s.io/apiserver/pkg/cel/openapi/resolver"
	clientdiscovery "k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

type admissionPolicy = admissionv1.ValidatingAdmissionPolicy

const (
	// typeCheckLimit ends the check of one of a project's policies, whose cost grows with its variables times its expressions.
	typeCheckLimit = 2 * time.Second
	// typeCheckRest is how many times as long as its last check a project waits before the next.
	typeCheckRest = 4
)

func needsTypeCheck(policy *admissionPolicy) bool {
	return policy.Generation > policy.Status.ObservedGeneration
}

// runPlatformTypeChecks fills the status.typeChecking of the platform's ValidatingAdmissionPolicies.
func (c *Controllers) runPlatformTypeChecks(ctx context.Context) {
	loop[*admissionPolicy]{
		name: "platform-type-checks", informer: c.AdmissionPolicies, needs: needsTypeCheck,
		ownerOf:   func(*admissionPolicy) fairqueue.Owner { return fairqueue.Owner{} },
		reconcile: func(ctx context.Context, policy *admissionPolicy) error { return c.checkTypes(atPlatform(ctx), policy) },
	}.run(ctx)
}

// runProjectTypeChecks does the same for projects' own.
func (c *Controllers) runProjectTypeChecks(ctx context.Context) {
	loop[*resourcemanager.Project]{
		name: "project-type-checks", informer: c.Directory.Projects, reconcile: c.checkTypesIn, ownerOf: ownerOfProject,
		needs: func(project *resourcemanager.Project) bool {
			return c.OwnAPIs.HasPolicies(scope.ForProject(project.Name))
		},
		wakeOn: func(ctx context.Context, wake func(string)) {
			context.AfterFunc(ctx, c.Source.Mirror.Subscribe(func(at keys.Location, _ mirror.Change) {
				if at.IsOwn && at.Resource == kinds.ValidatingPolicies {
					wake(at.Segment)
				}
			}))
		},
	}.run(ctx)
}

// checkTypesIn checks one policy in each turn. The work is in no request, so no budget would hold it back.
func (c *Controllers) checkTypesIn(ctx context.Context, project *resourcemanager.Project) error {
	policies, err := objects.ListShared[admissionPolicy](ctx, c.Source, keys.Location{IsOwn: true, Resource: kinds.ValidatingPolicies, Segment: project.Name})
	next := slices.IndexFunc(policies, needsTypeCheck)
	if next < 0 {
		return err
	}
	c.checkingTypes.Lock()
	began := time.Now()
	err = c.checkTypes(scope.WithScope(ctx, scope.ForProject(project.Name)), policies[next])
	c.checkingTypes.Unlock()
	select {
	case <-ctx.Done():
	case <-time.After(typeCheckRest * time.Since(began)):
	}
	return cmp.Or(err, errUnfinished)
}

// checkTypes takes the schemas from the OpenAPI of the scope of ctx, so a warning tells a project of no kind that is hidden from it.
func (c *Controllers) checkTypes(ctx context.Context, policy *admissionPolicy) error {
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
		RestMapper:     catalog.Mapper(c.OwnAPIs.Of(ctx, s).Over(c.Catalog.Current().Resources)),
	}
	types := checker.CreateContext(policy)
	checked := &admissionv1.TypeChecking{}
	warn := func(at *field.Path, warning string) {
		checked.ExpressionWarnings = append(checked.ExpressionWarnings, admissionv1.ExpressionWarning{FieldRef: at.String(), Warning: truncate(warning)})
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
	_, err = c.Routed.AdmissionregistrationV1().ValidatingAdmissionPolicies().UpdateStatus(ctx, policy, metav1.UpdateOptions{FieldManager: Apply.FieldManager})
	return ignore(apierrors.IsNotFound, err)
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
