package bootstrap

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// CreateDemo makes an organization and a project of one name, as the user of that name,
// who so becomes their owner.
func CreateDemo(ctx context.Context, loopback *rest.Config, directory *directory.Directory, name string) error {
	config := rest.CopyConfig(loopback)
	config.Impersonate = rest.ImpersonationConfig{UserName: name, Groups: []string{user.SystemPrivilegedGroup}}
	// A restart must not need a write, which a full database would refuse.
	if _, err := directory.AwaitReady(ctx, scope.ForProject(name)); !apierrors.IsNotFound(err) {
		return err
	}
	client, err := clients.NewSet(config)
	if err != nil {
		return err
	}
	named := metav1.ObjectMeta{Name: name}
	_, err = client.Organizations.Create(ctx, &resourcemanager.Organization{ObjectMeta: named}, metav1.CreateOptions{})
	if err != nil && !apierrors.IsAlreadyExists(err) {
		return err
	}
	owned := resourcemanager.ProjectSpec{OwnerRef: resourcemanager.OwnerReference{Name: name}}
	if _, err := client.Projects.Create(ctx, &resourcemanager.Project{ObjectMeta: named, Spec: owned}, metav1.CreateOptions{}); err != nil {
		return err
	}
	_, err = directory.AwaitReady(ctx, scope.ForProject(name))
	return err
}
