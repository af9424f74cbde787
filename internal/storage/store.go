package storage

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Folder is where one resource's objects are kept.
type Folder struct {
	*objects.Store
	// Prefix starts all of its keys, below the root. PrefixOf returns what starts those of one scope.
	Prefix   string
	PrefixOf func(scope.Scope) string
	// CheckTakes, if set, may refuse any new object.
	CheckTakes func(context.Context) error
}

// Store is upstream's storage for one resource, in whichever tenant a request is.
// The embedded methods, such as Stats, take no key and speak for the whole server.
type Store struct {
	storage.Interface
	tenancy  *Tenancy
	resource schema.GroupResource
	// prefix starts the keys that upstream makes.
	prefix string
	// platform is empty for a resource that only projects have.
	platform, projects Folder
}

// NewStore takes the prefix of the keys that upstream makes, and the folders that they stand for.
func (t *Tenancy) NewStore(resource schema.GroupResource, prefix string, platform, projects Folder) *Store {
	return &Store{Interface: cmp.Or(platform.Store, projects.Store), tenancy: t, resource: resource, prefix: prefix, platform: platform, projects: projects}
}

// locate returns the stored key of a key that upstream made.
func (s *Store) locate(ctx context.Context, key string, recursive bool) (Folder, string, error) {
	key, err := storage.PrepareKey(s.prefix+"/", key, recursive)
	if err != nil {
		return Folder{}, "", err
	}
	rest := strings.TrimPrefix(key, s.prefix)
	in, isScoped := scope.From(ctx)
	switch {
	case isScoped:
		rest, err = s.confine(in, rest)
	case s.platform.Store != nil && kinds.ClassOf(s.resource) == kinds.PlatformWide:
		in = scope.ForPlatform()
	default:
		in, rest, err = locateForCRDCleanup(ctx, rest)
	}
	folder := s.platform
	if in.Type == scope.Project {
		folder = s.projects
	}
	if err != nil || folder.Store == nil {
		return folder, "", cmp.Or(err, fmt.Errorf("refusing to touch %s outside a project", s.resource))
	}
	folder.Store = folder.For(ctx)
	return folder, folder.PrefixOf(in) + rest, in.Validate()
}

// confine makes "all namespaces" mean an organization's own, in its context. The guard has refused
// any request that names another namespace, but a field selector can still put one in the key.
func (s *Store) confine(in scope.Scope, rest string) (string, error) {
	own := "/" + tenants.Namespace(in.Name) + "/"
	switch {
	case in.IsAllProjects():
		return "", apistatus.Errorf(http.StatusMethodNotAllowed, "all projects can only be listed and watched")
	case in.Type != scope.Organization, s.resource.Group != kinds.RBACGroup, strings.HasPrefix(rest, own):
		return rest, nil
	case rest == "/":
		return own, nil
	default:
		return "", apistatus.Errorf(http.StatusForbidden, "this context holds only the namespace %s", tenants.Namespace(in.Name))
	}
}

// locateMany is locate for a list or a watch, and may change its options.
func (s *Store) locateMany(ctx context.Context, key string, opts *storage.ListOptions) (*objects.Store, string, error) {
	if !request.Scope(ctx).IsAllProjects() {
		folder, key, err := s.locate(ctx, key, opts.Recursive)
		return folder.Store, key, err
	}
	// No one prefix stands for a namespace or a name in every project, so each stored key is tested.
	namespace, name := strings.Trim(strings.TrimPrefix(key, s.prefix), "/"), ""
	if !opts.Recursive {
		namespace, name = path.Split(namespace)
		namespace = strings.TrimSuffix(namespace, "/")
	}
	if objects.LensOf(ctx) != nil {
		// Upstream took those from a selector, which is about the objects as they are shown.
		namespace, name = "", ""
	}
	opts.Recursive = true
	return s.projects.For(ctx).Where(func(at keys.Location, _ *mirror.Record) bool {
		return at.Scope().IsProject() && at.Resource == s.resource && (namespace == "" || at.Namespace == namespace) && (name == "" || at.Name == name)
	}), s.projects.Prefix, nil
}

// Get reads one object.
func (s *Store) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	folder, key, err := s.locate(ctx, key, false)
	if err != nil {
		return err
	}
	return folder.Get(ctx, key, opts, out)
}

// GetList reads many.
func (s *Store) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	if custom, isCustom := list.(*unstructured.UnstructuredList); isCustom && isCRDCleanup(ctx) && kinds.ClassOf(s.resource) == kinds.PerProject {
		return s.listForCRDCleanup(ctx, key, opts, custom)
	}
	stored, key, err := s.locateMany(ctx, key, &opts)
	if err != nil {
		return err
	}
	return stored.GetList(ctx, key, opts, list)
}

// Watch follows one object, or many.
func (s *Store) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	stored, key, err := s.locateMany(ctx, key, &opts)
	if err != nil {
		return nil, err
	}
	return stored.Watch(ctx, key, opts)
}
