package bootstrap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	genericapiserver "k8s.io/apiserver/pkg/server"
	"k8s.io/kube-openapi/pkg/handler3"

	"github.com/tenantplane/tenantplane/internal/kube/clients"
	"github.com/tenantplane/tenantplane/internal/kube/inprocess"
	"github.com/tenantplane/tenantplane/internal/resources/catalog"
	"github.com/tenantplane/tenantplane/internal/resources/kinds"
)

// CheckDiscovery passes once every discovery surface lists every established CRD. Clients
// cache their first answer, so a partial one would stick.
func CheckDiscovery(
	ctx context.Context, server *genericapiserver.GenericAPIServer, served *catalog.Catalog, crds clients.CRDInformer, refreshOpenAPI func(),
) error {
	for _, check := range server.HealthzChecks() {
		if strings.HasPrefix(check.Name(), "poststarthook/") || check.Name() == "autoregister-completion" {
			if err := check.Check(&http.Request{}); err != nil {
				return fmt.Errorf("%s: %w", check.Name(), err)
			}
		}
	}
	refreshOpenAPI()
	listed, err := versionsOnEverySurface(ctx, server.UnprotectedHandler(), served.Current())
	if err != nil {
		return err
	}
	for _, crd := range crds.All() {
		// On an outside etcd, upstream takes five seconds to establish a new CRD.
		isDue := kinds.IsShipped(schema.ParseGroupResource(crd.Name)) && apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.NamesAccepted) ||
			apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established)
		if isDue && !apihelpers.IsCRDConditionTrue(crd, apiextensionsv1.Established) {
			return fmt.Errorf("%s is not established yet", crd.Name)
		}
		for _, version := range crd.Spec.Versions {
			gv := schema.GroupVersion{Group: crd.Spec.Group, Version: version.Name}
			if version.Served && crd.DeletionTimestamp == nil && isDue && !listed.Has(gv.String()) {
				return fmt.Errorf("%s is not listed everywhere yet", gv)
			}
		}
	}
	return nil
}

func versionsOnEverySurface(ctx context.Context, handler http.Handler, served *catalog.Snapshot) (sets.Set[string], error) {
	var groups metav1.APIGroupList
	var index handler3.OpenAPIV3Discovery
	err := errors.Join(
		json.Unmarshal(inprocess.Get(ctx, handler, "/apis", runtime.ContentTypeJSON, "").Body, &groups),
		json.Unmarshal(inprocess.Get(ctx, handler, "/openapi/v3", runtime.ContentTypeJSON, "").Body, &index))
	legacy, listed := sets.New(metav1.ExtractGroupVersions(&groups)...), sets.New[string]()
	for _, group := range served.Groups {
		for _, version := range group.Versions {
			gv := group.Name + "/" + version.Version
			if _, described := index.Paths["apis/"+gv]; described && legacy.Has(gv) {
				listed.Insert(gv)
			}
		}
	}
	return listed, err
}
