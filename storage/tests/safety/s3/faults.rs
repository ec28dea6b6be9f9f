//! Stores that ignore conditions, lose answers, slow down or refuse.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use upfuse_storage::{Cancel, Database, ErrorKind};

use super::REQUESTS;
use super::mock::{Behaviour, Mock, Request};
use crate::support::{counter, create, read, rows, state, upsert};

const SECRET: &str = "secret-of-the-test";
const TOKEN: &str = "token-of-the-test";
const KEYS: [(&str, &str); 3] = [
    ("AWS_ACCESS_KEY_ID", "test"),
    ("AWS_SECRET_ACCESS_KEY", SECRET),
    ("AWS_SESSION_TOKEN", TOKEN),
];

fn open(mock: &Mock) -> Database {
    super::open("s3://bucket/db", &mock.endpoint, &KEYS).unwrap()
}

/// A store whose table `t` has the row (0, 1), in commit 2.
fn loaded() -> Mock {
    let mock = Mock::start();
    let database = open(&mock);
    create(&database, "t", 100);
    upsert(&database, "t", &rows([0], 1)).unwrap();
    mock
}

#[test]
fn a_store_without_conditional_writes_is_read_and_never_written() {
    let mock = loaded();
    let before = mock.store.lock().unwrap().objects.clone();
    for says_so in [false, true] {
        mock.behave(move |request| match request.method.as_str() {
            "PUT" if says_so => Behaviour::Refuse(501, "NotImplemented", "a header".into()),
            _ => Behaviour::IgnoreCondition,
        });
        let database = open(&mock);
        let written = upsert(&database, "t", &rows([0], 2)).map(drop);
        for error in [written.unwrap_err(), database.drop_table("t").unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::Unsupported, "{error}");
            assert!(error.to_string().contains("If-None-Match"), "{error}");
        }
        assert_eq!(read(&database, "t").unwrap(), rows([0], 1));
    }
    assert_eq!(mock.store.lock().unwrap().objects, before);
}

#[test]
fn keys_that_may_only_read_get_a_plain_refusal() {
    let mock = loaded();
    mock.behave(|request| match request.method.as_str() {
        "GET" => Behaviour::Sound,
        _ => Behaviour::Refuse(403, "AccessDenied", "read only".into()),
    });
    let message = open(&mock).drop_table("t").unwrap_err().to_string();
    assert!(
        message.starts_with("cannot write") && message.contains("AccessDenied"),
        "{message}"
    );
    assert_eq!(read(&open(&mock), "t").unwrap(), rows([0], 1));
}

#[test]
fn a_commit_whose_answer_is_lost_takes_effect_once() {
    let mock = loaded();
    let mut answered = std::collections::HashSet::new();
    mock.behave(move |request| {
        match request.method == "PUT" && answered.insert(request.path.clone()) {
            true => Behaviour::LoseAnswer,
            false => Behaviour::Sound,
        }
    });
    let report = upsert(&open(&mock), "t", &rows([0, 1], 2)).unwrap();
    assert_eq!((report.rows_replaced, report.rows_added), (1, 1));
    assert_eq!(state(&open(&mock), "t").unwrap().info().commit, 3);
    assert_eq!(read(&open(&mock), "t").unwrap(), rows([0, 1], 2));
}

#[test]
fn a_commit_that_cannot_be_read_back_is_reported_as_unclear_and_stays_whole() {
    let mock = loaded();
    let mut is_cut_off = false;
    mock.behave(move |request| {
        if is_cut_off && request.method != "DELETE" {
            return Behaviour::Refuse(403, "ExpiredToken", "too late".into());
        }
        is_cut_off |= request.method == "PUT" && request.path.contains("commits/");
        match is_cut_off {
            true => Behaviour::LoseAnswer,
            false => Behaviour::Sound,
        }
    });
    let error = upsert(&open(&mock), "t", &rows([0], 2)).unwrap_err();
    assert!(error.to_string().contains("may or may not"), "{error}");
    mock.behave(|_| Behaviour::Sound);
    assert_eq!(read(&open(&mock), "t").unwrap(), rows([0], 2));
}

