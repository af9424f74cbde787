# Prometheus rules. docs/operations.md says what to do about each.
groups:
  - name: tenantplane
    rules:
      - alert: TenantplaneDown
        expr: up{job="tenantplane"} == 0 or absent(up{job="tenantplane"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Prometheus cannot scrape tenantplane {{ $labels.instance }}."
      - alert: TenantplaneBackupIsOld
        # Twice the default --backup-interval.
        expr: tenantplane_backup_age_seconds > 12 * 3600
        labels: {severity: critical}
        annotations:
          summary: "The last good backup of {{ $labels.instance }} is {{ $value | humanizeDuration }} old."
      - alert: TenantplaneMigrationFailed
        expr: max(tenantplane_failed_migrations) > 0
        labels: {severity: warning}
        annotations:
          summary: A StorageVersionMigration has failed, so some objects still need an old key or version.
      - alert: TenantplaneDiskFillingUp
        expr: tenantplane_disk_free_bytes < 1024 ^ 3
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has {{ $value | humanize1024 }}B of disk left."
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
      - alert: TenantplaneHistoryIsBehind
        # etcd compacts after five minutes, and what a replica has not kept in memory is then lost.
        expr: tenantplane_history_lag_seconds > 60
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has stored no history for {{ $value | humanizeDuration }}."
      - alert: TenantplaneHistoryLost
        expr: sum by (what) (increase(tenantplane_history_losses_total[1h]) > 0 or (tenantplane_history_losses_total > 0 unless tenantplane_history_losses_total offset 1h))
        labels: {severity: warning}
        annotations:
          summary: "History has lost something: {{ $labels.what }}."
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
