-- The tables of schema $1, their partitions and the types they use, and what publication $2 lists.
-- Only tables of the catalog are read, because most functions over it ignore the snapshot.
WITH RECURSIVE tree (root, id, link, is_born) AS (
    SELECT c.oid, c.oid, 0::bigint, true
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = $1 AND c.relkind IN ('r', 'p') AND NOT c.relispartition
    UNION ALL
    -- ATTACH PARTITION updates the row of every column. So a column that is as old as the system
    -- columns proves that the table was made as a partition, and never had rows outside it.
    SELECT root, c.oid, link + i.xmin::text::bigint, is_born AND EXISTS (
        SELECT FROM pg_attribute a JOIN pg_attribute s ON s.attrelid = a.attrelid AND s.attnum = -1
        WHERE a.attrelid = c.oid AND a.attnum > 0 AND a.attinhcount > 0 AND NOT a.attisdropped
          AND a.xmin = s.xmin AND a.cmin = s.cmin AND a.xmax = '0')
    FROM tree JOIN pg_inherits i ON i.inhparent = tree.id JOIN pg_class c ON c.oid = i.inhrelid
    WHERE c.relispartition AND NOT i.inhdetachpending
), holds (whole, part) AS NOT MATERIALIZED (
    SELECT oid, typbasetype FROM pg_type
    UNION ALL SELECT oid, typelem FROM pg_type
    UNION ALL SELECT rngtypid, rngsubtype FROM pg_range
    UNION ALL SELECT rngmultitypid, rngsubtype FROM pg_range
    UNION ALL SELECT t.oid, a.atttypid FROM pg_type t JOIN pg_attribute a ON a.attrelid = t.typrelid
), used (top, id) AS (
    -- Types below 10000 are built in, and never change.
    SELECT DISTINCT atttypid, atttypid FROM tree JOIN pg_attribute ON attrelid = tree.id
    WHERE tree.id = root AND atttypid >= 10000
    UNION
    SELECT top, part FROM used, LATERAL (SELECT part FROM holds WHERE whole = used.id OFFSET 0) h
    WHERE part >= 10000
)
SELECT json_build_object(
    'money_scale', current_setting('upfuse.money_scale')::int,
    'logs_generated', current_setting('server_version_num')::int >= 180000,
    'members', ARRAY(
        SELECT json_build_object(
            'id', c.oid::bigint, 'entry', r.oid::bigint, 'path', format('%I.%I', nspname, relname),
            'is_whole', prqual IS NULL AND prattrs IS NULL)
        FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid
        JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace
        WHERE pubname = $2),
    'types', ARRAY(
        SELECT json_build_object(
            'id', t.oid::bigint, 'kind', typtype, 'schema', nspname,
            'base', typbasetype::bigint, 'modifier', typtypmod,
            'labels', (
                SELECT coalesce(json_object_agg(enumlabel, e.xmin::text::bigint), '{}')
                FROM pg_enum e WHERE enumtypid = t.oid),
            'shape', (
                SELECT coalesce(md5(string_agg(fact, ' ' ORDER BY fact)), '') FROM (
                    SELECT e.oid || ':' || e.xmin::text
                    FROM used JOIN pg_enum e ON enumtypid = used.id WHERE top = t.oid
                    UNION ALL
                    SELECT concat_ws(':', attrelid, attnum, atttypid)
                    FROM used JOIN pg_type p ON p.oid = used.id
                    JOIN pg_attribute ON attrelid = p.typrelid AND attnum > 0 WHERE top = t.oid
                ) facts (fact)))
        FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace
        WHERE t.oid IN (SELECT id FROM used)),
    'relations', ARRAY(
        SELECT json_build_object(
            'id', c.oid::bigint, 'root', root::bigint, 'name', relname,
            'path', format('%I.%I', nspname, relname), 'kind', relkind,
            'is_logged', relpersistence = 'p', 'identity', relreplident,
            'file', relfilenode::bigint, 'link', link, 'is_born', is_born, 'highest', relnatts,
            'columns', ARRAY(
                SELECT json_build_object(
                    'number', attnum, 'name', attname, 'type_id', atttypid::bigint,
                    'modifier', atttypmod, 'collation', attcollation::bigint,
                    'version', a.xmin::text::bigint, 'generated', attgenerated,
                    'missing', CASE WHEN atthasmissing THEN array_to_string(attmissingval, '') END)
                FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped
                ORDER BY attnum),
            'keys', ARRAY(
                SELECT json_build_object(
                    -- REINDEX CONCURRENTLY keeps the constraint, and replaces the index.
                    'id', coalesce(k.oid, indexrelid)::bigint, 'is_primary', indisprimary,
                    'is_identity', indisreplident, 'is_immediate', indimmediate,
                    'columns', (indkey::int2[])[0:indnkeyatts - 1])
                FROM pg_index LEFT JOIN pg_constraint k
                    ON conrelid = indrelid AND conindid = indexrelid AND contype IN ('p', 'u')
                WHERE indrelid = c.oid AND indisvalid AND (indisprimary OR indisreplident)))
        FROM tree JOIN pg_class c ON c.oid = tree.id JOIN pg_namespace n ON n.oid = relnamespace
        ORDER BY c.oid))
