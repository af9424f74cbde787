package server

import (
	"context"
	"slices"

	"k8s.io/kubernetes/pkg/controller/clusterroleaggregation"

	"github.com/tenantplane/tenantplane/internal/controllers"
	"github.com/tenantplane/tenantplane/internal/controllers/aggregation"
	"github.com/tenantplane/tenantplane/internal/controllers/deletion"
	"github.com/tenantplane/tenantplane/internal/controllers/garbage"
	"github.com/tenantplane/tenantplane/internal/controllers/lifecycle"
	"github.com/tenantplane/tenantplane/internal/controllers/migration"
	"github.com/tenantplane/tenantplane/internal/controllers/platform"
	"github.com/tenantplane/tenantplane/internal/projectapis/definitions"
	"github.com/tenantplane/tenantplane/internal/providers"
)

func (a *assembly) runControllers(ctx context.Context) {
	loopback, emptier := a.generic.LoopbackClientConfig, deletion.Emptier{Tenancy: a.tenancy, Client: a.metadata}
	typeChecks := platform.TypeChecks{Policies: a.admissionPolicies, Resolver: a.resolver, Loopback: loopback, Routed: a.routed}
	all := slices.Concat(
		lifecycle.Tenants{
			Emptier: emptier, Platform: a.platform.Kube, Routed: a.routed, Loopback: loopback, Tenantplane: a.platform.Tenantplane,
			Suspensions: a.suspensions, HeldNames: a.heldNames, Bindings: a.bindings, SignUps: a.signUps,
		}.Controllers(),
		deletion.Namespaces{Emptier: emptier, Terminating: a.terminating, Routed: a.routed.CoreV1().Namespaces()}.Controllers(),
		[]controllers.Controller{
			deletion.CRDs{Emptier: emptier, Routed: a.crdClient}.Run,
			garbage.Options{
				Source: a.source, Resolver: a.resolver, Directory: a.directory, Client: a.metadata,
				KeepDependents: !a.completed.Etcd.EnableGarbageCollection, HasStaticWebhooks: a.options.given.Changed("admission-control-config-file"),
			}.Collect,
			a.heldNames.RunExpiry,
			a.aggregateRoles,
			aggregation.Controller{Source: a.source, Directory: a.directory, Routed: a.routed.RbacV1().ClusterRoles()}.Run,
			a.runHistoryController,
			(&providers.Controller{Providers: a.providers, Routed: a.routedOwn}).Run,
			platform.Roles{Resolver: a.resolver, Policy: a.policy, Client: a.platform.Kube.RbacV1().ClusterRoles()}.Run,
			platform.PolicyStatus{Catalog: a.catalog, Policy: a.policy, Tenantplane: a.platform.Tenantplane}.Run,
			typeChecks.Run,
			definitions.CRDs{Emptier: emptier, Index: a.ownAPIs, Routed: a.crdClient}.Run,
			(&definitions.TypeChecks{Checker: typeChecks, Index: a.ownAPIs, Directory: a.directory, Source: a.source}).Run,
		})
	if a.migrations != nil {
		all = append(all, migration.Migrator{
			Migrations: *a.migrations, Source: a.source, Resolver: a.resolver, Platform: a.platform.Kube, Metadata: a.metadata, CRDs: a.crdClient,
			Afterwards: a.history.Migrate,
		}.Run)
	}
	if a.completed.Etcd.EncryptionProviderConfigFilepath != "" {
		all = append(all, a.history.RunEncryption)
	}
	if a.embedded != nil {
		controllers.Run(ctx, all) // The data directory's lock has made this the only replica.
	} else {
		controllers.RunElected(ctx, a.platform.Kube.CoordinationV1(), all)
	}
}

func (a *assembly) aggregateRoles(ctx context.Context) {
	clusterroleaggregation.NewClusterRoleAggregation(a.informers.Rbac().V1().ClusterRoles(), a.platform.Kube.RbacV1()).Run(ctx, 1)
}
