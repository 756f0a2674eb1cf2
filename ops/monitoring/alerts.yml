# Alerts for Stylus. A shard that is scraped twice, through the broker and by itself, still raises each once.
groups:
  - name: stylus
    rules:
      # A sink may wait for as long as it batches. A node that is working off a backlog is left alone.
      - alert: StylusLagGrowing
        expr: |
          max by (pipeline, node) (stylus_lag_seconds)
            - (max by (pipeline, node) (stylus_batching_seconds) or 0 * max by (pipeline, node) (stylus_lag_seconds))
            > 60
          unless sum by (pipeline, node) (deriv(stylus_lag_records[5m])) < 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.node }} is over a minute behind, and is not catching up"

      - alert: StylusNodeDown
        expr: min by (pipeline, node, shard) (stylus_running) == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.node }}/{{ $labels.shard }} is not running"

      # With no input, time stands still by design.
      - alert: StylusWatermarkStuck
        expr: |
          max by (pipeline, node, shard) (changes(stylus_watermark_seconds[5m])) == 0
          and max by (pipeline, node, shard) (rate(stylus_records_in_total[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.node }}/{{ $labels.shard }} reads records, but its watermark stands still"

      # An idle shard has nothing new to upload, however old its last upload is.
      - alert: StylusUploadStale
        expr: |
          max by (pipeline, node, shard) (
            stylus_upload_age_seconds > 600 and stylus_upload_age_seconds > stylus_checkpoint_age_seconds + 1
            or stylus_upload_age_seconds > 600 and increase(stylus_upload_failures_total[5m]) > 0
            or stylus_checkpoint_age_seconds unless stylus_upload_age_seconds
          )
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.node }}/{{ $labels.shard }} has work that has not been uploaded"

      # One burst passes out of the range before the alert fires.
      - alert: StylusRejectsRising
        expr: max by (pipeline, node, reason) (delta(stylus_rejects[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }}: {{ $labels.node }} keeps rejecting records as {{ $labels.reason }}"

      - alert: StylusDiskNearlyFull
        expr: |
          max by (pipeline, node, shard) (
            stylus_disk_used_bytes{node!=""} / (stylus_disk_used_bytes + stylus_disk_available_bytes)
          ) > 0.9
          or stylus_disk_used_bytes{node=""} / (stylus_disk_used_bytes + stylus_disk_available_bytes) > 0.9
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The disk of {{ if $labels.node }}{{ $labels.node }}/{{ $labels.shard }}{{ else }}the broker{{ end }} is {{ $value | humanizePercentage }} full"

      - alert: StylusRetentionNear
        expr: max by (pipeline, node, stream) (stylus_retention_cap_used_ratio) > 0.5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.pipeline }}: retention is going to delete records of {{ $labels.stream }} that {{ $labels.node }} needs"

      - alert: StylusRestarting
        expr: max by (pipeline, node, shard) (increase(stylus_restarts_total[10m])) > 3
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }}: {{ if $labels.node }}{{ $labels.node }}/{{ $labels.shard }}{{ else }}the broker{{ end }} keeps restarting"

      # The other alerts are blind without it. A scrape also fails while the log cannot be read.
      - alert: StylusScrapeFailing
        expr: up == 0 and on (job, instance) last_over_time(stylus_build_info[1d])
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "Stylus at {{ $labels.instance }} gives no metrics"
