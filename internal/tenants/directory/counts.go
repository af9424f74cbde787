package directory

import (
	"context"
	"strconv"
	"sync"
	"time"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/request"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
)

// countTimeout ends the wait for a change that the informer will never be shown, such as one that cannot be read.
const countTimeout = time.Second

// projectCounts counts each organization's projects as the informer sees them come and go.
type projectCounts struct {
	lastChange func(context.Context) (int64, error)

	mu             sync.Mutex
	byOrganization map[string]int64
	// owners is needed because the deletion of a Project that cannot be read names no organization.
	owners   map[string]string
	revision int64 // Of the last change that was counted.
}

func countProjects(projects clients.Informer[*resourcemanager.Project], lastChange func(context.Context) (int64, error)) *projectCounts {
	c := &projectCounts{lastChange: lastChange, byOrganization: map[string]int64{}, owners: map[string]string{}}
	_, err := projects.AddTypedEventHandler(cache.TypedResourceEventHandlerFuncs[*resourcemanager.Project]{
		AddFunc:    func(project *resourcemanager.Project) { c.note(project.Name, project, true) },
		UpdateFunc: func(_, project *resourcemanager.Project) { c.note(project.Name, project, true) },
		DeleteFunc: func(deleted cache.DeletedObject[*resourcemanager.Project]) {
			c.note(deleted.GetName(), deleted.OptionalObj, false)
		},
	})
	utilruntime.Must(err) // It fails only once the informer has stopped.
	return c
}

// note takes the project's last known state, which for one that has gone may be nil.
func (c *projectCounts) note(name string, project *resourcemanager.Project, exists bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if owner, counted := c.owners[name]; counted {
		delete(c.owners, name)
		c.byOrganization[owner]--
		if c.byOrganization[owner] == 0 {
			delete(c.byOrganization, owner)
		}
	}
	if exists {
		c.owners[name] = project.Spec.OwnerRef.Name
		c.byOrganization[project.Spec.OwnerRef.Name]++
	}
	if project != nil {
		revision, _ := strconv.ParseInt(project.ResourceVersion, 10, 64) // Storage wrote it.
		c.revision = max(c.revision, revision)
	}
}

func (c *projectCounts) read(organization string) (count, revision int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.byOrganization[organization], c.revision
}

// CountProjects returns how many projects an organization has, give or take the last few writes.
func (d *Directory) CountProjects(organization string) int64 {
	count, _ := d.counts.read(organization)
	return count
}

// CatchUp waits until the mirror, and the informer of Projects, have every write that was acknowledged before the call.
func (d *Directory) CatchUp(ctx context.Context) error {
	lastChange, err := d.counts.lastChange(ctx)
	if err != nil {
		return err
	}
	defer request.Pause(ctx)()
	_ = wait.PollUntilContextTimeout(ctx, time.Millisecond, countTimeout, true, func(context.Context) (bool, error) {
		_, revision := d.counts.read("")
		return revision >= lastChange, nil
	})
	return nil
}
