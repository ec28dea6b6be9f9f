use upfuse_storage::util::lock;

use super::*;

const LONG: Duration = Duration::from_secs(120);

fn send(polls: &Polls) {
    assert!(polls.wait_until_due(Instant::now(), &Cancel::default()));
}

fn answer(polls: &Polls, order: u64, time_us: i64, catalog: &str) {
    let poll = PollResult {
        time_us,
        order,
        catalog: catalog.into(),
        ..PollResult::default()
    };
    polls.record(poll, Instant::now());
}

fn apply_up_to(polls: &Polls, order: u64) {
    polls.reach(polls.pass(Some(order)).answer.unwrap());
}

#[test]
fn readers_share_a_poll_but_never_one_sent_before_they_began() {
    let polls = Polls::new();
    send(&polls);
    std::thread::scope(|scope| {
        let read = || {
            polls.catch_up(LONG, &Cancel::default()).unwrap();
            polls.safe_us()
        };
        let readers = [(); 3].map(|()| scope.spawn(read));
        while lock(&polls.state).waiters < readers.len() {
            std::thread::yield_now();
        }
        answer(&polls, 10, 100, "");
        apply_up_to(&polls, 10);
        assert!(!lock(&polls.state).has_reached(2));
        send(&polls);
        answer(&polls, 20, 200, "");
        assert!(polls.pass(Some(19)).answer.is_none());
        apply_up_to(&polls, 20);
        for reader in readers {
            assert_eq!(reader.join().unwrap(), Some(200));
        }
    });
    assert_eq!(polls.counts().shared, 2);
}

#[test]
fn only_an_answer_that_tells_nothing_new_is_reached_without_the_log() {
    let polls = Polls::new();
    let safe_after = |order, time_us, catalog| {
        send(&polls);
        answer(&polls, order, time_us, catalog);
        polls.safe_us()
    };
    assert_eq!(safe_after(10, 100, "a"), None);
    apply_up_to(&polls, 10);
    assert_eq!(safe_after(10, 200, "a"), Some(200));
    assert_eq!(safe_after(10, 300, "b"), Some(200));
    assert_eq!(safe_after(11, 400, "a"), Some(200));
    polls.mark_busy();
    assert_eq!(safe_after(10, 500, "a"), Some(200));
}

#[test]
fn a_reader_learns_why_it_is_not_served() {
    let (polls, cancel) = (Polls::new(), Cancel::default());
    let outcome = || polls.catch_up(Duration::from_millis(1), &cancel);
    assert_eq!(outcome(), Err(NotFresh::NoAnswer(None)));
    cancel.cancel();
    assert_eq!(outcome(), Err(NotFresh::Cancelled));
    polls.stop("the log is gone");
    assert_eq!(outcome(), Err(NotFresh::Stopped("the log is gone".into())));
}
