package projectapis

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"math"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

// Hash stands for some content.
type Hash [sha256.Size]byte

// APIs are one project's own kinds at one moment. They are shared, and must not be changed.
type APIs struct {
	// Kinds has one for each CRD, served or not.
	Kinds []*Kind

	resources []resources.Resource
	changed   <-chan struct{}
	expires   time.Time // Set if some CRD could not be read.
}

var none = &APIs{}

// OfRequest returns the own kinds of a request's project, as the request has resolved them.
func OfRequest(ctx context.Context) *APIs {
	if apis, ok := request.Resources(ctx).Defined.(*APIs); ok {
		return apis
	}
	return none
}

func (a *APIs) isCurrent(changed <-chan struct{}) bool {
	return a.changed == changed && (a.expires.IsZero() || time.Now().Before(a.expires))
}

// Changed is closed when any of the project's CRDs changes, if it has any.
func (a *APIs) Changed() <-chan struct{} { return a.changed }

// Kind returns nil if the project has no such CRD.
func (a *APIs) Kind(resource schema.GroupResource) *Kind {
	for _, kind := range a.Kinds {
		if kind.Resource == resource {
			return kind
		}
	}
	return nil
}

// Owns reports whether a group is the project's. A CRD that cannot be read keeps its group from the platform.
func (a *APIs) Owns(group string) bool {
	return slices.ContainsFunc(a.Kinds, func(k *Kind) bool { return k.Resource.Group == group && (k.IsEstablished() || k.Problem != nil) })
}

// Established returns the kinds that are served.
func (a *APIs) Established() []*Kind {
	return slices.DeleteFunc(slices.Clone(a.Kinds), func(k *Kind) bool { return !k.IsEstablished() })
}

// Resources is for the resolver.
func (a *APIs) Resources() []resources.Resource { return a.resources }

// Extend adds the project's kinds to the platform's admin, edit or view. Aggregation cannot,
// since those roles are shared, and would tell every project of every other's groups.
func (a *APIs) Extend(role *rbacv1.ClusterRole) *rbacv1.ClusterRole {
	verbs := verbsOfRoles[role.Name]
	if isProjects := role.Annotations[scope.ProjectAnnotation] != ""; isProjects || verbs == nil || len(a.Kinds) == 0 {
		return role
	}
	var added []rbacv1.PolicyRule
	for _, kind := range a.Established() {
		name := kind.Resource.Resource
		added = append(added, rbacv1.PolicyRule{APIGroups: []string{kind.Resource.Group}, Resources: []string{name, name + "/status", name + "/scale"}, Verbs: verbs})
	}
	return &rbacv1.ClusterRole{ObjectMeta: role.ObjectMeta, Rules: append(added, role.Rules...)}
}

var (
	readVerbs = []string{"get", "list", "watch"}
	allVerbs  = []string{"delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"}

	verbsOfRoles = map[string][]string{"admin": allVerbs, "edit": allVerbs, "view": readVerbs}
)

// Kind is the summary of one CRD. If it has a Problem, only Resource is set.
type Kind struct {
	Resource schema.GroupResource
	Problem  error

	UID        types.UID
	Generation int64
	// Requested are the names in its spec. Accepted are empty until the server has found them free.
	Requested, Accepted apiextensionsv1.CustomResourceDefinitionNames
	IsNamespaced        bool
	Versions            []Version
	IsDeleting          bool
	// AwaitsCleanup is true while it is being deleted, and has the server's finalizer.
	AwaitsCleanup bool
	// Hash is the same for CRDs that are served in the same way, in any project.
	Hash Hash
	Cost Cost

	// conditions stands for those that the server sets. Their text is a client's to write, so it is not kept.
	conditions Hash
	record     *mirror.Record
}

// Version is one version of a kind.
type Version struct {
	Name                                     string
	IsServed, IsStorage, HasStatus, HasScale bool
}

func (k *Kind) fillFrom(crd *apiextensionsv1.CustomResourceDefinition) error {
	cost, _, err := Measure(crd, math.MaxInt64)
	if err != nil {
		return err
	}
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(apiextensionsv1.CustomResourceDefinition{
		Spec: crd.Spec, Status: apiextensionsv1.CustomResourceDefinitionStatus{AcceptedNames: crd.Status.AcceptedNames},
	}); err != nil {
		return err
	}
	k.UID, k.Generation, k.Hash, k.Cost = crd.UID, crd.Generation, Hash(hash.Sum(nil)), cost
	k.Requested, k.Accepted, k.conditions = crd.Spec.Names, crd.Status.AcceptedNames, digestOf(crd.Status.Conditions)
	k.IsNamespaced, k.IsDeleting = crd.Spec.Scope == apiextensionsv1.NamespaceScoped, crd.DeletionTimestamp != nil
	k.AwaitsCleanup = k.IsDeleting && slices.Contains(crd.Finalizers, apiextensionsv1.CustomResourceCleanupFinalizer)
	for _, v := range crd.Spec.Versions {
		k.Versions = append(k.Versions, Version{
			Name: v.Name, IsServed: v.Served, IsStorage: v.Storage,
			HasStatus: v.Subresources != nil && v.Subresources.Status != nil, HasScale: v.Subresources != nil && v.Subresources.Scale != nil,
		})
	}
	return nil
}

// IsEstablished does not read the condition of that name, which a client may write.
func (k *Kind) IsEstablished() bool { return k.Accepted.Plural != "" }

// Serves reports whether clients may use a version.
func (k *Kind) Serves(version string) bool {
	return slices.ContainsFunc(k.Versions, func(v Version) bool { return v.Name == version && v.IsServed })
}

// AsStored returns the kind in its storage version, which the server itself may use even if clients may not.
func (k *Kind) AsStored() catalog.Resource {
	return k.resourceIn(k.Versions[slices.IndexFunc(k.Versions, func(v Version) bool { return v.IsStorage })])
}

// Verbs returns those that discovery lists.
func (k *Kind) Verbs() []string {
	if k.IsDeleting {
		return []string{"delete", "deletecollection", "get", "list", "watch"}
	}
	return allVerbs
}

func (k *Kind) resourceIn(version Version) catalog.Resource {
	return catalog.Resource{
		GroupVersionResource: k.Resource.WithVersion(version.Name), Kind: k.Accepted.Kind, Singular: k.Accepted.Singular, ShortNames: k.Accepted.ShortNames,
		Namespaced: k.IsNamespaced, Verbs: k.Verbs(), HasStatus: version.HasStatus,
	}
}

// resolved returns the kind in each version, the stored one first.
func (k *Kind) resolved() (versions []resources.Resource) {
	if !k.IsEstablished() {
		return []resources.Resource{{Listing: resources.Listing{GroupVersionResource: k.Resource.WithVersion("")}, Origin: resources.Project, Exists: true}}
	}
	for _, version := range k.Versions {
		r := resources.Resource{
			Listing: k.resourceIn(version), Origin: resources.Project, IsListed: version.IsServed, Exists: true, StorageVersion: k.AsStored().Version,
		}
		if version.IsStorage {
			versions = slices.Insert(versions, 0, r)
		} else {
			versions = append(versions, r)
		}
	}
	return versions
}
