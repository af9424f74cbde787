version: "2"
run:
  build-tags: [faults, conformance, operators]
  timeout: 30m
linters:
  default: standard
  enable: [bodyclose, errorlint, misspell, nilerr, nolintlint, revive, testifylint, unconvert, unparam, usestdlibvars]
  exclusions:
    presets: [std-error-handling]
  settings:
    revive:
      rules:
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: error-strings
        - name: indent-error-flow
        - name: package-comments
        - name: unused-parameter
        - name: var-naming
formatters:
  enable: [goimports]
  settings:
    goimports:
      local-prefixes: [github.com/tenantplane]
