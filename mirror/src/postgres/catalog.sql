-- The tables of the schemas $1, their partitions and the types they use, and publication $2.
-- Only tables of the catalog are read, because most functions over it ignore the snapshot.
WITH RECURSIVE tree (root, parent, id, link, is_born) AS (
    SELECT c.oid, 0::oid, c.oid, 0::bigint, true
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE n.nspname = ANY ($1) AND c.relkind IN ('r', 'p') AND NOT c.relispartition
    UNION ALL
    -- ATTACH PARTITION updates the row of every column. So a column that is as old as the system
    -- columns proves that the table was made as a partition, and never had rows outside it.
    SELECT root, tree.id, c.oid, link + i.xmin::text::bigint, is_born AND EXISTS (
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
), naming (id) AS (
    -- The types whose values print as the present name of some object.
    SELECT unnest(ARRAY[oid, typarray]) FROM pg_type
    WHERE oid < 10000 AND (typname = 'aclitem' OR typname >= 'reg' AND typname < 'reh')
), publication AS (
    SELECT p.*, xmin::text::bigint AS version FROM pg_publication p WHERE pubname = $2
)
SELECT json_build_object(
    'money_scale', current_setting('upfuse.money_scale')::int,
    'version', current_setting('server_version_num')::int,
    'publication', (
        SELECT json_build_object(
            'id', oid::bigint, 'version', version, 'has_all_tables', puballtables,
            'has_all_changes', pubinsert AND pubupdate AND pubdelete AND pubtruncate,
            'is_via_root', pubviaroot,
            'has_generated', coalesce(to_jsonb(publication) ->> 'pubgencols' = 's', false))
        FROM publication),
    'members', ARRAY(
        SELECT json_build_object(
            'id', c.oid::bigint, 'entry', r.oid::bigint, 'path', format('%I.%I', nspname, relname),
            'has_filter', prqual IS NOT NULL, 'columns', prattrs::int2[])
        FROM publication p JOIN pg_publication_rel r ON prpubid = p.oid
        JOIN pg_class c ON c.oid = prrelid JOIN pg_namespace n ON n.oid = relnamespace),
    'naming_types', ARRAY(
        SELECT id::bigint FROM naming
        UNION
        SELECT top::bigint FROM used, LATERAL (SELECT part FROM holds WHERE whole = used.id OFFSET 0) h
        WHERE part IN (SELECT id FROM naming)),
    'types', ARRAY(
        SELECT json_build_object(
            'id', t.oid::bigint, 'kind', typtype, 'schema', nspname,
            'base', typbasetype::bigint, 'modifier', typtypmod,
            'labels', (
                SELECT coalesce(json_object_agg(enumlabel, e.xmin::text::bigint), '{}')
                FROM pg_enum e WHERE enumtypid = t.oid),
            'shape', shape, 'changed_by', changed_by)
        FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace, LATERAL (
            SELECT coalesce(md5(string_agg(fact, ' ' ORDER BY fact)), '') AS shape,
                (array_agg(version::text::bigint ORDER BY age(version))
                    FILTER (WHERE age(version) >= 0))[1] AS changed_by
            FROM (
                SELECT e.oid || ':' || e.xmin::text, e.xmin
                FROM used JOIN pg_enum e ON enumtypid = used.id WHERE top = t.oid
                UNION ALL
                SELECT concat_ws(':', attrelid, attnum, atttypid), a.xmin
                FROM used JOIN pg_type p ON p.oid = used.id
                JOIN pg_attribute a ON attrelid = p.typrelid AND attnum > 0 WHERE top = t.oid
            ) facts (fact, version)) nested
        WHERE t.oid IN (SELECT id FROM used)),
    'relations', ARRAY(
        SELECT json_build_object(
            'id', c.oid::bigint, 'root', root::bigint, 'parent', parent::bigint,
            'schema', nspname, 'name', relname,
            'path', format('%I.%I', nspname, relname), 'kind', relkind,
            'is_logged', relpersistence = 'p', 'identity', relreplident,
            'is_heap', relam IN (SELECT oid FROM pg_am WHERE amhandler = 'heap_tableam_handler'::regproc),
            'file', relfilenode::bigint, 'link', link, 'is_born', is_born, 'highest', relnatts,
            -- Moving a table to another schema and back updates its dependency on this one.
            'schema_entry', (
                SELECT s.oid::bigint * 1000000000 + coalesce((
                    SELECT max(d.xmin::text::bigint) FROM pg_depend d
                    WHERE classid = 'pg_class'::regclass AND objid = c.oid
                      AND refclassid = 'pg_namespace'::regclass), 0)
                FROM publication p JOIN pg_publication_namespace s ON pnpubid = p.oid
                WHERE pnnspid = relnamespace),
            'child_schemas', CASE WHEN relkind = 'r' AND relhassubclass THEN ARRAY(
                SELECT DISTINCT s.nspname FROM pg_inherits JOIN pg_class h ON h.oid = inhrelid
                JOIN pg_namespace s ON s.oid = h.relnamespace
                WHERE inhparent = c.oid AND h.relpersistence <> 't' ORDER BY 1) ELSE '{}' END,
            -- Given no table, this function takes no lock.
            'bound', pg_get_expr(relpartbound, 0),
            'partition_key', CASE WHEN relkind = 'p' THEN ARRAY(
                SELECT json_build_object(
                    'number', number, 'is_range', partstrat = 'r',
                    'is_usual', opcdefault AND coalesce(collisdeterministic, true),
                    'sorts_by_bytes', current_setting('server_encoding') = 'UTF8' AND (
                        rule IN (950, 951) OR rule = 100 AND EXISTS (
                            SELECT FROM pg_database WHERE datname = current_database()
                              AND datlocprovider = 'c' AND datcollate IN ('C', 'POSIX'))))
                FROM pg_partitioned_table, unnest(partattrs::int2[], partclass::oid[], partcollation::oid[])
                    WITH ORDINALITY AS k (number, class, rule, place)
                JOIN pg_opclass o ON o.oid = class LEFT JOIN pg_collation l ON l.oid = rule
                WHERE partrelid = c.oid ORDER BY place) ELSE '{}' END,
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
