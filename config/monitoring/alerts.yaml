# Prometheus rules. docs/operations.md says what to do about each.
groups:
  - name: tenantplane
    rules:
      - alert: TenantplanePolicyReloadFailed
        expr: tenantplane_policy_files_valid == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused its policy files, and will not start again until they are mended."
      - alert: TenantplaneHiddenResourceInUse
        expr: sum by (group, resource, context) (rate(tenantplane_hidden_requests_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Clients in the {{ $labels.context }} context keep using {{ $labels.resource }}.{{ $labels.group }}, which policy hides."
      - alert: TenantplaneBackendUnavailable
        expr: min by (apiservice) (tenantplane_backend_available) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The backend of APIService {{ $labels.apiservice }} does not answer."
      - alert: TenantplaneDeletionStuck
        expr: max by (kind) (tenantplane_oldest_deletion_age_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A {{ $labels.kind }} has been deleting for {{ $value | humanizeDuration }}."
      - alert: TenantplaneUnreadableObjects
        expr: sum by (group, resource) (increase(tenantplane_unreadable_objects_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Some stored {{ $labels.resource }} cannot be decrypted, decoded or converted."
      - alert: TenantplaneShortOfMemory
        expr: increase(tenantplane_budget_refusals_total{budget="memory"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its memory limit, and refuses large requests."
      - alert: TenantplaneEtcdFillingUp
        expr: max(tenantplane_etcd_size_bytes / (tenantplane_etcd_quota_bytes > 0)) > 0.8
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "etcd is {{ $value | humanizePercentage }} full."
      - alert: TenantplaneNoControllerLeader
        expr: max(tenantplane_controller_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No replica runs the controllers, so new projects do not become ready.
