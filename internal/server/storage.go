package server

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/generic"
	genericoptions "k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/storage/value"
	utilfeature "k8s.io/apiserver/pkg/util/feature"

	"github.com/tenantplane/tenantplane/featuregates"
	"github.com/tenantplane/tenantplane/internal/admission"
	"github.com/tenantplane/tenantplane/internal/auth"
	"github.com/tenantplane/tenantplane/internal/controllers/deletion"
	"github.com/tenantplane/tenantplane/internal/customers"
	"github.com/tenantplane/tenantplane/internal/customers/heldnames"
	"github.com/tenantplane/tenantplane/internal/projectapis"
	"github.com/tenantplane/tenantplane/internal/projectapis/stores"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
	"github.com/tenantplane/tenantplane/internal/serving/gate"
	"github.com/tenantplane/tenantplane/internal/storage"
	"github.com/tenantplane/tenantplane/internal/storage/keys"
	"github.com/tenantplane/tenantplane/internal/storage/mirror"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
	"github.com/tenantplane/tenantplane/internal/storage/usage"
	"github.com/tenantplane/tenantplane/internal/tenants/directory"
)

// createMirror also creates everything that reads from the mirror with no request.
func (a *assembly) createMirror() error {
	sizes, err := genericoptions.ParseWatchCacheSizes(a.completed.Etcd.WatchCacheSizes)
	if err != nil {
		return err
	}
	a.usage = usage.NewLedger()
	options := mirror.Options{
		Root:         a.root(),
		OwnerOf:      func(project string, created int64) string { return a.directory.OwnerOf(project, created) },
		Markers:      kinds.Enrollments,
		HistoryBytes: a.options.historyBytes.Value(),
		Bytes:        a.mirrorBytes,
		MayDrop:      storage.MayDrop,
		HintsOf:      objects.HintsOf,
		OnMeasured:   a.usage.Measured,
		Holds: storage.Holds(func(resource schema.GroupResource) bool {
			size, set := sizes[resource]
			return resource == keys.OwnKinds || a.completed.Etcd.EnableWatchCache && (!set || size > 0)
		}),
	}
	if a.embedded != nil {
		options.Embedded = a.embedded
	} else {
		options.CheckStore = func(ctx context.Context) error { return a.store().CheckAgain(ctx, a.installation, a.trust) }
	}
	a.source = objects.Source{Etcd: a.etcd, Mirror: mirror.New(a.etcd.Client, options), TransformerOf: a.transformerOf}
	a.gate = &gate.Gate{Current: a.source.Mirror.Current}
	a.source.Mirror.Subscribe(a.usage.Record)
	a.room = usage.NewRoom(a.usage, a.members.Space())
	a.source.Mirror.Subscribe(a.room.Record)

	a.directory = directory.New(a.platform.Tenantplane, storage.TenantFeeds(a.source), a.options.limits)
	a.ownAPIs = projectapis.NewIndex(a.source, a.directory, utilfeature.DefaultFeatureGate.Enabled(featuregates.ProjectAPIs))
	a.terminating = deletion.NewTerminatingNamespaces(a.source)
	a.namespaces = &admission.Namespaces{Stored: objects.NewReader[corev1.Namespace](a.source, kinds.Namespaces), Client: a.routed.CoreV1().Namespaces()}
	a.rbacStores = auth.NewStores(a.informers.Rbac().V1(), auth.Stored{
		Roles:               objects.NewReader[rbacv1.Role](a.source, kinds.Roles),
		RoleBindings:        objects.NewReader[rbacv1.RoleBinding](a.source, kinds.RoleBindings),
		ClusterRoles:        objects.NewReader[rbacv1.ClusterRole](a.source, kinds.ClusterRoles),
		ClusterRoleBindings: objects.NewReader[rbacv1.ClusterRoleBinding](a.source, kinds.ClusterRoleBindings),
	}, a.routed.RbacV1())
	a.bindings, a.suspensions = auth.NewBindings(a.source, a.rbacStores), customers.NewSuspensions(a.source)
	a.heldNames = heldnames.New(a.source, a.platform.Kube, a.directory)

	// Upstream runs these two for its own RBAC authorizer, which is never asked. They would hold every organization's grants.
	unused := a.informers.Rbac().V1()
	return errors.Join(unused.Roles().Informer().SetTransform(nameOnly), unused.RoleBindings().Informer().SetTransform(nameOnly))
}

func (a *assembly) transformerOf(resource schema.GroupResource) value.Transformer {
	if a.generic.ResourceTransformers == nil {
		return stores.WithCompression(resource, nil)
	}
	return stores.WithCompression(resource, a.generic.ResourceTransformers.TransformerForResource(resource))
}

// stored makes every store that is built from getter keep tenants apart.
func (a *assembly) stored(getter generic.RESTOptionsGetter) generic.RESTOptionsGetter {
	return storage.Using(getter, a.projectStores().Open)
}

func nameOnly(obj any) (any, error) {
	name := func(m metav1.ObjectMeta) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: m.Namespace, Name: m.Name, ResourceVersion: m.ResourceVersion}
	}
	switch object := obj.(type) {
	case *rbacv1.Role:
		return &rbacv1.Role{ObjectMeta: name(object.ObjectMeta)}, nil
	case *rbacv1.RoleBinding:
		return &rbacv1.RoleBinding{ObjectMeta: name(object.ObjectMeta)}, nil
	default:
		return obj, nil
	}
}
