// Package migration runs each StorageVersionMigration over the platform and every project.
package migration

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"

	migrationv1 "k8s.io/api/storagemigration/v1"
	apiextensionsclient "k8s.io/apiextensions-apiserver/pkg/client/clientset/clientset/typed/apiextensions/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/metadata"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/fairqueue"
	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/metrics"
	"github.com/tenantplane/tenantplane/internal/resources"
	"github.com/tenantplane/tenantplane/internal/storage/objects"
)

type storageMigration = migrationv1.StorageVersionMigration

// Migrator needs all of its fields.
type Migrator struct {
	Migrations clients.Informer[*storageMigration]
	Source     objects.Source
	Resolver   *resources.Resolver
	Platform   kubernetes.Interface
	// These two are routed by context.
	Metadata metadata.Interface
	CRDs     apiextensionsclient.CustomResourceDefinitionInterface
	// Afterwards migrates whatever else is kept of a resource, once its objects have been.
	Afterwards func(context.Context, schema.GroupResource) error
}

// Run is a controller.
func (c Migrator) Run(ctx context.Context) {
	defer metrics.FailedMigrations.Set(0)
	c.Migrations.OnChange(ctx, func(string) { metrics.FailedMigrations.Set(float64(countFailed(c.Migrations.All()))) })
	controllers.Loop[*storageMigration]{
		Name: "migration", Informer: c.Migrations, Reconcile: c.migrate,
		Needs:   func(m *storageMigration) bool { return Outcome(m) == nil },
		OwnerOf: func(m *storageMigration) fairqueue.Owner { return fairqueue.Owner{Part: m.Spec.Resource.String()} },
	}.Run(ctx)
}

// countFailed counts a resource only until a later migration of it is made.
func countFailed(all []*storageMigration) (failed int) {
	slices.SortFunc(all, func(a, b *storageMigration) int {
		order, _ := resourceversion.CompareResourceVersion(a.ResourceVersion, b.ResourceVersion) // Storage wrote them.
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), order)
	})
	latest := map[metav1.GroupResource]*storageMigration{}
	for _, m := range all {
		latest[m.Spec.Resource] = m
	}
	for _, m := range latest {
		if HasFailed(m) {
			failed++
		}
	}
	return failed
}

// migrate keeps its place in the objects themselves. One that has been written since the migration began is done.
func (c Migrator) migrate(ctx context.Context, cached *storageMigration) error {
	client := c.Platform.StoragemigrationV1().StorageVersionMigrations()
	m, err := client.Get(ctx, cached.Name, metav1.GetOptions{})
	if err != nil || Outcome(m) != nil {
		return clients.IgnoreNotFound(err)
	}
	m.Status.ResourceVersion = cmp.Or(m.Status.ResourceVersion, m.ResourceVersion)
	since, err := strconv.ParseInt(m.Status.ResourceVersion, 10, 64)
	if err != nil {
		return err
	}
	set := func(kind migrationv1.MigrationConditionType, holds metav1.ConditionStatus, reason, message string) {
		meta.SetStatusCondition(&m.Status.Conditions, metav1.Condition{Type: string(kind), Status: holds, Reason: reason, Message: controllers.Truncate(message)})
	}
	save := func() error {
		saved, err := client.UpdateStatus(ctx, m, metav1.UpdateOptions{})
		if err == nil {
			m = saved
		}
		return err
	}
	r := &rewrite{Migrator: c, resource: schema.GroupResource(m.Spec.Resource), since: since, report: func(done, total int64) error {
		set(migrationv1.MigrationRunning, metav1.ConditionTrue, "Rewriting", Describe(done, total))
		return save()
	}}

	var failure migrationError
	switch err := r.run(ctx); {
	case errors.As(err, &failure):
		set(migrationv1.MigrationFailed, metav1.ConditionTrue, "CannotRewrite", failure.Error())
	case err != nil:
		return err
	default:
		set(migrationv1.MigrationSucceeded, metav1.ConditionTrue, "Rewritten", "every object is stored in the current version, and with the current key")
	}
	set(migrationv1.MigrationRunning, metav1.ConditionFalse, "Ended", Describe(r.done.Load(), r.total))
	return save()
}
