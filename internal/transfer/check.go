package transfer

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/discovery"

	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// check finds everything that stands in an import's way.
type check struct {
	*Import
	blockers Report
	// existing has the target's objects, of the kinds that were listed.
	existing map[id]existing
	// listed says, for each kind that has been tried, whether the target could list it.
	listed map[schema.GroupVersionKind]bool
}

type existing struct {
	uid        types.UID
	isDeleting bool
	unfinished string
}

// Check writes nothing. If anything stands in the way, its error is Problems that list it all.
func Check(ctx context.Context, snapshot *Snapshot, to Client, options ImportOptions) (*Import, error) {
	i, err := newImport(snapshot, to, options)
	if err != nil {
		return nil, err
	}
	c := &check{Import: i, existing: map[id]existing{}, listed: map[schema.GroupVersionKind]bool{}}
	c.checkPlacement()
	if to.Scope.IsProject() {
		c.checkNamespaces(ctx)
	}
	// The steps grow by the CRDs that turn out to be needed.
	for at := 0; at < len(c.steps); at++ {
		kind := *c.steps[at].kind
		switch err := c.list(ctx, kind); {
		case c.lacksDefinitionOf(ctx, kind) && c.addDefinitionOf(kind):
		case apierrors.IsNotFound(err) && (c.addDefinitionOf(kind) || c.checkProviderOf(kind)):
		case apierrors.IsNotFound(err):
			c.blockers.Add("%s has no kind %s in version %s: %s", to.Scope, kind.Resource, kind.Version, wayOn(kind))
		case err != nil:
			c.blockers.Add("cannot see which %s exist: %v", kind.Resource, err)
		}
	}
	c.findOwners(ctx)
	if err := c.checkExisting(ctx); err != nil {
		return nil, err
	}
	c.noteLostOwners()
	c.noteMembers(ctx, true)
	c.checkProviders(ctx)
	c.checkGrants(ctx)
	c.tryDefinitions(ctx)
	if to.Scope.IsProject() {
		c.checkLimits(ctx, to, to.Scope.Name)
	}
	return i, cmp.Or(ctx.Err(), c.blockers.AsError("cannot import into "+to.Scope.String()))
}

// CheckForNewProject is as much of Check as can be done before the project exists. Its result cannot be run.
func CheckForNewProject(ctx context.Context, snapshot *Snapshot, to Client, project *resourcemanager.Project, options ImportOptions) (*Import, error) {
	i, err := newImport(snapshot, to, options)
	if err != nil {
		return nil, err
	}
	platform, parent := to.In(scope.ForPlatform()), to.In(scope.ForOrganization(project.Spec.OwnerRef.Name))
	c := &check{Import: i, existing: map[id]existing{{resource: kinds.Namespaces, name: metav1.NamespaceDefault}: {}}}
	c.checkPlacement()
	c.addMissingNamespaces()
	checked := sets.New[*Kind]()
	// With the filter on, the platform does not tell a customer what it serves. Check then does, once the project exists.
	isTold := isServed(platform.Kube.Discovery(), Kind{Resource: kinds.Namespaces.Resource, Version: "v1"})
	for _, s := range c.steps {
		if checked.Has(s.kind) {
			continue
		}
		// Whether it may have definitions depends on its organization's labels too, so that is checked once it exists.
		if isTold && !kinds.IsDefinition(s.resource) && !isServed(platform.Kube.Discovery(), *s.kind) && !c.addDefinitionOf(*s.kind) {
			c.blockers.Add("%s would have no kind %s in version %s: %s", to.Scope, s.resource, s.kind.Version, wayOn(*s.kind))
		}
		if enrollment := c.providerOf(*s.kind); enrollment != nil && !options.WithMembers && !c.wasAutomatic(enrollment) {
			c.blockers.Add("%s are for the projects that have enabled the provider %s: add --with-members, or --exclude %[1]s", s.resource, enrollment.name)
		}
		checked.Insert(s.kind)
	}
	c.findOwners(ctx)
	c.noteLostOwners()
	c.noteMembers(ctx, false)
	isReserved := func(key string) bool { return strings.HasPrefix(key, tenants.ReservedPrefix) }
	if slices.ContainsFunc(slices.Collect(maps.Keys(labels.Merge(project.Labels, project.Annotations))), isReserved) {
		c.Notes.Add("the project may have limits of its own, so they are checked only once it exists")
	} else if exists, _ := parent.Exists(ctx); exists {
		c.checkLimits(ctx, parent, tenantplane.NewProjectUsage)
	}
	return i, c.blockers.AsError("cannot import into " + to.Scope.String())
}

