//! Databases on S3: on MinIO, and on a mock for what a sound store never does.
//!
//! Every test names a loopback endpoint and keys, and turns the instance-metadata lookup off.

mod emulators;
mod faults;
mod minio;
mod mock;
mod objects;

use upfuse_storage::{Database, Options, Result};

const REQUESTS: &str = "fuse_storage_s3_requests_total";

fn open(location: &str, endpoint: &str, keys: &[(&str, &str)]) -> Result<Database> {
    assert!(endpoint.contains("127.0.0.1:"), "tests stay on loopback");
    let fixed = [
        ("AWS_ENDPOINT_URL", endpoint),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ];
    let variables = fixed.iter().chain(keys);
    let variables = variables.map(|(name, value)| (name.to_string(), value.to_string()));
    let mut options = Options::default().with_inline_upkeep();
    options.aws_variables = Some(variables.collect());
    assert!(!format!("{options:?}").contains("AWS"));
    Database::open_with(location, options)
}
