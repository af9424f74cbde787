apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: fixture, secret: Zml4dHVyZWZpeHR1cmVmaXh0dXJlZml4dHVyZWZpeHQ=}]}}]}]