func wayOn(lacking Kind) string {
	without := "to go without them, export or copy with --exclude " + lacking.Resource
	if kinds.IsBuiltInGroup(lacking.groupResource().Group) {
		return without
	}
	return "install its CRD or, " + without
}

// isServed is true in doubt, which the check of the real project then settles.
func isServed(platform discovery.DiscoveryInterface, kind Kind) bool {
	served, err := platform.ServerResourcesForGroupVersion(kind.GroupVersionKind().GroupVersion().String())
	if err != nil {
		return !apierrors.IsNotFound(err)
	}
	return kinds.ClassOf(kind.groupResource()) == kinds.PerProject &&
		slices.ContainsFunc(served.APIResources, func(r metav1.APIResource) bool { return r.Name == kind.groupResource().Resource })
}

// list notes the target's objects of a kind. It fails only the first time.
func (c *check) list(ctx context.Context, kind Kind) error {
	if _, isTried := c.listed[kind.GroupVersionKind()]; isTried || c.listed == nil {
		return nil
	}
	err := c.eachStored(ctx, kind, asNames, func(object *unstructured.Unstructured) error {
		c.existing[idOf(kind, object)] = existing{
			uid: object.GetUID(), isDeleting: object.GetDeletionTimestamp() != nil, unfinished: object.GetAnnotations()[unfinishedAnnotation],
		}
		return nil
	})
	c.listed[kind.GroupVersionKind()] = err == nil
	return err
}

// eachStored visits the target's objects of a kind, in the namespaces that the import is for.
func (i *Import) eachStored(ctx context.Context, kind Kind, accept string, visit func(*unstructured.Unstructured) error) (err error) {
	namespaces := []string{""}
	if len(i.options.Namespaces) > 0 && kind.groupResource() != kinds.Namespaces && i.isNamespaced(kind) {
		// The caller may have a role in only these.
		namespaces = i.options.Namespaces
	}
	for _, namespace := range namespaces {
		_, failure := i.to.each(ctx, listing{kind: kind, namespace: namespace, accept: accept}, func(object *unstructured.Unstructured) error {
			if isPlatforms(kind, object) {
				return nil
			}
			return visit(object)
		})
		err = cmp.Or(err, failure)
	}
	return err
}

func (i *Import) isNamespaced(kind Kind) bool {
	resource := kind.groupResource()
	return slices.ContainsFunc(i.steps, func(s *step) bool { return s.resource == resource && s.namespace != "" })
}

// checkPlacement finds a file that was written with no namespace, or with one too many. A custom kind is judged by its other objects.
func (c *check) checkPlacement() {
	namespaced := sets.New[*Kind]()
	for _, s := range c.steps {
		if s.namespace != "" || kinds.IsBuiltInGroup(s.resource.Group) {
			namespaced.Insert(s.kind)
		}
	}
	for _, s := range c.steps {
		isWholeProjects := s.resource == kinds.Namespaces || s.resource == kinds.ClusterRoles || s.resource == kinds.ClusterRoleBindings || kinds.IsDefinition(s.resource)
		switch {
		case isWholeProjects && s.namespace != "":
			c.blockers.Add("%s can be in no namespace: remove its metadata.namespace", s.id)
		case !isWholeProjects && s.namespace == "" && namespaced.Has(s.kind):
			c.blockers.Add("%s has no metadata.namespace", s.id)
		}
	}
}

