apiVersion: discovery.miloapis.com/v1alpha1
kind: DiscoveryContextPolicy
metadata: {name: previews}
spec:
  projectSelector: {matchLabels: {tenantplane.io/tier: beta}}
  rules:
    - {group: example.com, resources: ["*"], contexts: [Platform, Project]}
