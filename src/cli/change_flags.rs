//! The flags of `upfuse replace` for files that Debezium or AWS DMS wrote.

use clap::Args;
use upfuse::Result;
use upfuse_formats::input::InputOptions;

#[derive(Args)]
#[command(next_help_heading = "Change files")]
pub(super) struct ChangeArguments {
    /// The files hold inserts, updates and deletes, as this tool writes them
    #[arg(long, value_name = "debezium|dms", conflicts_with = "delete_when")]
    changes: Option<String>,
    /// How Debezium events without a schema write columns: days, millis, micros, nanos,
    /// decimal:SCALE, base64, hex or plain
    #[arg(long, value_name = "COL=HOW,...", requires = "changes")]
    encoded: Option<String>,
    /// What Debezium writes for an unchanged value [default: __debezium_unavailable_value]
    #[arg(long, value_name = "TEXT", requires = "changes")]
    placeholder: Option<String>,
    /// The source table whose Debezium events to apply; '*' is all
    #[arg(long, value_name = "NAME", requires = "changes")]
    source_table: Option<String>,
    /// The name of the column in which DMS writes the commit time, or none
    #[arg(long, value_name = "NAME", requires = "changes")]
    time_column: Option<String>,
}

impl ChangeArguments {
    pub fn added_to(&self, mut options: InputOptions) -> Result<InputOptions> {
        let flags = [
            ("changes", &self.changes),
            ("encoded", &self.encoded),
            ("placeholder", &self.placeholder),
            ("source_table", &self.source_table),
            ("time_column", &self.time_column),
        ];
        for (name, value) in flags {
            if let Some(value) = value {
                options.set(name, value)?;
            }
        }
        Ok(options)
    }
}
