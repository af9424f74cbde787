# Shows RBAC to projects that manage their own access, for example through Helm charts.
apiVersion: discovery.miloapis.com/v1alpha1
kind: DiscoveryContextPolicy
metadata:
  name: self-service-rbac
spec:
  projectSelector:
    matchLabels:
      tenantplane.io/self-service-rbac: "true"
  rules:
    - {group: rbac.authorization.k8s.io, resources: ["*"], contexts: [Platform, Project]}
