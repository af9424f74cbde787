package lifecycle

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/kubernetes/pkg/controller/namespace/deletion"

	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/allprojects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// admissionLag lets every replica see that a namespace is going, and refuse new objects, before it is emptied.
const admissionLag = 200 * time.Millisecond

// NewTerminatingNamespaces returns an informer of the namespaces that are being deleted, in every tenant.
// Each name is joined to its project, which is empty for the platform's. The caller runs it.
func NewTerminatingNamespaces(source objects.Source) clients.Informer[*corev1.Namespace] {
	feed := objects.Feed[*corev1.Namespace]{
		Resource: kinds.Namespaces,
		Only:     isDeleting[*corev1.Namespace],
		Trim: func(namespace *corev1.Namespace, at keys.Location) {
			namespace.Status = corev1.NamespaceStatus{}
			namespace.ObjectMeta = metav1.ObjectMeta{
				Name:            allprojects.JoinName(at.Scope().Name, at.Name),
				ResourceVersion: namespace.ResourceVersion, DeletionTimestamp: namespace.DeletionTimestamp,
			}
		},
	}
	return clients.NewInformer(objects.ListWatch(source, feed), &corev1.Namespace{}, kinds.Namespaces, nil)
}

func (c *Controllers) runNamespaces(ctx context.Context) {
	var running sync.WaitGroup
	// With a queue of its own, an organization's deletion waits for no project's namespaces.
	for name, ofPlatform := range map[string]bool{"platform-namespace": true, "project-namespace": false} {
		running.Go(func() {
			loop[*corev1.Namespace]{
				name: name, informer: c.Terminating, delay: admissionLag, reconcile: c.emptyNamespace, ownerOf: c.ownerOfNamespace,
				wakeOn: func(ctx context.Context, wake func(string)) {
					c.onProgress(ctx, func(at keys.Location) { wake(allprojects.JoinName(at.Scope().Name, at.Namespace)) })
					wakeAllWhenAPIsChange(ctx, c, c.Terminating, wake)
					c.wakeNamespacesOfDeletedProjects(ctx, wake)
				},
				needs: func(n *corev1.Namespace) bool {
					project, _ := allprojects.SplitName(n.Name)
					return ofPlatform == (project == "") && slices.Contains(n.Spec.Finalizers, corev1.FinalizerKubernetes)
				},
			}.run(ctx)
		})
	}
	running.Wait()
}

func (c *Controllers) wakeNamespacesOfDeletedProjects(ctx context.Context, wake func(string)) {
	c.Directory.Projects.OnChange(ctx, func(name string) {
		if project, err := c.Directory.Projects.Get(name); err == nil && isDeleting(project) {
			root := c.Source.Mirror.Root
			records, _ := c.Source.Mirror.List(mirror.Prefix(root.Prefix(kinds.Namespaces, scope.ForProject(name), "")))
			for _, record := range records {
				wake(allprojects.JoinName(name, root.Parse(record.Key).Name))
			}
		}
	})
}

func (c *Controllers) ownerOfNamespace(namespace *corev1.Namespace) fairqueue.Owner {
	project, name := allprojects.SplitName(namespace.Name)
	if project != "" {
		return c.ownerOf(scope.ForProject(project))
	}
	if organization, ok := tenants.OrganizationOf(name); ok {
		return fairqueue.Owner{Group: organization}
	}
	return fairqueue.Owner{Part: name}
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
	if tenant := c.Directory.Cached(s); tenant != nil && tenant.Phase.IsDeleting() && (undiscovered != nil || c.holdsContent(ctx, resources)) {
		return errWaiting // The project's deletion changes its status when it moves on.
	}
	resources = slices.DeleteFunc(resources, func(r catalog.Resource) bool { return !r.Namespaced })
	d := doomed{scope: s, namespace: name, key: c.Source.Mirror.Root.Prefix(kinds.Namespaces, s, "") + name}
	if err := c.deleteForATurn(ctx, d, resources); err != nil {
		return err
	}

	// The deleter exits the process if it is given no resources. This one has no verbs, so it is passed over.
	lists := []*metav1.APIResourceList{{GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: kinds.Namespaces.Resource}}}}
	for _, r := range resources {
		lists = append(lists, &metav1.APIResourceList{
			GroupVersion: r.GroupVersion().String(), APIResources: []metav1.APIResource{{Name: r.Resource, Verbs: r.Verbs}},
		})
	}
	// Its constructor would log the error; only the deletion should see it.
	var discoveryErr error
	deleter := deletion.NewNamespacedResourcesDeleter(ctx, c.Routed.CoreV1().Namespaces(), c.Metadata, nil,
		func() ([]*metav1.APIResourceList, error) { return lists, discoveryErr }, corev1.FinalizerKubernetes)
	discoveryErr = undiscovered

	err := deleter.Delete(ctx, name)
	if remaining := (*deletion.ResourcesRemainingError)(nil); errors.As(err, &remaining) {
		return c.howToWait(d, resources)
	}
	return err
}
