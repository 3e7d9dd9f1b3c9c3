groups:
  - name: sidelane
    rules:
      - alert: SidelaneServiceDown
        # A terminated replica has no series, so the last day's series define the expected services.
        expr: |
          (
            sum by (job, service) (sidelane_ready)
            or 0 * max by (job, service) (max_over_time(sidelane_ready[1d]))
          ) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} has no ready replica."
          description: Read its log. A replica is also not ready while it cannot reach NATS.
      - alert: SidelaneRequestsFailing
        expr: |
          sum by (job) (rate(sidelane_http_request_seconds_count{status=~"5.."}[5m]))
          / sum by (job) (rate(sidelane_http_request_seconds_count[5m])) > 0.02
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests get a 5xx status."
          description: The dashboard's panels of failed calls and bus refusals name the cause.
      - alert: SidelaneDatabaseUnreachable
        expr: max by (job, service) (sidelane_records_age_seconds) > 15
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.service }} cannot read MongoDB."
          description: After 30 seconds it refuses calls, since a key may have been revoked.
      - alert: SidelaneEventsNotAccepted
        expr: max by (job, service) (sidelane_event_backlog_ratio) > 0.1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "JetStream does not store events from {{ $labels.service }}."
          description: It is unavailable or full. Calls are rejected once the backlog reaches its limit.
      - alert: SidelaneEncryptionKeyMissing
        expr: max by (job) (sidelane_vault_unreadable_keys) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The vault cannot open some stored secrets.
          description: Put the earlier key back in SIDELANE_ENCRYPTION_KEYS, and rotate again.
      - alert: SidelaneAuditBehind
        expr: max by (job) (sidelane_audit_waiting_batches) > 5000
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The audit log is falling behind.
          description: Check MongoDB's disk and write latency, or add audit replicas.
      - alert: SidelaneToolsFailing
        expr: |
          sum by (job, kind) (rate(sidelane_tool_errors_total{error!~"http_4xx|cancelled"}[5m]))
          / sum by (job, kind) (rate(sidelane_tool_call_seconds_count[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of {{ $labels.kind }} calls fail."
          description: GET /audit?outcome=error names the tools.
      - alert: SidelaneModelsFailing
        expr: |
          sum by (job) (rate(sidelane_model_request_seconds_count{outcome="error"}[5m]))
          / sum by (job) (rate(sidelane_model_request_seconds_count[5m])) > 0.1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of model requests fail."
          description: GET /audit?type=model.called names the models.
      - alert: SidelaneSaturated
        expr: max by (job, service) (rate(sidelane_loop_lag_seconds_total[5m])) > 0.2
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.service }} has more work than its processor time allows."
          description: Add replicas, or raise its CPU request.
