package integration_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	tenantplane "github.com/tenantplane/tenantplane/pkg/apis/tenantplane/v1alpha1"
	"github.com/tenantplane/tenantplane/test/internal/harness"
)

const (
	allNamespaces = "/api/v1/namespaces"
	allWidgets    = "/apis/example.com/v1/widgets"
	// longNamespace does not fit in a flat name.
	longNamespace = "a-namespace-whose-name-is-much-too-long-for-a-stem"

	referringWidgets = `
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}, scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}}
      selectableFields: [{jsonPath: .spec.ref.namespace}]
      additionalPrinterColumns: [{name: Ref, type: string, jsonPath: .spec.ref.namespace}]
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              properties:
                size: {type: integer}
                ref: {type: object, properties: {namespace: {type: string}}}
                targets: {type: array, items: {type: object, properties: {namespace: {type: string}}}}
                note: {type: string}
                free: {type: object, x-kubernetes-preserve-unknown-fields: true}
            status: {type: object, properties: {phase: {type: string}, size: {type: integer}}}
`
	flatSpec = `offers: [example.com],
rules: [{apiGroups: [example.com], resources: ["*"], verbs: ["*"]},
  {apiGroups: ["", events.k8s.io], resources: [configmaps, secrets, events, namespaces], verbs: ["*"]}],
namespaceFields: [{group: example.com, resource: widgets, paths: [.spec.ref.namespace, "spec.targets[*].namespace"]}],
emptyKinds: [{apiVersion: v1, kind: Pod, resource: pods}, {apiVersion: networking.k8s.io/v1, kind: Ingress, resource: ingresses}]`
)

// flatCluster is the provider certs' client of its flat cluster.
type flatCluster struct {
	*harness.Client

	t *testing.T
}

// startFlat defines Widgets that refer to namespaces, and the provider certs.
func startFlat(t *testing.T, s *harness.Server, spec string) flatCluster {
	s.Admin.Create(harness.CRDs, referringWidgets)
	s.Admin.With("Accept", discovery.AcceptV2).AwaitBody("/apis", "widgets")
	return flatCluster{Client: flatClientOf(t, startCerts(s, spec), "certs"), t: t}
}

func flatClientOf(t *testing.T, atPlatform *harness.Client, provider string) *harness.Client {
	config := rest.CopyConfig(atPlatform.Config)
	config.Host += tenantplane.FlatClusterPath(provider)
	return harness.NewClient(t, config)
}

// nameOf returns the flat name of a namespace that exists.
func (f flatCluster) nameOf(project, namespace string) string {
	names := f.Get(allNamespaces + "?labelSelector=tenantplane.io/project=" + project + ",tenantplane.io/namespace=" + namespace).Names()
	require.Len(f.t, names, 1)
	return names[0]
}

func enrolledProject(organization *harness.Client, name string) *harness.Client {
	project := organization.Project(name)
	project.Create(enrollments, enrollInCerts)
	return project
}

func coreIn(namespace, resource string) string {
	return allNamespaces + "/" + namespace + "/" + resource
}

func widgetsIn(namespace string) string {
	return "/apis/example.com/v1/namespaces/" + namespace + "/widgets"
}

func widgetWith(name, spec string) string {
	return fmt.Sprintf("{apiVersion: example.com/v1, kind: Widget, metadata: {name: %s}, spec: {%s}}", name, spec)
}
