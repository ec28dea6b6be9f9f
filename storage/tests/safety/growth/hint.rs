//! On an object store, `latest` is written rarely.

use std::sync::Arc;

use upfuse_storage::{Database, ErrorKind};

use super::bucket::Bucket;

fn commit(database: &Database, times: usize) {
    for _ in 0..times {
        let transaction = database.begin().unwrap();
        let next = (transaction.base_commit() + 1).to_string();
        transaction.set_property("n", Some(&next)).unwrap();
        transaction.commit().unwrap();
    }
}

fn newest(bucket: &Arc<Bucket>) -> u64 {
    bucket.open().begin().unwrap().base_commit()
}

fn path(number: u64) -> String {
    format!("commits/{number:020}")
}

#[test]
fn few_commits_write_the_hint_and_the_search_stays_short() {
    for (commits, hints) in [(100, 1), (1000, 4)] {
        let bucket = Bucket::new();
        let cost = bucket.cost_of(|| commit(&bucket.open(), commits));
        assert_eq!(cost.hints_written, hints);
        let search = bucket.cost_of(|| assert_eq!(newest(&bucket), commits as u64));
        assert!(
            search.requests <= 5 && search.listed_names < 256,
            "{search:?}"
        );

        bucket.clock.pass_hours(1);
        let later = bucket.cost_of(|| (0..3).for_each(|_| commit(&bucket.open(), 1)));
        assert_eq!(later.hints_written, 1);
    }
}

#[test]
fn a_lost_commit_after_the_hint_hides_no_later_one() {
    let bucket = Bucket::new();
    let earlier = bucket.open();
    commit(&earlier, 5);
    commit(&bucket.open(), 5);
    for lost in [6, 9] {
        bucket.files().remove(&path(lost));
        assert_eq!(newest(&bucket), 10);
    }
    assert_eq!(earlier.begin().unwrap().base_commit(), 10);
    bucket.files().remove("latest");
    assert_eq!(newest(&bucket), 10);
}

#[test]
fn a_newest_commit_that_is_damaged_foreign_or_hinted_and_lost_is_refused() {
    let [ours, theirs] = [Bucket::new(), Bucket::new()];
    commit(&ours.open(), 5);
    commit(&theirs.open(), 6);
    let assert_refused = || {
        let error = ours.open().begin().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Damaged);
        assert!(error.to_string().contains(&path(6)), "{error}");
    };
    for bytes in [theirs.files()[&path(6)].clone(), "no commit".into()] {
        ours.files().insert(path(6), bytes);
        assert_refused();
    }
    ours.files().remove(&path(6));
    ours.clock.pass_hours(1);
    commit(&ours.open(), 1);
    ours.files().remove(&path(6));
    assert_refused();
}

#[test]
fn a_lone_writer_searches_once_for_a_commit_and_one_that_is_not_alone_loses_nothing() {
    let bucket = Bucket::new();
    let (ours, theirs) = (bucket.open(), bucket.open());
    commit(&ours, 2);
    assert_eq!(bucket.cost_of(|| commit(&ours, 10)).requests, 4 * 10);

    let transaction = ours.begin().unwrap();
    transaction.set_property("ours", Some("kept")).unwrap();
    commit(&theirs, 1);
    transaction.commit().unwrap();
    let found = bucket.open().begin().unwrap();
    assert_eq!(found.base_commit(), 14);
    assert_eq!(found.property("n").as_deref(), Some("13"));
    assert_eq!(found.property("ours").as_deref(), Some("kept"));

    // Having met another writer, it searches again before it commits.
    commit(&theirs, 1);
    assert!(bucket.cost_of(|| commit(&ours, 1)).requests > 6);
}
