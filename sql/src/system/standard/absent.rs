//! The columns of MySQL's tables about things that upfuse has none of. Tools query them all the same.

pub(super) const CHECK_CONSTRAINTS: &str = "\
    constraint_catalog, constraint_schema, constraint_name, check_clause";

pub(super) const COLUMN_PRIVILEGES: &str = "\
    grantee, table_catalog, table_schema, table_name, column_name, privilege_type, is_grantable";

pub(super) const COLUMN_STATISTICS: &str = "\
    schema_name, table_name, column_name, histogram";

pub(super) const EVENTS: &str = "\
    event_catalog, event_schema, event_name, definer, time_zone, event_body, event_definition, \
    event_type, execute_at:time, interval_value, interval_field, sql_mode, starts:time, \
    ends:time, status, on_completion, created:time, last_altered:time, last_executed:time, \
    event_comment, originator:count, character_set_client, collation_connection, \
    database_collation";

pub(super) const FILES: &str = "\
    file_id:count, file_name, file_type, tablespace_name, table_catalog, table_schema, \
    table_name, logfile_group_name, logfile_group_number:count, engine, fulltext_keys, \
    deleted_rows, update_count, free_extents:count, total_extents:count, extent_size:count, \
    initial_size:count, maximum_size:count, autoextend_size:count, creation_time, \
    last_update_time, last_access_time, recover_time, transaction_counter, version:count, \
    row_format, table_rows, avg_row_length, data_length, max_data_length, index_length, \
    data_free:count, create_time, update_time, check_time, checksum, status, extra";

pub(super) const FOREIGN_KEYS: &str = "\
    constraint_catalog, constraint_schema, constraint_name, unique_constraint_catalog, \
    unique_constraint_schema, unique_constraint_name, match_option, update_rule, delete_rule, \
    table_name, referenced_table_name";

pub(super) const PARAMETERS: &str = "\
    specific_catalog, specific_schema, specific_name, ordinal_position:count, parameter_mode, \
    parameter_name, data_type, character_maximum_length:count, character_octet_length:count, \
    numeric_precision:count, numeric_scale:count, datetime_precision:count, character_set_name, \
    collation_name, dtd_identifier, routine_type";

pub(super) const PLUGINS: &str = "\
    plugin_name, plugin_version, plugin_status, plugin_type, plugin_type_version, \
    plugin_library, plugin_library_version, plugin_author, plugin_description, plugin_license, \
    load_option";

pub(super) const ROUTINES: &str = "\
    specific_name, routine_catalog, routine_schema, routine_name, routine_type, data_type, \
    character_maximum_length:count, character_octet_length:count, numeric_precision:count, \
    numeric_scale:count, datetime_precision:count, character_set_name, collation_name, \
    dtd_identifier, routine_body, routine_definition, external_name, external_language, \
    parameter_style, is_deterministic, sql_data_access, sql_path, security_type, created:time, \
    last_altered:time, sql_mode, routine_comment, definer, character_set_client, \
    collation_connection, database_collation";

pub(super) const TRIGGERS: &str = "\
    trigger_catalog, trigger_schema, trigger_name, event_manipulation, event_object_catalog, \
    event_object_schema, event_object_table, action_order:count, action_condition, \
    action_statement, action_orientation, action_timing, action_reference_old_table, \
    action_reference_new_table, action_reference_old_row, action_reference_new_row, \
    created:time, sql_mode, definer, character_set_client, collation_connection, \
    database_collation";
