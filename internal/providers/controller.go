package providers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/deletion"
	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/tenants"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

const (
	controllerName = "providers"
	// countDelay gathers the enrollments that come close together into one write of a Provider's status.
	countDelay = 500 * time.Millisecond
	maxBackoff = time.Minute
)

// Controller keeps the status of Providers and Enrollments, enrolls projects with automatic providers, and deletes the
// Enrollments of a provider that has gone.
type Controller struct {
	*Providers

	// Routed is routed by context.
	Routed *clients.Tenantplane

	queue workqueue.TypedRateLimitingInterface[task]
	// passedOn has, for each provider, the version of its spec that all its projects have been queued for.
	passedOn sync.Map
}

// task is about one project's Enrollment or, with no project, about the Provider.
type task struct{ provider, project string }

// Run is a controllers.Controller.
func (c *Controller) Run(ctx context.Context) {
	inTurn := fairqueue.New(controllerName, func(t task) fairqueue.Owner { return controllers.OwnerOf(c.Directory, scope.ForProject(t.project)) })
	c.queue = workqueue.NewTypedRateLimitingQueueWithConfig(workqueue.NewTypedItemExponentialFailureRateLimiter[task](10*time.Millisecond, maxBackoff),
		workqueue.TypedRateLimitingQueueConfig[task]{DelayingQueue: workqueue.NewTypedDelayingQueueWithConfig(workqueue.TypedDelayingQueueConfig[task]{Queue: inTurn})})
	defer c.queue.ShutDown()
	c.passedOn.Clear()

	defer c.Source.Mirror.Subscribe(func(at keys.Location, _ mirror.Change) {
		if at.Resource == kinds.Providers || c.Source.Mirror.IsMarker(at) {
			c.queue.AddAfter(task{provider: at.Name}, countDelay)
		}
		if c.Source.Mirror.IsMarker(at) {
			c.queue.AddAfter(task{provider: at.Name, project: at.Segment}, controllers.WakeDelay)
		}
	})()
	c.Directory.Projects.OnChange(ctx, func(project string) { c.queueAutomatic(ctx, project) })
	c.Directory.Organizations.OnChange(ctx, func(organization string) {
		if !slices.ContainsFunc(c.roster(ctx).all, isAutomatic) {
			return
		}
		for _, project := range c.Directory.ProjectsOf(organization) { // They inherit its labels.
			c.queueAutomatic(ctx, project.Name)
		}
	})
	for _, name := range append(c.Source.Mirror.Circles(), slices.Collect(maps.Keys(c.roster(ctx).byName))...) {
		c.queue.Add(task{provider: name})
	}
	inTurn.Run(ctx, func(t task) { c.process(ctx, t) })
}

func (c *Controller) queueAutomatic(ctx context.Context, project string) {
	for _, provider := range c.roster(ctx).all {
		if isAutomatic(provider) {
			c.queue.Add(task{provider: provider.Name, project: project})
		}
	}
}

func (c *Controller) process(ctx context.Context, t task) {
	var err error
	if t.project == "" {
		err = c.syncProvider(controllers.AtPlatform(ctx), t.provider)
	} else {
		err = c.syncEnrollment(scope.WithScope(ctx, scope.ForProject(t.project)), t)
	}
	if clients.IgnoreNotFound(err) == nil || ctx.Err() != nil {
		c.queue.Forget(t)
		return
	}
	// A refusal is a project that cannot leave yet.
	if c.queue.NumRequeues(t) == 5 && !apierrors.IsForbidden(err) {
		klog.FromContext(ctx).Error(err, "Cannot reconcile; will retry", "controller", controllerName, "provider", t.provider, "project", t.project)
	}
	c.queue.AddRateLimited(t)
}

func (c *Controller) syncProvider(ctx context.Context, name string) error {
	provider, projects, version := c.roster(ctx).byName[name], c.Source.Mirror.ProjectsIn(name), "gone"
	if provider != nil {
		version = fmt.Sprint(provider.UID, provider.Generation)
	}
	if before, _ := c.passedOn.Swap(name, version); before != version {
		for _, project := range projects {
			c.queue.Add(task{provider: name, project: project})
		}
		if provider != nil && isAutomatic(provider) {
			for _, project := range c.Directory.AllProjects() {
				c.queue.Add(task{provider: name, project: project.Name})
			}
		}
	}
	if provider == nil || provider.Status.Projects == int64(len(projects)) {
		return nil
	}
	_, err := c.Routed.Providers.Patch(ctx, name, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
	return err
}

func (c *Controller) syncEnrollment(ctx context.Context, t task) error {
	project, provider := c.Directory.Cached(scope.ForProject(t.project)), c.roster(ctx).byName[t.provider]
	if project == nil || project.Phase != tenants.Active {
		return nil
	}
	record := c.Source.Mirror.Get(c.enrollmentKey(t.project, t.provider))
	if record == nil {
		if provider == nil || !isAutomatic(provider) || !c.takesNew(project, provider) {
			return nil
		}
		_, err := c.Routed.Enrollments.Create(ctx, &tenantplane.Enrollment{ObjectMeta: metav1.ObjectMeta{Name: t.provider}}, metav1.CreateOptions{})
		return err
	}
	enrollment, err := c.readEnrollment(ctx, record)
	switch {
	case err != nil:
		return err
	case provider == nil || provider.UID != enrollment.Status.ProviderUID:
		return c.deleteIfOrphaned(ctx, enrollment)
	case isAutomatic(provider) && !isOpenTo(project, provider):
		return c.Routed.Enrollments.Delete(ctx, t.provider, deletion.Exactly(enrollment))
	case equality.Semantic.DeepEqual(enrollment.Status, statusOf(enrollment, provider)) && (!isAutomatic(provider) || len(enrollment.Status.Pending) == 0):
		return nil
	default:
		_, err := c.Routed.Enrollments.Patch(ctx, t.provider, types.MergePatchType, []byte("{}"), metav1.PatchOptions{})
		return err
	}
}

// deleteIfOrphaned asks the store itself, since a Provider that cannot be read has not gone.
func (c *Controller) deleteIfOrphaned(ctx context.Context, enrollment *tenantplane.Enrollment) error {
	provider, err := c.Routed.Providers.Get(controllers.AtPlatform(ctx), enrollment.Name, metav1.GetOptions{})
	switch {
	case clients.IgnoreNotFound(err) != nil:
		return err
	case err == nil && provider.UID == enrollment.Status.ProviderUID:
		return errors.New("its Provider has yet to be read")
	default:
		return c.Routed.Enrollments.Delete(ctx, enrollment.Name, deletion.Exactly(enrollment))
	}
}
