package backends

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/mux"
	"k8s.io/klog/v2"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	v2aggregator "k8s.io/kube-aggregator/pkg/controllers/openapi/aggregator"
	v3aggregator "k8s.io/kube-aggregator/pkg/controllers/openapiv3/aggregator"
	"k8s.io/kube-openapi/pkg/handler3"
	"k8s.io/kube-openapi/pkg/spec3"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
)

// indexEvery is how soon a new CRD or backend shows in the v3 index.
const indexEvery = 500 * time.Millisecond

// OpenAPI serves /openapi/v2 and /openapi/v3 with upstream's aggregators. They are fed
// vetted copies of the backends' specs from memory, so they never wait for a network.
type OpenAPI struct {
	CRDs clients.CRDInformer

	v2       v2aggregator.SpecAggregator
	v3       v3aggregator.SpecProxier
	v3Copies *handler3.OpenAPIService
}

// Install must come after the server's PrepareRun, and in place of the aggregator's own.
func (o *OpenAPI) Install(server *genericapiserver.GenericAPIServer, config *genericapiserver.Config) error {
	routes, paths := server.Handler.GoRestfulContainer, server.Handler.NonGoRestfulMux
	v2, err := v2aggregator.BuildAndRegisterAggregator(
		&v2aggregator.Downloader{}, server.NextDelegate(), routes.RegisteredWebServices(), config.OpenAPIConfig, paths)
	if err != nil {
		return err
	}
	v3, err := v3aggregator.BuildAndRegisterAggregator(v3aggregator.Downloader{}, server.NextDelegate(), routes, config.OpenAPIV3Config, paths)
	if err != nil {
		return err
	}
	copies, copiesMux := handler3.NewOpenAPIService(), mux.NewPathRecorderMux("backends")
	v3.AddUpdateAPIService(copiesMux, &apiregistrationv1.APIService{ObjectMeta: metav1.ObjectMeta{Name: "backends"}})
	o.v2, o.v3, o.v3Copies = v2, v3, copies
	return copies.RegisterOpenAPIV3VersionedService("/openapi/v3", copiesMux)
}

// Run keeps the v3 index current.
func (o *OpenAPI) Run(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) { o.RefreshIndex() }, indexEvery)
}

// RefreshIndex reads the v3 index of each of the server's parts.
func (o *OpenAPI) RefreshIndex() {
	for _, name := range o.v3.GetAPIServiceNames() {
		if err := o.v3.UpdateAPIServiceSpec(name); err != nil {
			klog.ErrorS(err, "Cannot refresh the OpenAPI v3 index", "source", name)
		}
	}
}

func (o *OpenAPI) publish(service *apiregistrationv1.APIService, v2 []byte, v3 *spec3.OpenAPI) error {
	o.v3Copies.UpdateGroupVersion(v3Path(service.Name), v3)
	if v2 == nil {
		o.v2.RemoveAPIService(service.Name)
		return nil
	}
	serveCopy := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(v2) })
	return errors.Join(o.v2.AddUpdateAPIService(service, serveCopy), o.v2.UpdateAPIServiceSpec(service.Name))
}

func (o *OpenAPI) withdraw(apiServiceName string) {
	o.v2.RemoveAPIService(apiServiceName)
	o.v3Copies.DeleteGroupVersion(v3Path(apiServiceName))
}

func v3Path(apiServiceName string) string {
	return "apis/" + helper.APIServiceNameToGroupVersion(apiServiceName).String()
}

// crdClaiming returns the name of a CRD that serves the same paths as a backend, if any does.
func (o *OpenAPI) crdClaiming(service *apiregistrationv1.APIService) string {
	for _, crd := range o.CRDs.All() {
		if crd.Spec.Group == service.Spec.Group && slices.ContainsFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool {
			return v.Served && v.Name == service.Spec.Version
		}) {
			return crd.Name
		}
	}
	return ""
}
