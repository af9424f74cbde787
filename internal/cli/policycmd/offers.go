package policycmd

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// addOffer overrules policy where a provider offers the group, and the tenant is not one of those that get it.
func (e *explanation) addOffer(ctx context.Context, platform *clients.Set, in scope.Scope, group string) error {
	all, err := platform.Providers.List(ctx, metav1.ListOptions{})
	if err != nil {
		return clients.IgnoreNotFound(err) // An earlier release has none.
	}
	at := slices.IndexFunc(all.Items, func(provider tenantplane.Provider) bool { return slices.Contains(provider.Spec.Offers, group) })
	if at < 0 {
		return nil
	}
	why, err := whyOffered(ctx, platform, in, &all.Items[at], group)
	if why == "" {
		e.Visible, why = false, "so only its home and the projects that have enabled it are shown and served that, whatever policy says"
	}
	e.Offer = fmt.Sprintf("The provider %s offers %s, %s.", all.Items[at].Name, group, why)
	return err
}

// whyOffered is empty for a tenant that does not get the group.
func whyOffered(ctx context.Context, platform *clients.Set, in scope.Scope, provider *tenantplane.Provider, group string) (string, error) {
	if !in.IsProject() || in.Name == "" {
		return "", nil
	}
	project := platform.In(in)
	used, err := project.Usages.Get(ctx, in.Name, metav1.GetOptions{})
	if err != nil {
		return "", err
	}
	holds := func(held tenantplane.ResourceUsage) bool {
		return held.Objects > 0 && schema.ParseGroupResource(held.Resource).Group == group
	}
	switch enrollment, err := project.Enrollments.Get(ctx, provider.Name, metav1.GetOptions{}); {
	case err != nil && !apierrors.IsNotFound(err):
		return "", err
	case err == nil && enrollment.DeletionTimestamp == nil && enrollment.Status.ProviderUID == provider.UID:
		return "and the project has enabled it", nil
	case used.UID == provider.Status.HomeUID:
		return "and the project is its home", nil
	case slices.ContainsFunc(used.Resources, holds):
		return "and the project keeps that for as long as it holds any of its objects", nil
	default:
		return "", nil
	}
}
