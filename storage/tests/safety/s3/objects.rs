//! Users' files in each kind of store.

use std::io::Write;
use std::sync::Arc;

use upfuse_storage::error::Detail;
use upfuse_storage::objects::{self, Depth, Object, ObjectUrl, Objects};
use upfuse_storage::{Cancel, ErrorKind, Result};

use super::emulators::Emulator;
use super::mock::{Behaviour, Mock};

/// Enough for an upload in parts.
const LARGE_BYTES: usize = 17 << 20;

fn open(url: &str, variables: &[(&str, String)]) -> Arc<dyn Objects> {
    assert!(
        variables[0].1.contains("http://127.0.0.1:"),
        "tests stay on loopback"
    );
    let variables = variables
        .iter()
        .map(|(name, value)| (name.to_string(), value.clone()));
    let url = ObjectUrl::parse(url).unwrap().unwrap();
    objects::open_with(&url, variables.collect()).unwrap()
}

fn s3_variables(endpoint: &str, id: &str, secret: &str) -> [(&'static str, String); 4] {
    [
        ("AWS_ENDPOINT_URL", endpoint.into()),
        ("AWS_EC2_METADATA_DISABLED", "true".into()),
        ("AWS_ACCESS_KEY_ID", id.into()),
        ("AWS_SECRET_ACCESS_KEY", secret.into()),
    ]
}

fn write(bucket: &dyn Objects, key: &str, bytes: &[u8], cancel: &Cancel) -> Result<()> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    bucket.write(key, file, cancel)
}

fn put(bucket: &dyn Objects, key: &str, bytes: &[u8]) -> Object {
    let cancel = Cancel::default();
    write(bucket, key, bytes, &cancel).unwrap();
    bucket.find(key, &cancel).unwrap().unwrap()
}

fn lists_and_reads(bucket: &dyn Objects, top: &str) {
    let cancel = &Cancel::default();
    let odd = "in/day=a%2Fb +ü/c?.csv";
    for key in ["in/a.csv", odd, "inbox/b.csv"] {
        put(bucket, &format!("{top}/{key}"), b"0123456789");
    }
    assert_eq!(put(bucket, &format!("{top}/empty"), b"").bytes, 0);
    assert_eq!(
        bucket.find(&format!("{top}/in/b.csv"), cancel).unwrap(),
        None
    );
    let list = |prefix: &str, depth| {
        bucket
            .list(&format!("{top}/{prefix}"), depth, cancel)
            .unwrap()
    };
    let keys = |prefix, depth| {
        let keys = list(prefix, depth).into_iter();
        let mut keys: Vec<_> = keys
            .map(|object| object.key[top.len() + 1..].to_owned())
            .collect();
        keys.sort();
        keys
    };
    assert_eq!(keys("in/", Depth::All), ["in/a.csv", odd]);
    assert_eq!(keys("in/", Depth::Folder), ["in/a.csv", "in/day=a%2Fb +ü/"]);
    assert_eq!(keys("in/d", Depth::All), [odd]);
    assert_eq!(keys("in", Depth::Folder), ["in/", "inbox/"]);
    assert_eq!(keys("in/", Depth::First).len(), 1);
    assert_eq!(keys("out/", Depth::First), [""; 0]);
    let at_root = bucket.list("", Depth::Folder, cancel).unwrap();
    assert!(at_root.iter().any(|object| object.key == format!("{top}/")));
    for listed in list("in/", Depth::All) {
        // A loader must know a file again, whether it was named or listed.
        assert_eq!(
            bucket.find(&listed.key, cancel).unwrap().as_ref(),
            Some(&listed)
        );
        assert!(listed.bytes == 10 && listed.modified.is_some());
        let pieces = bucket.read(&listed, &[7..10, 0..2], cancel).unwrap();
        assert_eq!(pieces, [&b"789"[..], b"01"]);
    }
}

