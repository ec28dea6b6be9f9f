//! The MinIO that `scripts/test` starts.

use std::process::Command;

pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set: run scripts/test"))
}

pub fn port() -> u16 {
    let endpoint = variable("UPFUSE_TEST_S3_ENDPOINT");
    let port = endpoint.strip_prefix("http://127.0.0.1:").unwrap();
    port.parse().unwrap()
}

#[cfg(feature = "s3")]
pub fn new_location() -> String {
    let bucket = variable("UPFUSE_TEST_S3_BUCKET");
    format!("s3://{bucket}/{:016x}", fastrand::u64(..))
}

/// Lets `command` reach only the store at `port`, whatever the caller's environment holds.
pub fn confine(command: &mut Command, port: u16) -> &mut Command {
    let keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"];
    command
        .env_clear()
        .envs(keys.map(|name| (name, variable(name))))
        .env("AWS_ENDPOINT_URL", format!("http://127.0.0.1:{port}"))
        .env("AWS_EC2_METADATA_DISABLED", "true")
}
