// Command backend is an aggregated API server that keeps each tenant's data apart. It is
// a stock k8s.io/apiserver with delegated authentication and authorization; only
// storage.go and admission know about tenants. docs/backends.md shows how to run and register it.
package main

import (
	"errors"
	"log"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/openapi"
	"k8s.io/apiserver/pkg/registry/rest"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/options"
	"k8s.io/apiserver/pkg/util/compatibility"

	"github.com/tenantplane/tenantplane/pkg/backend"
)

func main() {
	o := options.NewRecommendedOptions("/notes", codecs.LegacyCodec(groupVersion))
	// The stock watch cache keys an object by namespace and name alone, which would mix tenants.
	o.Etcd.EnableWatchCache = false
	o.AddFlags(pflag.CommandLine)
	pflag.Parse()
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func run(o *options.RecommendedOptions) error {
	if err := errors.Join(o.Validate()...); err != nil {
		return err
	}
	if err := o.SecureServing.MaybeDefaultWithSelfSignedCerts("notes.examples.svc", nil, nil); err != nil {
		return err
	}
	config := genericapiserver.NewRecommendedConfig(codecs)
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.OpenAPIConfig = genericapiserver.DefaultOpenAPIConfig(definitions, openapi.NewDefinitionNamer(scheme))
	config.OpenAPIV3Config = genericapiserver.DefaultOpenAPIV3Config(definitions, openapi.NewDefinitionNamer(scheme))
	// The stock admission plugins would look for each tenant's namespaces at the platform.
	admission := o.Admission
	o.Admission = nil
	if err := o.ApplyTo(config); err != nil {
		return err
	}
	if err := backend.AddAdmission(config, admission); err != nil {
		return err
	}
	server, err := config.Complete().New("notes", genericapiserver.NewEmptyDelegate())
	if err != nil {
		return err
	}
	notes, err := newStore(config.RESTOptionsGetter)
	if err != nil {
		return err
	}
	group := genericapiserver.NewDefaultAPIGroupInfo(groupVersion.Group, scheme, metav1.ParameterCodec, codecs)
	group.VersionedResourcesStorageMap[groupVersion.Version] = map[string]rest.Storage{"notes": notes}
	if err := server.InstallAPIGroup(&group); err != nil {
		return err
	}
	return server.PrepareRun().RunWithContext(genericapiserver.SetupSignalContext())
}
