apiVersion: discovery.miloapis.com/v1alpha1
kind: DiscoveryContextPolicy
metadata: {name: from-file}
spec: {rules: [{group: example.com, resources: [widgets], contexts: [Platform, Project]}]}
