apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: tenantplane
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: tenantplane}
