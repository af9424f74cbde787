package storage

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"strings"

	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func insertSegment(prefix, key, segment string) string {
	return prefix + "/" + segment + strings.TrimPrefix(key, prefix)
}

// storedPrefix is what the keys of all tenants start with, below the root.
func (s *projectStore) storedPrefix() string {
	if s.isOwn {
		return "/" + keys.OwnFolder
	}
	return s.prefix
}

// locate returns the stored key of a key that upstream made, and whose it is.
func (s *projectStore) locate(ctx context.Context, key string, recursive bool) (string, scope.Scope, error) {
	key, err := storage.PrepareKey(s.prefix+"/", key, recursive)
	if err != nil {
		return "", scope.Scope{}, err
	}
	tenant, ok := scope.From(ctx)
	if s.isOwn && tenant.Type != scope.Project {
		return "", tenant, fmt.Errorf("refusing to touch a project's own %s outside a project", s.resource)
	}
	if !ok {
		return s.locateForCRDCleanup(ctx, key)
	}
	if tenant.IsAllProjects() {
		return "", tenant, apistatus.Errorf(http.StatusMethodNotAllowed, "all projects can only be listed and watched")
	}
	if err := tenant.Validate(); err != nil {
		return "", tenant, err
	}
	if s.isOwn {
		prefix := path.Join(s.storedPrefix(), tenant.Name, s.resource.Group, s.resource.Resource)
		return prefix + strings.TrimPrefix(key, s.prefix), tenant, s.tenancy.checkStillExists(ctx)
	}
	return insertSegment(s.prefix, key, keys.SegmentOf(tenant)), tenant, s.tenancy.checkStillExists(ctx)
}

// inAllProjects returns a view of every project's objects that match a key which upstream made.
// No one prefix stands for a namespace or a name in every project, so each stored key is tested.
func (s *projectStore) inAllProjects(key string, recursive bool) *objects.Store {
	wanted := strings.Trim(strings.TrimPrefix(key, s.prefix), "/")
	namespace, name := wanted, ""
	if !recursive {
		namespace, name = path.Split(wanted)
		namespace = strings.TrimSuffix(namespace, "/")
	}
	return s.stored.Where(func(at keys.Location, _ *mirror.Record) bool {
		return at.Scope().IsProject() && at.Resource == s.resource && (namespace == "" || at.Namespace == namespace) && (name == "" || at.Name == name)
	})
}
