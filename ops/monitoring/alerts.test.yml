# promtool test rules alerts.test.yml
# Each alert has the cases that must raise it beside those that look alike and must not. A sample is a minute.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: lag
    interval: 1m
    input_series:
      - { series: 'stylus_lag_seconds{pipeline="p", node="dead"}', values: 0+60x20 }
      - { series: 'stylus_lag_records{pipeline="p", node="dead"}', values: 100x20 }
      - { series: 'stylus_lag_seconds{pipeline="p", node="slow"}', values: 0+40x12 0x8 }
      - { series: 'stylus_lag_records{pipeline="p", node="slow"}', values: 0+500x12 0x8 }
      - { series: 'stylus_lag_seconds{pipeline="p", node="catching_up"}', values: 0+60x20 }
      - { series: 'stylus_lag_records{pipeline="p", node="catching_up"}', values: 0 9000-400x19 }
      - { series: 'stylus_lag_seconds{pipeline="p", node="idle"}', values: 0x20 }
      - { series: 'stylus_lag_records{pipeline="p", node="idle"}', values: 0x20 }
      - { series: 'stylus_lag_seconds{pipeline="p", node="sink"}', values: 0+60x20 }
      - { series: 'stylus_lag_records{pipeline="p", node="sink"}', values: 0+500x20 }
      - { series: 'stylus_batching_seconds{pipeline="p", node="sink"}', values: 720x20 }
    alert_rule_test:
      - { eval_time: 6m, alertname: StylusLagGrowing }
      - eval_time: 12m
        alertname: StylusLagGrowing
        exp_alerts:
          - &dead
            exp_labels: { severity: warning, pipeline: p, node: dead }
            exp_annotations: { summary: "p: dead is over a minute behind, and is not catching up" }
          - exp_labels: { severity: warning, pipeline: p, node: slow }
            exp_annotations: { summary: "p: slow is over a minute behind, and is not catching up" }
      - eval_time: 20m
        alertname: StylusLagGrowing
        exp_alerts:
          - *dead
          - exp_labels: { severity: warning, pipeline: p, node: sink }
            exp_annotations: { summary: "p: sink is over a minute behind, and is not catching up" }

  - name: down
    interval: 1m
    input_series:
      - { series: 'stylus_running{pipeline="p", node="n", shard="0", instance="broker"}', values: 1 1 0 0 0 1 }
      - { series: 'stylus_running{pipeline="p", node="n", shard="0", instance="cut_off"}', values: 1x5 }
      - { series: 'stylus_running{pipeline="p", node="restarted", shard="0"}', values: 1 1 1 0 1 1 }
      - { series: 'stylus_running{pipeline="p", node="rescaled_away", shard="1"}', values: 1 1 0 stale }
    alert_rule_test:
      - { eval_time: 2m, alertname: StylusNodeDown }
      - eval_time: 3m
        alertname: StylusNodeDown
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: p, node: n, shard: 0 }
            exp_annotations: { summary: "p: n/0 is not running" }
      - { eval_time: 5m, alertname: StylusNodeDown }

  - name: watermark
    interval: 1m
    input_series:
      - { series: 'stylus_watermark_seconds{pipeline="p", node="stuck", shard="0"}', values: 0+60x4 240x20 }
      - { series: 'stylus_records_in_total{pipeline="p", node="stuck", shard="0"}', values: 0+100x25 }
      - { series: 'stylus_watermark_seconds{pipeline="p", node="moving", shard="0"}', values: 0+60x25 }
      - { series: 'stylus_records_in_total{pipeline="p", node="moving", shard="0"}', values: 0+100x25 }
      - { series: 'stylus_watermark_seconds{pipeline="p", node="one_straggler", shard="0"}', values: 240x25 }
      - { series: 'stylus_records_in_total{pipeline="p", node="one_straggler", shard="0"}', values: 7x10 8x14 }
    alert_rule_test:
      - { eval_time: 15m, alertname: StylusWatermarkStuck }
      - eval_time: 22m
        alertname: StylusWatermarkStuck
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: p, node: stuck, shard: 0 }
            exp_annotations: { summary: "p: stuck/0 reads records, but its watermark stands still" }

  - name: upload
    interval: 1m
    input_series:
      - { series: 'stylus_upload_age_seconds{pipeline="p", node="busy", shard="0"}', values: 0+60x20 }
      - { series: 'stylus_checkpoint_age_seconds{pipeline="p", node="busy", shard="0"}', values: 3x20 }
      - { series: 'stylus_upload_age_seconds{pipeline="p", node="idle", shard="0"}', values: 0+60x20 }
      - { series: 'stylus_checkpoint_age_seconds{pipeline="p", node="idle", shard="0"}', values: 20+60x20 }
      - { series: 'stylus_upload_failures_total{pipeline="p", node="idle", shard="0"}', values: 2x20 }
      - { series: 'stylus_upload_age_seconds{pipeline="p", node="sink", shard="0"}', values: 0+60x20 }
      - { series: 'stylus_checkpoint_age_seconds{pipeline="p", node="sink", shard="0"}', values: 0+60x20 }
      - { series: 'stylus_upload_failures_total{pipeline="p", node="sink", shard="0"}', values: 0+2x20 }
      - { series: 'stylus_checkpoint_age_seconds{pipeline="p", node="never", shard="0"}', values: 3x20 }
    alert_rule_test:
      - eval_time: 10m
        alertname: StylusUploadStale
        exp_alerts:
          - &never
            exp_labels: { severity: warning, pipeline: p, node: never, shard: 0 }
            exp_annotations: { summary: "p: never/0 has work that has not been uploaded" }
      - eval_time: 18m
        alertname: StylusUploadStale
        exp_alerts:
          - *never
          - exp_labels: { severity: warning, pipeline: p, node: busy, shard: 0 }
            exp_annotations: { summary: "p: busy/0 has work that has not been uploaded" }
          - exp_labels: { severity: warning, pipeline: p, node: sink, shard: 0 }
            exp_annotations: { summary: "p: sink/0 has work that has not been uploaded" }

  - name: rejects
    interval: 1m
    input_series:
      - { series: 'stylus_rejects{pipeline="p", node="n", shard="0", reason="late"}', values: 0+3x12 36x10 }
      - { series: 'stylus_rejects{pipeline="p", node="n", shard="0", reason="malformed"}', values: 0 0 500x20 }
      - { series: 'stylus_rejects{pipeline="p", node="n", shard="0", reason="error"}', values: 90x22 }
    alert_rule_test:
      - { eval_time: 6m, alertname: StylusRejectsRising }
      - eval_time: 12m
        alertname: StylusRejectsRising
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: p, node: n, reason: late }
            exp_annotations: { summary: "p: n keeps rejecting records as late" }
      - { eval_time: 20m, alertname: StylusRejectsRising }

  - name: disk
    interval: 1m
    input_series:
      - { series: 'stylus_disk_used_bytes{instance="b"}', values: 50 95x9 }
      - { series: 'stylus_disk_available_bytes{instance="b"}', values: 50 5x9 }
      - { series: 'stylus_disk_used_bytes{instance="b", pipeline="p", node="n", shard="0"}', values: 50 92x9 }
      - { series: 'stylus_disk_available_bytes{instance="b", pipeline="p", node="n", shard="0"}', values: 50 8x9 }
      - { series: 'stylus_disk_used_bytes{instance="n", pipeline="p", node="n", shard="0"}', values: 50 92x9 }
      - { series: 'stylus_disk_available_bytes{instance="n", pipeline="p", node="n", shard="0"}', values: 50 8x9 }
      - { series: 'stylus_disk_used_bytes{instance="b", pipeline="p", node="n", shard="1"}', values: 80x10 }
      - { series: 'stylus_disk_available_bytes{instance="b", pipeline="p", node="n", shard="1"}', values: 20x10 }
    alert_rule_test:
      - { eval_time: 4m, alertname: StylusDiskNearlyFull }
      - eval_time: 8m
        alertname: StylusDiskNearlyFull
        exp_alerts:
          - exp_labels: { severity: critical, instance: b }
            exp_annotations: { summary: The disk of the broker is 95% full }
          - exp_labels: { severity: critical, pipeline: p, node: n, shard: 0 }
            exp_annotations: { summary: The disk of n/0 is 92% full }

  - name: retention, restarts and scrapes
    interval: 1m
    input_series:
      - { series: 'stylus_retention_cap_used_ratio{pipeline="p", node="n", stream="near"}', values: 0.6x10 }
      - { series: 'stylus_retention_cap_used_ratio{pipeline="p", node="n", stream="far"}', values: 0.4x10 }
      - { series: 'stylus_restarts_total{pipeline="p", node="often", shard="0"}', values: 0+1x10 }
      - { series: 'stylus_restarts_total{pipeline="p", node="once", shard="0"}', values: 8x5 9x4 }
      - { series: 'stylus_build_info{job="any", instance="ours"}', values: 1 1 stale }
      - { series: 'up{job="any", instance="ours"}', values: 1 1 0x8 }
      - { series: 'up{job="any", instance="another_program"}', values: 1 1 0x8 }
    alert_rule_test:
      - eval_time: 10m
        alertname: StylusRetentionNear
        exp_alerts:
          - exp_labels: { severity: critical, pipeline: p, node: n, stream: near }
            exp_annotations: { summary: "p: retention is going to delete records of near that n needs" }
      - eval_time: 10m
        alertname: StylusRestarting
        exp_alerts:
          - exp_labels: { severity: warning, pipeline: p, node: often, shard: 0 }
            exp_annotations: { summary: "p: often/0 keeps restarting" }
      - eval_time: 10m
        alertname: StylusScrapeFailing
        exp_alerts:
          - exp_labels: { severity: critical, job: any, instance: ours }
            exp_annotations: { summary: Stylus at ours gives no metrics }
