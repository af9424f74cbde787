package deletion

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	upstream "k8s.io/kubernetes/pkg/controller/namespace/deletion"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/resources"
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
		Only:     controllers.IsDeleting[*corev1.Namespace],
		MayBe:    objects.MayBeOwnedOrDeleting,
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

// Namespaces empties those that are being deleted.
type Namespaces struct {
	Emptier
	// Terminating is from NewTerminatingNamespaces, and Routed is routed by context.
	Terminating clients.Informer[*corev1.Namespace]
	Routed      corev1client.NamespaceInterface
}

// Controllers gives the platform a queue of its own, so that an organization's deletion waits for no project's namespaces.
func (c Namespaces) Controllers() []controllers.Controller {
	return []controllers.Controller{c.loop("platform-namespace", true).Run, c.loop("project-namespace", false).Run, c.runDeletionAges}
}

func (c Namespaces) loop(name string, ofPlatform bool) controllers.Loop[*corev1.Namespace] {
	return controllers.Loop[*corev1.Namespace]{
		Name: name, Informer: c.Terminating, Delay: admissionLag, Reconcile: c.emptyNamespace, OwnerOf: c.ownerOfNamespace,
		WakeOn: func(ctx context.Context, wake func(string)) {
			c.OnProgress(ctx, func(at keys.Location) { wake(allprojects.JoinName(at.Scope().Name, at.Namespace)) })
			c.OnAPIChange(ctx, c.Terminating.GetStore(), wake)
			c.wakeNamespacesOfDeletedProjects(ctx, wake)
		},
		Needs: func(n *corev1.Namespace) bool {
			project, _ := allprojects.SplitName(n.Name)
			return ofPlatform == (project == "") && slices.Contains(n.Spec.Finalizers, corev1.FinalizerKubernetes)
		},
	}
}

func (c Namespaces) wakeNamespacesOfDeletedProjects(ctx context.Context, wake func(string)) {
	c.Directory.Projects.OnChange(ctx, func(name string) {
		if project, err := c.Directory.Projects.Get(name); err == nil && controllers.IsDeleting(project) {
			root := c.Source.Mirror.Root
			records, _ := c.Source.Mirror.List(mirror.Prefix(root.Prefix(kinds.Namespaces, scope.ForProject(name), "")))
			for _, record := range records {
				wake(allprojects.JoinName(name, root.Parse(record.Key).Name))
			}
		}
	})
}

func (c Namespaces) ownerOfNamespace(namespace *corev1.Namespace) fairqueue.Owner {
	project, name := allprojects.SplitName(namespace.Name)
	if project != "" {
		return controllers.OwnerOf(c.Directory, scope.ForProject(project))
	}
	if organization, ok := tenants.OrganizationOf(name); ok {
		return fairqueue.Owner{Group: organization}
	}
	return fairqueue.Owner{Part: name}
}

// emptyNamespace leaves it to upstream's deleter to write the conditions and remove the finalizer. Its every request carries ctx, and so the scope.
func (c Namespaces) emptyNamespace(ctx context.Context, namespace *corev1.Namespace) error {
	s := scope.ForPlatform()
	project, name := allprojects.SplitName(namespace.Name)
	if project != "" {
		s = scope.ForProject(project)
	}
	ctx = scope.WithScope(ctx, s)

	held, undiscovered := c.Held(ctx, s)
	if tenant := c.Directory.Cached(s); tenant != nil && tenant.Phase.IsDeleting() && (undiscovered != nil || c.holdsContent(ctx, held)) {
		return controllers.ErrWaiting // The project's deletion changes its status when it moves on.
	}
	held = slices.DeleteFunc(held, func(r resources.Resource) bool { return !r.Namespaced })
	_, outcome := c.Empty(ctx, Holder{Scope: s, Namespace: name, Key: c.Source.Mirror.Root.Prefix(kinds.Namespaces, s, "") + name}, held)
	if errors.Is(outcome, controllers.ErrUnfinished) {
		return outcome
	}
	// The deleter exits the process if it is given no resources. This one has no verbs, so it is passed over.
	lists := []*metav1.APIResourceList{{GroupVersion: "v1", APIResources: []metav1.APIResource{{Name: kinds.Namespaces.Resource}}}}
	for _, r := range held {
		lists = append(lists, &metav1.APIResourceList{
			GroupVersion: r.GroupVersion().String(), APIResources: []metav1.APIResource{{Name: r.Resource, Verbs: r.Verbs}},
		})
	}
	// Its constructor would log the error; only the deletion should see it.
	var discoveryErr error
	deleter := upstream.NewNamespacedResourcesDeleter(ctx, c.Routed, c.Client, nil,
		func() ([]*metav1.APIResourceList, error) { return lists, discoveryErr }, corev1.FinalizerKubernetes)
	discoveryErr = undiscovered

	err := deleter.Delete(ctx, name)
	if remaining := (*upstream.ResourcesRemainingError)(nil); errors.As(err, &remaining) {
		return cmp.Or(outcome, controllers.ErrPolling)
	}
	return err
}

// runDeletionAges lets an alert find a stuck deletion with no series per tenant.
func (c Namespaces) runDeletionAges(ctx context.Context) {
	defer metrics.OldestDeletion.Reset()
	wait.UntilWithContext(ctx, func(context.Context) {
		metrics.OldestDeletion.WithLabelValues("Organization").Set(oldestDeletion(c.Directory.Organizations))
		metrics.OldestDeletion.WithLabelValues("Project").Set(oldestDeletion(c.Directory.Projects))
		metrics.OldestDeletion.WithLabelValues("Namespace").Set(oldestDeletion(c.Terminating))
	}, 15*time.Second)
}

func oldestDeletion[T clients.Object](informer clients.Informer[T]) (seconds float64) {
	for _, object := range informer.Deleting() {
		seconds = max(seconds, time.Since(object.GetDeletionTimestamp().Time).Seconds())
	}
	return seconds
}
