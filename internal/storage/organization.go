package storage

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/tenantplane/tenantplane/internal/kube/apistatus"
	"github.com/tenantplane/tenantplane/internal/request"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/tenants"
	resourcemanager "github.com/tenantplane/tenantplane/pkg/apis/resourcemanager/v1alpha1"
	"github.com/tenantplane/tenantplane/pkg/scope"
)

func organizationFrom(ctx context.Context) (string, bool) {
	s := request.Scope(ctx)
	return s.Name, s.Type == scope.Organization
}

// organizationProjects shows an organization's context only its own Projects.
// Admission gives a new one its label, and keeps the label from changing.
type organizationProjects struct {
	storage.Interface
	stored *objects.Store // What Interface wraps.
}

func checkOwnProject(ctx context.Context, key string, obj runtime.Object) error {
	project := obj.(metav1.Object)
	organization, narrowed := organizationFrom(ctx)
	if narrowed && project.GetResourceVersion() != "" && project.GetLabels()[resourcemanager.OrganizationLabel] != organization {
		return storage.NewKeyNotFoundError(key, 0)
	}
	return nil
}

func ownProjectsOnly(ctx context.Context, opts storage.ListOptions) storage.ListOptions {
	if organization, narrowed := organizationFrom(ctx); narrowed {
		own, _ := labels.SelectorFromValidatedSet(labels.Set{resourcemanager.OrganizationLabel: organization}).Requirements()
		opts.Predicate.Label = opts.Predicate.Label.Add(own...)
	}
	return opts
}

// candidates spares an organization the decoding of every other's Projects. The label selector still decides.
func (s organizationProjects) candidates(ctx context.Context) *objects.Store {
	organization, narrowed := organizationFrom(ctx)
	if !narrowed {
		return s.stored
	}
	label := []byte(strconv.Quote(organization))
	return s.stored.Where(func(_ keys.Location, record *mirror.Record) bool { return objects.MayContain(record, label) })
}

func (s organizationProjects) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	if err := s.Interface.Get(ctx, key, opts, out); err != nil {
		return err
	}
	return checkOwnProject(ctx, key, out)
}

func (s organizationProjects) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	return s.candidates(ctx).GetList(ctx, key, ownProjectsOnly(ctx, opts), list)
}

func (s organizationProjects) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	return s.candidates(ctx).Watch(ctx, key, ownProjectsOnly(ctx, opts))
}

func (s organizationProjects) GuaranteedUpdate(
	ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, tryUpdate storage.UpdateFunc, cached runtime.Object,
) error {
	// Preconditions are checked here, after ownership, as their error quotes the object's UID.
	updateOwn := func(existing runtime.Object, response storage.ResponseMeta) (runtime.Object, *uint64, error) {
		if err := checkOwnProject(ctx, key, existing); err != nil {
			return nil, nil, err
		}
		if err := preconditions.Check(key, existing); err != nil {
			return nil, nil, err
		}
		return tryUpdate(existing, response)
	}
	return s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, nil, updateOwn, cached)
}

func (s organizationProjects) Delete(
	ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	validateOwn := func(ctx context.Context, existing runtime.Object) error {
		if err := checkOwnProject(ctx, key, existing); err != nil {
			return err
		}
		return validate(ctx, existing)
	}
	return s.Interface.Delete(ctx, key, out, preconditions, validateOwn, cached, opts)
}

// organizationNamespace makes "all namespaces" mean the organization's own in its
// context. The scope guard has refused any request that names another namespace, but a
// field selector can still put one in the key.
type organizationNamespace struct {
	storage.Interface
	prefix string
}

func (s organizationNamespace) narrow(ctx context.Context, key string) (string, error) {
	organization, narrowed := organizationFrom(ctx)
	if !narrowed {
		return key, nil
	}
	own := s.prefix + "/" + tenants.Namespace(organization)
	switch {
	case key == s.prefix:
		return own, nil
	case key == own, strings.HasPrefix(key, own+"/"):
		return key, nil
	default:
		return "", apistatus.Errorf(http.StatusForbidden, "this context holds only the namespace %s", tenants.Namespace(organization))
	}
}

func (s organizationNamespace) GetList(ctx context.Context, key string, opts storage.ListOptions, list runtime.Object) error {
	key, err := s.narrow(ctx, key)
	if err != nil {
		return err
	}
	return s.Interface.GetList(ctx, key, opts, list)
}

func (s organizationNamespace) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	key, err := s.narrow(ctx, key)
	if err != nil {
		return nil, err
	}
	return s.Interface.Watch(ctx, key, opts)
}