#[test]
fn requests_are_repeated_while_the_store_is_busy_and_each_is_counted() {
    let mock = loaded();
    let requests_of_a_read = || {
        let database = open(&mock);
        assert_eq!(read(&database, "t").unwrap(), rows([0], 1));
        counter(&database, REQUESTS)
    };
    let calm = requests_of_a_read();
    let mut is_busy = false;
    mock.behave(move |_| {
        is_busy = !is_busy;
        match is_busy {
            true => Behaviour::Refuse(503, "SlowDown", "busy".into()),
            false => Behaviour::Sound,
        }
    });
    assert!(calm > 0 && requests_of_a_read() == 2 * calm);
}

/// Half a minute of waits passes in a moment.
fn open_hasty(mock: &Mock) -> Database {
    let variables = [&KEYS[..], &[("RETRY_SPEED", "1000")]].concat();
    super::open("s3://bucket/db", &mock.endpoint, &variables).unwrap()
}

fn is_commit(request: &Request) -> bool {
    request.method == "PUT" && request.path.contains("commits/")
}

fn slow_down() -> Behaviour {
    Behaviour::Refuse(503, "SlowDown", "busy".into())
}

/// Lets `answer` decide each try to commit, by its number from 0, and counts them.
fn on_commits(
    mock: &Mock,
    answer: impl Fn(usize) -> Behaviour + Send + 'static,
) -> Arc<AtomicUsize> {
    let tries = Arc::new(AtomicUsize::new(0));
    let counted = tries.clone();
    mock.behave(move |request| match is_commit(request) {
        true => answer(counted.fetch_add(1, Relaxed)),
        false => Behaviour::Sound,
    });
    tries
}

#[test]
fn a_write_outlasts_a_store_that_refuses_each_request_for_half_a_minute() {
    let mock = loaded();
    let mut tries = std::collections::HashMap::new();
    mock.behave(move |request| {
        let count = tries
            .entry((request.method.clone(), request.path.clone()))
            .or_insert(0);
        *count += 1;
        // The fourteenth try comes after 30 seconds at the earliest.
        if *count < 14 {
            slow_down()
        } else {
            Behaviour::Sound
        }
    });
    upsert(&open_hasty(&mock), "t", &rows([0], 2)).unwrap();
    mock.behave(|_| Behaviour::Sound);
    assert_eq!(read(&open(&mock), "t").unwrap(), rows([0], 2));
}

#[test]
fn a_store_that_does_not_answer_is_given_up_sooner_than_a_busy_one() {
    let mock = loaded();
    mock.behave(|_| Behaviour::LoseAnswer);
    // Waits that are long enough for the caller to see each try.
    let variables = [&KEYS[..], &[("RETRY_SPEED", "10")]].concat();
    let database = super::open("s3://bucket/db", &mock.endpoint, &variables).unwrap();
    assert_eq!(database.begin().unwrap_err().kind(), ErrorKind::Io);
    assert!((6..10).contains(&counter(&database, REQUESTS)));
}

#[test]
fn a_cancelled_statement_stops_waiting_for_a_busy_store() {
    let mock = loaded();
    let (cancel, tries) = (Cancel::default(), Arc::new(AtomicUsize::new(0)));
    let (raised, counted) = (cancel.clone(), tries.clone());
    mock.behave(move |_| {
        raised.cancel();
        counted.fetch_add(1, Relaxed);
        slow_down()
    });
    let error = cancel.scope(|| upsert(&open(&mock), "t", &rows([0], 2)));
    assert_eq!(error.unwrap_err().kind(), ErrorKind::Cancelled);
    assert!(tries.load(Relaxed) < 7);
}

