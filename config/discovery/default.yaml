# The shipped policy. Your own policies, and the parent-contexts annotation on a CRD or an
# APIService, take precedence over it. A resource that nothing names is visible.
apiVersion: discovery.miloapis.com/v1alpha1
kind: DiscoveryContextPolicy
metadata:
  name: default
spec:
  rules:
    # Leader election and heartbeats need Leases.
    - {group: coordination.k8s.io, resources: [leases], contexts: [Platform, Project]}

    # Terraform reads a kind's CRD to plan its objects. A project is given only the CRDs of the kinds that it is shown.
    - {group: apiextensions.k8s.io, resources: ["*"], contexts: [Platform, Project]}

    # Webhooks and controllers find access reviews through discovery.
    - {group: authorization.k8s.io, resources: ["*"], contexts: [Platform, Organization, Project, User]}

    - {group: resourcemanager.miloapis.com, resources: [organizations], contexts: [Platform]}
    - {group: resourcemanager.miloapis.com, resources: [projects], contexts: [Platform, Organization]}
    - {group: resourcemanager.miloapis.com, resources: [projectsuspensions], contexts: [Platform]}

    # The administrative groups.
    - {group: admissionregistration.k8s.io, resources: ["*"], contexts: [Platform]}
    - {group: apiregistration.k8s.io, resources: ["*"], contexts: [Platform]}
    - {group: authentication.k8s.io, resources: ["*"], contexts: [Platform]}
    - {group: discovery.miloapis.com, resources: ["*"], contexts: [Platform]}
    - {group: flowcontrol.apiserver.k8s.io, resources: ["*"], contexts: [Platform]}
    - {group: rbac.authorization.k8s.io, resources: ["*"], contexts: [Platform]}
