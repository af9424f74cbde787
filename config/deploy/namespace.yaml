apiVersion: v1
kind: Namespace
metadata:
  name: tenantplane
  labels:
    pod-security.kubernetes.io/enforce: restricted
