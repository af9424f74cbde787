# Your own discovery policy. Run `apiserver policy check` on it before you apply a change.
apiVersion: discovery.miloapis.com/v1alpha1
kind: DiscoveryContextPolicy
metadata:
  name: platform
spec:
  rules: []