fn notices_change(bucket: &dyn Objects, top: &str) {
    let key = format!("{top}/changing");
    let first = put(bucket, &key, b"first");
    put(bucket, &key, b"other");
    let error = bucket.read(&first, &[0..1, 1..2], &Cancel::default());
    assert_eq!(error.unwrap_err().detail(), Some(Detail::InputChanged));
}

fn uploads_whole_or_not_at_all(bucket: &dyn Objects, top: &str) {
    let (key, cancel) = (format!("{top}/large"), Cancel::default());
    let bytes: Vec<u8> = (0..LARGE_BYTES).map(|at| (at % 251) as u8).collect();
    let stored = put(bucket, &key, &bytes);
    cancel.cancel();
    let stopped = write(bucket, &key, &vec![0; LARGE_BYTES], &cancel);
    assert_eq!(stopped.unwrap_err().kind(), ErrorKind::Cancelled);
    let halves = [0..stored.bytes / 2, stored.bytes / 2..stored.bytes];
    assert!(
        bucket
            .read(&stored, &halves, &Cancel::default())
            .unwrap()
            .concat()
            == bytes
    );
}

#[test]
#[ignore = "needs MinIO"]
fn files_on_s3() {
    let variable = |name| std::env::var(name).expect("run scripts/test");
    let variables = s3_variables(
        &variable("UPFUSE_TEST_S3_ENDPOINT"),
        &variable("AWS_ACCESS_KEY_ID"),
        &variable("AWS_SECRET_ACCESS_KEY"),
    );
    let bucket = open(
        &format!("s3://{}", variable("UPFUSE_TEST_S3_BUCKET")),
        &variables,
    );
    let top = format!("{:016x}", fastrand::u64(..));
    lists_and_reads(&*bucket, &top);
    notices_change(&*bucket, &top);
    uploads_whole_or_not_at_all(&*bucket, &top);
}

#[test]
#[ignore = "needs Azurite"]
fn files_on_azure() {
    let emulator = Emulator::azure();
    let bucket = open("az://files", &emulator.variables);
    lists_and_reads(&*bucket, "top");
    notices_change(&*bucket, "top");
    uploads_whole_or_not_at_all(&*bucket, "top");
}

/// The emulator has neither conditions on reads nor uploads in parts.
#[test]
#[ignore = "needs gcp-storage-emulator"]
fn files_on_google() {
    let emulator = Emulator::google();
    lists_and_reads(&*open("gs://files", &emulator.variables), "top");
}

#[test]
fn google_is_asked_for_the_generation_that_was_listed() {
    let mock = Mock::start();
    mock.behave(
        |request| match request.path.contains("ifGenerationMatch=7") {
            true => Behaviour::Refuse(412, "", String::new()),
            false => Behaviour::Refuse(400, "", String::new()),
        },
    );
    let variables = [
        ("STORAGE_EMULATOR_HOST", mock.endpoint.clone()),
        ("NO_GCE_CHECK", "true".into()),
    ];
    let listed = Object {
        key: "a".into(),
        generation: Some("7".into()),
        ..Object::default()
    };
    let error = open("gs://files", &variables).read(&listed, &[0..1, 1..2], &Cancel::default());
    assert_eq!(error.unwrap_err().detail(), Some(Detail::InputChanged));
}

#[test]
fn a_change_is_noticed_on_a_store_that_ignores_the_condition() {
    let mock = Mock::start();
    let bucket = open("s3://bucket", &s3_variables(&mock.endpoint, "test", "test"));
    {
        let mut store = mock.store.lock().unwrap();
        store.objects.insert("a".into(), b"ab".into());
        store.headers = "etag: \"new\"\r\ncontent-range: bytes 0-1/2\r\n".into();
    }
    let read = |etag: &str| {
        let listed = Object {
            key: "a".into(),
            etag: Some(etag.into()),
            ..Object::default()
        };
        bucket.read(&listed, std::slice::from_ref(&(0..2)), &Cancel::default())
    };
    assert_eq!(read("new").unwrap(), [&b"ab"[..]]);
    assert_eq!(
        read("old").unwrap_err().detail(),
        Some(Detail::InputChanged)
    );
}
