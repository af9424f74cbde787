apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1.notes.example.com
  annotations:
    # Spelling out Project declares that the backend keeps projects apart.
    discovery.miloapis.com/parent-contexts: Platform,Project
    # Takes effect with the BackendReadCache gate.
    tenantplane.io/read-cache: "true"
spec:
  group: notes.example.com
  version: v1
  groupPriorityMinimum: 1000
  versionPriority: 10
  service: {namespace: examples, name: notes}
  # In production, give a caBundle for a certificate that names notes.examples.svc.
  insecureSkipTLSVerify: true
