# Lets Helm 4 install the half of a chart that a project can hold. docs/tools.md says how to use it.
apiVersion: v1
name: api-only
version: 1.0.0
type: postrenderer/v1
runtime: subprocess
runtimeConfig:
  platformCommand:
    - {command: kubectl-project, args: [api-only]}
