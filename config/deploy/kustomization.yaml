# docs/operations.md says which Secrets the Pods need, and how to sign in.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: tenantplane
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - disruption-budget.yaml
images:
  # Point this at the image that you built from the Dockerfile.
  - {name: tenantplane, newName: tenantplane, newTag: local}
configMapGenerator:
  - name: tenantplane-settings
    literals:
      - ETCD_SERVERS=https://etcd.tenantplane.svc:2379
      # Or none, to keep no history.
      - HISTORY_DATABASE=postgres://tenantplane@postgresql.tenantplane.svc/tenantplane?sslmode=require
      - EXTERNAL_HOSTNAME=tenantplane.tenantplane.svc
  - name: tenantplane-policy
    files: [policy.yaml]
    # The server reloads the files, so a change needs no new Pods.
    options: {disableNameSuffixHash: true}