#[test]
fn a_commit_that_is_turned_down_every_time_is_a_plain_failure() {
    let refusals = [
        (403, "AccessDenied", 1),
        (400, "ExpiredToken", 1),
        (503, "SlowDown", 14),
    ];
    for (status, code, expected_tries) in refusals {
        let mock = loaded();
        let tries = on_commits(&mock, move |_| Behaviour::Refuse(status, code, "no".into()));
        let error = upsert(&open_hasty(&mock), "t", &rows([0], 2)).unwrap_err();
        let message = error.to_string();
        assert!(
            message.starts_with("cannot write") && message.contains(code),
            "{message}"
        );
        assert_eq!(tries.load(Relaxed), expected_tries);
        assert_eq!(read(&open(&mock), "t").unwrap(), rows([0], 1));
    }
}

#[test]
fn a_refusal_proves_nothing_after_a_try_that_may_have_worked() {
    for (status, code) in [(500, "InternalError"), (503, "FromAProxy")] {
        let mock = loaded();
        on_commits(&mock, move |number| match number {
            0 => Behaviour::Refuse(status, code, "unclear".into()),
            _ => Behaviour::Refuse(403, "AccessDenied", "no".into()),
        });
        let error = upsert(&open_hasty(&mock), "t", &rows([0], 2)).unwrap_err();
        assert!(error.to_string().contains("may or may not"), "{error}");
    }
}

#[test]
fn a_commit_can_be_cancelled_only_while_no_try_may_have_worked() {
    for is_in_doubt in [false, true] {
        let (mock, cancel) = (loaded(), Cancel::default());
        let raised = cancel.clone();
        on_commits(&mock, move |number| {
            raised.cancel();
            match (number, is_in_doubt) {
                (0, true) => Behaviour::LoseAnswer,
                (3.., true) => Behaviour::Sound,
                _ => slow_down(),
            }
        });
        let outcome = cancel.scope(|| upsert(&open(&mock), "t", &rows([0], 2)));
        let expected = (!is_in_doubt).then_some(ErrorKind::Cancelled);
        assert_eq!(outcome.err().map(|error| error.kind()), expected);
        assert_eq!(
            read(&open(&mock), "t").unwrap(),
            rows([0], 1 + i64::from(is_in_doubt))
        );
    }
}

#[test]
#[ignore = "waits for a timeout of 20 seconds"]
fn a_request_that_gets_no_answer_is_given_up_and_repeated() {
    let mock = loaded();
    let mut is_first = true;
    mock.behave(move |_| {
        if std::mem::take(&mut is_first) {
            std::thread::sleep(std::time::Duration::from_secs(22));
            return Behaviour::Refuse(403, "AccessDenied", "this answer comes too late".into());
        }
        Behaviour::Sound
    });
    assert_eq!(read(&open(&mock), "t").unwrap(), rows([0], 1));
}

#[test]
fn no_secret_shows_even_if_the_store_echoes_it() {
    let mock = Mock::start();
    mock.behave(|_| Behaviour::Refuse(403, "InvalidToken", format!("not {TOKEN}, nor {SECRET}")));
    let database = open(&mock);
    let error = database.begin().unwrap_err();
    assert!(
        error
            .to_string()
            .contains("s3://bucket/db/latest: InvalidToken: not"),
        "{error}"
    );
    let with_password = mock.endpoint.replace("//", &format!("//test:{SECRET}@"));
    let refused = [
        super::open(
            &format!("s3://test:{SECRET}@bucket/db"),
            &mock.endpoint,
            &KEYS,
        ),
        super::open(
            &format!("s3://bucket/db?secret={SECRET}"),
            &mock.endpoint,
            &KEYS,
        ),
        super::open("s3://bucket/db", &with_password, &KEYS),
    ];
    let shown = format!(
        "{database:?} {error:?} {:?}",
        refused.map(Result::unwrap_err)
    );
    assert!(!shown.contains(SECRET) && !shown.contains(TOKEN), "{shown}");
}

#[test]
fn a_database_opens_works_and_closes_inside_an_async_runtime() {
    let mock = loaded();
    let runtime = tokio::runtime::Builder::new_current_thread().build();
    runtime.unwrap().block_on(async {
        upsert(&open(&mock), "t", &rows([0], 2)).unwrap();
        assert_eq!(read(&open(&mock), "t").unwrap(), rows([0], 2));
    });
}