func (c *check) checkNamespaces(ctx context.Context) {
	if err := c.list(ctx, Kind{Resource: kinds.Namespaces.Resource, Version: "v1", Kind: "Namespace"}); err != nil {
		// A caller with a role in one namespace cannot list them, and may leave the Namespace itself out with --kind.
		if slices.ContainsFunc(c.steps, func(s *step) bool { return s.resource == kinds.Namespaces }) {
			c.blockers.Add("cannot see which namespaces exist: %v", err)
		}
		return
	}
	c.addMissingNamespaces()
}

// addMissingNamespaces imports a namespace that was not chosen, if its objects were.
func (c *check) addMissingNamespaces() {
	for _, s := range c.steps {
		home := id{resource: kinds.Namespaces, name: s.namespace}
		switch there, exists := c.existing[home]; {
		case s.namespace == "", c.byID[home] != nil:
		case there.isDeleting:
			c.blockers.Add("%s is being deleted: wait until it has gone", home)
		case exists:
		case c.snapshot.byID[home] != nil:
			c.add(c.snapshot.byID[home])
		default:
			c.blockers.Add("%s is neither in the project nor among the objects to import", home)
		}
	}
}

func (c *check) checkGrants(ctx context.Context) {
	type question struct {
		verb     string
		resource schema.GroupResource
	}
	namespaces := map[question]sets.Set[string]{}
	for _, s := range c.steps {
		q := question{verb: "update", resource: s.resource}
		if s.action == create {
			q.verb = "create"
		}
		if s.action == keep || !c.listed[s.kind.GroupVersionKind()] {
			continue
		}
		if namespaces[q] == nil {
			namespaces[q] = sets.New[string]()
		}
		namespaces[q].Insert(s.namespace)
	}
	for q, places := range namespaces {
		// One yes for the whole project spares a question for each of its namespaces.
		if c.to.Scope.IsProject() && c.to.refusalOf(ctx, q.verb, q.resource, "") == "" {
			continue
		}
		for namespace := range places {
			if refusal := c.to.refusalOf(ctx, q.verb, q.resource, namespace); refusal != "" {
				c.blockers.Add("you cannot %s %s in %s: %s", q.verb, q.resource, cmp.Or(namespace, c.to.Scope.String()), refusal)
			}
		}
	}
}

// checkLimits counts new objects only. The server still holds every write to the real limits.
func (c *check) checkLimits(ctx context.Context, ask Client, name string) {
	used, err := ask.Usages.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		c.Notes.Add("the project's limits were not checked: %v", err)
		return
	}
	var bytes int64
	more := map[string]int64{}
	for _, s := range c.steps {
		isInBackend := slices.ContainsFunc(used.Backends, func(served tenantplane.ServedResource) bool { return served.Resource == s.kind.Resource })
		if s.action == create && !isInBackend {
			bytes += s.storedSize
			more[s.kind.Resource]++
		}
	}
	onPlan := ""
	if used.Plan != "" {
		onPlan = ", on the plan " + used.Plan
	}
	if bytes > 0 && used.Bytes+bytes > used.BytesLimit {
		c.blockers.Add("%d more bytes, with the %d in use, would pass the limit of %d%s", bytes, used.Bytes, used.BytesLimit, onPlan)
	}
	for resource, count := range more {
		held := tenantplane.ResourceUsage{ObjectsLimit: used.ObjectsLimit}
		if at := slices.IndexFunc(used.Resources, func(r tenantplane.ResourceUsage) bool { return r.Resource == resource }); at >= 0 {
			held = used.Resources[at]
		}
		if held.Objects+count > held.ObjectsLimit {
			c.blockers.Add("%d more %s, with the %d in use, would pass the limit of %d%s", count, resource, held.Objects, held.ObjectsLimit, onPlan)
		}
	}
}
