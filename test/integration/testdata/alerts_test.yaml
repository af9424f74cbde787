# For `promtool test rules`: a healthy server for ten minutes, and then one fault for each alert below.
rule_files: [../../../config/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="tenantplane", instance="a"}', values: 1x10 0x10}
      - {series: 'tenantplane_backup_age_seconds{job="tenantplane", instance="a"}', values: 3600x10 50000x10}
      - {series: 'tenantplane_failed_migrations{job="tenantplane", instance="a"}', values: 0x10 1x10}
      - {series: 'tenantplane_unreadable_objects_total{job="tenantplane", instance="a", resource="secrets"}', values: 0x10 1x10}
      - {series: 'tenantplane_history_lag_seconds{job="tenantplane", instance="a"}', values: 0x10 120x10}
      - {series: 'tenantplane_history_losses_total{job="tenantplane", instance="a", what="gap"}', values: 0x10 1x10}
    promql_expr_test:
      - expr: count(ALERTS) or vector(0)
        eval_time: 10m
        exp_samples: [{labels: "{}", value: 0}]
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="TenantplaneDown"}', value: 1}
          - {labels: '{alertname="TenantplaneBackupIsOld"}', value: 1}
          - {labels: '{alertname="TenantplaneMigrationFailed"}', value: 1}
          - {labels: '{alertname="TenantplaneUnreadableObjects"}', value: 1}
          - {labels: '{alertname="TenantplaneHistoryIsBehind"}', value: 1}
          - {labels: '{alertname="TenantplaneHistoryLost"}', value: 1}
