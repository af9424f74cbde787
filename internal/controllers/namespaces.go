package controllers

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/controller/namespace/deletion"

	"github.com/tenantplane/tenantplane/internal/kinds"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// admissionLag lets every replica see that a namespace is going, and refuse new objects, before it is emptied.
const admissionLag = 200 * time.Millisecond

func (c *Controllers) runNamespaces(ctx context.Context) {
	informers := map[string]clients.Informer[*corev1.Namespace]{"platform-namespace": c.PlatformNamespaces, "project-namespace": c.ProjectNamespaces}
	var running sync.WaitGroup
	for name, informer := range informers {
		running.Go(func() {
			loop[*corev1.Namespace]{
				name: name, informer: informer, delay: admissionLag, reconcile: c.emptyNamespace,
				needs: func(n *corev1.Namespace) bool {
					return isDeleting(n) && slices.Contains(n.Spec.Finalizers, corev1.FinalizerKubernetes)
				},
			}.run(ctx)
		})
	}
	running.Wait()
}

// emptyNamespace runs upstream's deleter, whose every request carries ctx and so its scope.
func (c *Controllers) emptyNamespace(ctx context.Context, namespace *corev1.Namespace) error {
	s := scope.ForPlatform()
	project, name := allprojects.SplitName(namespace.Name)
	if project != "" {
		s = scope.ForProject(project)
	}
	ctx = scope.WithScope(ctx, s)

	resources, undiscovered := c.contentsOf(ctx, s)
	// The deleter exits the process if it is given no resources. This one has no verbs, so it is passed over.
	lists := []*metav1.APIResourceList{{GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: kinds.Namespaces.Resource}}}}
	for _, r := range resources {
		if r.Namespaced {
			lists = append(lists, &metav1.APIResourceList{
				GroupVersion: r.GroupVersion().String(), APIResources: []metav1.APIResource{{Name: r.Resource, Verbs: r.Verbs}},
			})
		}
	}
	// Its constructor would log the error; only the deletion should see it.
	var discoveryErr error
	deleter := deletion.NewNamespacedResourcesDeleter(ctx, c.Routed.CoreV1().Namespaces(), c.Metadata, nil,
		func() ([]*metav1.APIResourceList, error) { return lists, discoveryErr }, corev1.FinalizerKubernetes)
	discoveryErr = undiscovered

	err := deleter.Delete(ctx, name)
	if remaining := (*deletion.ResourcesRemainingError)(nil); errors.As(err, &remaining) {
		return errWaiting
	}
	return err
}
