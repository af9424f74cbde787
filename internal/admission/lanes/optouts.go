package lanes

import (
	"context"
	"slices"

	registrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/informers/admissionregistration"
	"k8s.io/client-go/kubernetes"

	"github.com/tenantplane/tenantplane/internal/request"
)

// A tenant names and labels its own namespaces. So in a project, the part of a namespaceSelector that exempts a namespace is dropped.

// optOutAnnotation, with the value "true" on a webhook configuration, a policy or a binding, keeps its selectors whole.
const optOutAnnotation = "tenantplane.io/namespaces-may-opt-out"

// ByPlace has lanes for the platform, and others that read the configurations as they hold in projects.
type ByPlace struct {
	platform, projects *Lanes
	// Registrations feeds the projects' lanes. The caller starts it.
	Registrations informers.SharedInformerFactory
}

// NewByPlace takes what New does, and a client with which to watch the configurations.
func NewByPlace(build BuildPlugins, sources Sources, namespace GetNamespace, client kubernetes.Interface) (b *ByPlace, err error) {
	b = &ByPlace{Registrations: informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithTransform(func(configuration any) (any, error) {
		dropOptOuts(configuration)
		return configuration, nil
	}))}
	b.platform, err = New(build, sources, namespace)
	if err != nil {
		return nil, err
	}
	sources.Informers, sources.editManifest = withRegistrations{SharedInformerFactory: sources.Informers, from: b.Registrations}, dropOptOuts
	b.projects, err = New(build, sources, namespace)
	return b, err
}

type withRegistrations struct {
	informers.SharedInformerFactory
	from informers.SharedInformerFactory
}

func (f withRegistrations) Admissionregistration() admissionregistration.Interface {
	return f.from.Admissionregistration()
}

func (b *ByPlace) of(ctx context.Context) *Lanes {
	if request.Scope(ctx).IsProject() {
		return b.projects
	}
	return b.platform
}

// Handles leaves the choice to the plugins.
func (*ByPlace) Handles(admission.Operation) bool { return true }

// Admit runs the mutating plugins.
func (b *ByPlace) Admit(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return b.of(ctx).Admit(ctx, a, o)
}

// Validate runs the validating plugins.
func (b *ByPlace) Validate(ctx context.Context, a admission.Attributes, o admission.ObjectInterfaces) error {
	return b.of(ctx).Validate(ctx, a, o)
}

func dropOptOuts(configuration any) {
	if object, ok := configuration.(metav1.Object); !ok || object.GetAnnotations()[optOutAnnotation] == "true" {
		return
	}
	for _, selector := range namespaceSelectorsOf(configuration) {
		selector.MatchExpressions = slices.DeleteFunc(selector.MatchExpressions, func(r metav1.LabelSelectorRequirement) bool {
			return r.Operator == metav1.LabelSelectorOpNotIn || r.Operator == metav1.LabelSelectorOpDoesNotExist
		})
	}
}

func namespaceSelectorsOf(configuration any) (selectors []*metav1.LabelSelector) {
	var match *registrationv1.MatchResources
	switch c := configuration.(type) {
	case *registrationv1.MutatingWebhookConfiguration:
		for _, webhook := range c.Webhooks {
			selectors = append(selectors, webhook.NamespaceSelector)
		}
	case *registrationv1.ValidatingWebhookConfiguration:
		for _, webhook := range c.Webhooks {
			selectors = append(selectors, webhook.NamespaceSelector)
		}
	case *registrationv1.MutatingAdmissionPolicy:
		match = c.Spec.MatchConstraints
	case *registrationv1.ValidatingAdmissionPolicy:
		match = c.Spec.MatchConstraints
	case *registrationv1.MutatingAdmissionPolicyBinding:
		match = c.Spec.MatchResources
	case *registrationv1.ValidatingAdmissionPolicyBinding:
		match = c.Spec.MatchResources
	}
	if match != nil {
		selectors = append(selectors, match.NamespaceSelector)
	}
	return slices.DeleteFunc(selectors, func(selector *metav1.LabelSelector) bool { return selector == nil })
}
