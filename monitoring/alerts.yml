# Alert rules for `upfuse serve`. The first expects the scrape job to be named upfuse.
groups:
  - name: upfuse
    rules:
      - alert: UpfuseDown
        expr: up{job="upfuse"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped"
          description: Check that it runs. If it is scraped by name, start it with --http-host NAME.

      - alert: UpfuseStorageUnreadable
        expr: fuse_storage_up == 0 or fuse_table_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot read its newest commit or a table"
          description: The dashboard gives the cause, and CHECK TABLE names damaged files.

      - alert: UpfuseStatementsFail
        expr: increase(fuse_statement_errors_total{error=~"io|damaged|internal"}[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Statements on {{ $labels.instance }} fail with {{ $labels.error }} errors"
          description: Check the disk or object store. The client's error names the file.

      - alert: UpfuseSlowCommits
        expr: >
          histogram_quantile(0.99, rate(fuse_write_stage_duration_seconds_bucket{stage="commit"}[5m])) > 2.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "One commit in a hundred on {{ $labels.instance }} takes over 2.5 s"
          description: Storage is slow to sync, or other processes keep committing first.

      - alert: UpfuseStatementsRetried
        expr: rate(fuse_commit_retries_total[5m]) > 0.5 * rate(fuse_commit_published_total[5m])
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Statements on {{ $labels.instance }} often run again after a conflict"
          description: Several writers read and change one table at once. REPLACE needs no retry.

      - alert: UpfusePoorPruning
        expr: >
          rate(fuse_replace_into_block_of_zero_row_deleted_total[15m])
            > 0.5 * rate(fuse_write_table_blocks_total[15m])
          and rate(fuse_replace_into_block_of_zero_row_deleted_total[15m]) > 10
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "Upserts on {{ $labels.instance }} read the keys of most blocks for nothing"
          description: The dashboard marks these writes, and says what to change.

      - alert: UpfuseHeavyMasks
        expr: fuse_table_masked_ratio > 0.4 and fuse_table_masked_rows > 1e6
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Over 40% of {{ $labels.database }}.{{ $labels.table }} is masked"
          description: Upkeep is off or behind. OPTIMIZE TABLE ... COMPACT folds the masks in.

      - alert: UpfuseDeepOverlap
        expr: fuse_table_max_depth > 100
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Blocks of {{ $labels.database }}.{{ $labels.table }} lie over 100 deep"
          description: Bounds prune little there. ALTER TABLE ... RECLUSTER sorts them.

      - alert: UpfuseStreamNeglected
        expr: fuse_stream_lag_seconds > 86400 or fuse_stream_held_bytes > 50 * 2^30 or fuse_stream_up == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The stream {{ $labels.database }}.{{ $labels.stream }} is far behind, or cannot be read"
          description: It keeps history from expiring, and erasure from succeeding. Consume or drop it; system.streams says more.

      - alert: UpfuseConnectionsRefused
        expr: increase(fuse_connections_refused_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses connections"
          description: Close idle connections, or raise --max-connections.

  - name: upfuse-mirror
    rules:
      - alert: UpfuseMirrorNotFollowing
        expr: sum without (phase) (fuse_mirror_phase{phase=~"reconnecting|stopped"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The mirror {{ $labels.database }} has stopped or cannot reach its source"
          description: system.mirror and the dashboard give the reason.

      - alert: UpfuseMirrorLags
        expr: fuse_mirror_lag_seconds > 60
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The mirror {{ $labels.database }} is over a minute behind"
          description: Fresh reads wait for it, and may time out.

      - alert: UpfuseMirrorDiffered
        expr: increase(fuse_mirror_differences_total[1h]) > 0
        labels: {severity: critical}
        annotations:
          summary: "A table of the mirror {{ $labels.database }} differed from its source"
          description: It is copied again. The server's log names it; look for changes that bypass the source's log.

      - alert: UpfuseMirrorTablesWait
        expr: fuse_mirror_tables_waiting > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "Tables of the mirror {{ $labels.database }} have been unreadable for an hour"
          description: The column copying of system.mirror gives the reason, and the fix if they are blocked.

      - alert: UpfuseMirrorRetainsLog
        expr: fuse_mirror_retained_log_bytes > 5 * 2^30
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The source keeps over 5 GB of WAL for the mirror {{ $labels.database }}"
          description: A replication slot that is not read can fill the source's disk.
