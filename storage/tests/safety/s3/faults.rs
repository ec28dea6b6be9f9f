//! Stores that ignore conditions, lose answers, slow down or refuse.

use upfuse_storage::{Database, ErrorKind};

use super::REQUESTS;
use super::mock::{Behaviour, Mock};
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
