package bootstrap

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/tenants"
)

// templatesLabelled is the ConfigMap that records that LabelTemplates has run.
const templatesLabelled = "tenantplane-templates-labelled"

// LabelTemplates labels the templates that release 2's plans name. It does so once for a database:
// later, a plan may name a project that nobody meant to be copied.
func LabelTemplates(ctx context.Context, platform kubernetes.Interface, own *clients.Tenantplane) error {
	records := platform.CoreV1().ConfigMaps(metav1.NamespaceSystem)
	if _, err := records.Get(ctx, templatesLabelled, metav1.GetOptions{}); !apierrors.IsNotFound(err) {
		return err
	}
	plans, err := own.Plans.List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	label := clients.MetadataPatch{Labels: labels.Set{tenants.TemplateLabel: "true"}}
	for _, plan := range plans.Items {
		if plan.Spec.Template == "" {
			continue
		}
		switch _, err := own.Projects.Patch(ctx, plan.Spec.Template, types.MergePatchType, label.JSON(), metav1.PatchOptions{}); {
		case err == nil:
			klog.FromContext(ctx).Info("Labelled a plan's template", "plan", plan.Name, "project", plan.Spec.Template)
		case !apierrors.IsNotFound(err):
			return err
		}
	}
	_, err = records.Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: templatesLabelled}}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
