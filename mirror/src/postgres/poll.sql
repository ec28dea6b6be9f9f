-- The clock, the position, and a digest of all that catalog.sql reads, for schemas $1 and slot $2.
-- $3 is what the previous poll could see: if that is unchanged, nothing has committed since.
-- $4 is false where the position is not needed.
WITH state AS MATERIALIZED (
    SELECT pg_current_snapshot()::text AS seen, pg_current_wal_insert_lsn() AS inserted,
        pg_current_wal_flush_lsn() AS flushed
), relations AS MATERIALIZED (
    SELECT oid, xmin AS version FROM pg_class
    WHERE relkind IN ('r', 'p', 'f', 'c') AND (
        relnamespace = ANY (ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY ($1)))
        OR relispartition OR relkind = 'c')
)
SELECT (extract(epoch FROM statement_timestamp()) * 1000000)::bigint, seen,
    -- A commit may have been acknowledged and not be flushed. Committing a marker flushes it.
    CASE WHEN inserted <= flushed THEN inserted
         WHEN seen <> $3 AND $4 THEN pg_logical_emit_message(true, 'upfuse', '') END,
    (SELECT inserted - restart_lsn FROM pg_get_replication_slots() WHERE slot_name = $2),
    CASE WHEN seen <> $3 THEN concat_ws(' ',
        (SELECT bit_xor(hash_record_extended(ROW(oid, version), 0)) FROM relations),
        (SELECT bit_xor(hash_record_extended(ROW(attrelid, attnum, a.xmin), 0))
         FROM pg_attribute a WHERE attrelid = ANY (ARRAY(SELECT oid FROM relations)) AND attnum > 0),
        (SELECT bit_xor(hash_record_extended(ROW(indexrelid, xmin), 0))
         FROM pg_index WHERE indrelid IN (SELECT oid FROM relations)),
        (SELECT bit_xor(hash_record_extended(ROW(inhrelid, xmin), 0)) FROM pg_inherits),
        (SELECT bit_xor(hash_record_extended(ROW(oid, xmin), 0)) FROM pg_enum),
        (SELECT bit_xor(hash_record_extended(ROW(oid, xmin), 0)) FROM pg_publication),
        (SELECT bit_xor(hash_record_extended(ROW(oid, xmin), 0)) FROM pg_publication_rel),
        (SELECT bit_xor(hash_record_extended(ROW(oid, xmin), 0)) FROM pg_publication_namespace),
        (SELECT bit_xor(hash_record_extended(ROW(oid, xmin), 0)) FROM pg_namespace
         WHERE nspname = ANY ($1))) END,
    current_setting('synchronous_standby_names')
FROM state
