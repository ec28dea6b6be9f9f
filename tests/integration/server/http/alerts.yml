# Cases for `promtool test rules`. Each kind of series comes once in trouble and once healthy.
rule_files: [../../../../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="upfuse", instance="bad"}', values: 0x70}
      - {series: 'up{job="upfuse", instance="good"}', values: 1x70}
      - {series: 'fuse_storage_up{instance="bad"}', values: 1x70}
      - {series: 'fuse_table_up{instance="bad", table="t"}', values: 0x70}
      - {series: 'fuse_table_up{instance="good", table="t"}', values: 1x70}
      - {series: 'fuse_statement_errors_total{instance="bad", error="io"}', values: 0+1x70}
      - {series: 'fuse_statement_errors_total{instance="good", error="invalid"}', values: 0+1x70}
      - {series: 'fuse_write_stage_duration_seconds_bucket{instance="bad", stage="commit", le="2.5"}', values: 0+90x70}
      - {series: 'fuse_write_stage_duration_seconds_bucket{instance="bad", stage="commit", le="5"}', values: 0+100x70}
      - {series: 'fuse_write_stage_duration_seconds_bucket{instance="bad", stage="commit", le="+Inf"}', values: 0+100x70}
      - {series: 'fuse_write_stage_duration_seconds_bucket{instance="good", stage="commit", le="2.5"}', values: 0+100x70}
      - {series: 'fuse_write_stage_duration_seconds_bucket{instance="good", stage="commit", le="+Inf"}', values: 0+100x70}
      - {series: 'fuse_commit_retries_total{instance="bad"}', values: 0+80x70}
      - {series: 'fuse_commit_published_total{instance="bad"}', values: 0+100x70}
      - {series: 'fuse_commit_retries_total{instance="good"}', values: 0+5x70}
      - {series: 'fuse_commit_published_total{instance="good"}', values: 0+100x70}
      - {series: 'fuse_replace_into_block_of_zero_row_deleted_total{instance="bad"}', values: 0+9000x70}
      - {series: 'fuse_write_table_blocks_total{instance="bad"}', values: 0+10000x70}
      - {series: 'fuse_replace_into_block_of_zero_row_deleted_total{instance="good"}', values: 0+900x70}
      - {series: 'fuse_write_table_blocks_total{instance="good"}', values: 0+10000x70}
      - {series: 'fuse_table_masked_ratio{instance="bad"}', values: 0.5x70}
      - {series: 'fuse_table_masked_rows{instance="bad"}', values: 2000000x70}
      - {series: 'fuse_table_masked_ratio{instance="good"}', values: 0.5x70}
      - {series: 'fuse_table_masked_rows{instance="good"}', values: 50x70}
      - {series: 'fuse_table_max_depth{instance="bad"}', values: 300x70}
      - {series: 'fuse_table_max_depth{instance="good"}', values: 20x70}
      - {series: 'fuse_stream_lag_seconds{instance="bad"}', values: 90000+60x70}
      - {series: 'fuse_stream_lag_seconds{instance="good"}', values: 0+60x70}
      - {series: 'fuse_stream_up{instance="good"}', values: 1x70}
      - {series: 'fuse_connections_refused_total{instance="bad"}', values: 0+1x70}
      - {series: 'fuse_connections_refused_total{instance="good"}', values: 4x70}
      - {series: 'fuse_mirror_phase{instance="bad", phase="reconnecting"}', values: 1x67 0x2}
      - {series: 'fuse_mirror_phase{instance="bad", phase="stopped"}', values: 0x67 1x2}
      - {series: 'fuse_mirror_phase{instance="good", phase="following"}', values: 1x70}
      - {series: 'fuse_mirror_phase{instance="good", phase="stopped"}', values: 0x70}
      - {series: 'fuse_mirror_lag_seconds{instance="bad"}', values: 0+60x70}
      - {series: 'fuse_mirror_lag_seconds{instance="good"}', values: 1x70}
      - {series: 'fuse_mirror_retained_log_bytes{instance="bad"}', values: 6000000000x70}
      - {series: 'fuse_mirror_retained_log_bytes{instance="good"}', values: 16000000x70}
      - {series: 'fuse_mirror_differences_total{instance="bad"}', values: 0x60 1x9}
      - {series: 'fuse_mirror_differences_total{instance="good"}', values: 2x70}
      - {series: 'fuse_mirror_tables_waiting{instance="bad"}', values: 1x70}
      - {series: 'fuse_mirror_tables_waiting{instance="good"}', values: 0x60 1x9}
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 70m
        exp_samples:
          - {labels: '{instance="bad"}', value: 15}
