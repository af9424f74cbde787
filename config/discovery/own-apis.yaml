# Shows a project that may define its own APIs what an operator's Helm chart needs.
apiVersion: discovery.miloapis.com/v1alpha1
kind: DiscoveryContextPolicy
metadata:
  name: own-apis
spec:
  projectSelector:
    matchLabels:
      tenantplane.io/own-apis: "true"
  rules:
    - {group: authentication.k8s.io, resources: ["*"], contexts: [Platform, Project]}
    - {group: rbac.authorization.k8s.io, resources: ["*"], contexts: [Platform, Project]}
    - group: admissionregistration.k8s.io
      resources:
        - validatingadmissionpolicies
        - validatingadmissionpolicybindings
        - mutatingadmissionpolicies
        - mutatingadmissionpolicybindings
      contexts: [Platform, Project]
