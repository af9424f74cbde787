# The platform's operators apply this, once the project heartbeats exists. docs/providers.md has the steps.
apiVersion: tenantplane.io/v1alpha1
kind: Provider
metadata:
  name: heartbeats
spec:
  description: Records each Lease's last heartbeat in a ConfigMap
  home: heartbeats
  subjects:
    - {kind: ServiceAccount, namespace: default, name: controller}
  rules:
    - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list, watch]}
    - {apiGroups: [""], resources: [configmaps], verbs: [list, watch, create, patch]}
    - {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
