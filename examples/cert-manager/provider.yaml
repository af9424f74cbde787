# cert-manager as a provider. docs/flat-cluster.md goes through it.
apiVersion: tenantplane.io/v1alpha1
kind: Provider
metadata: {name: cert-manager}
spec:
  description: Issues and renews certificates
  home: cert-manager
  subjects:
    - {kind: ServiceAccount, namespace: default, name: controller}
  offers: [cert-manager.io, acme.cert-manager.io]
  rules:
    - {apiGroups: [cert-manager.io, acme.cert-manager.io], resources: ["*"], verbs: ["*"]}
    - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch, create, update, patch, delete]}
    - {apiGroups: [""], resources: [events], verbs: [create, patch]}
  # It watches these to solve HTTP challenges, and does not start without them.
  emptyKinds:
    - {apiVersion: v1, kind: Pod, resource: pods}
    - {apiVersion: v1, kind: Service, resource: services}
    - {apiVersion: networking.k8s.io/v1, kind: Ingress, resource: ingresses}
