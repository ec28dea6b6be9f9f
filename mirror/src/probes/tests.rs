use upfuse_storage::util::lock;

use super::*;

const LONG: Duration = Duration::from_secs(120);

fn send(probes: &Probes) {
    assert!(probes.wait_for_turn(Instant::now(), &Cancel::default()));
}

fn answer(probes: &Probes, order: u64, time_us: i64, catalog: &str) {
    let probe = Probe {
        time_us,
        order,
        catalog: catalog.into(),
        ..Probe::default()
    };
    probes.post(probe, Instant::now());
}

fn apply_up_to(probes: &Probes, order: u64) {
    probes.reach(probes.pass(Some(order)).answer.unwrap());
}

#[test]
fn readers_share_a_probe_but_never_one_sent_before_they_began() {
    let probes = Probes::new();
    send(&probes);
    std::thread::scope(|scope| {
        let read = || {
            probes.catch_up(LONG, &Cancel::default()).unwrap();
            probes.safe_us()
        };
        let readers = [(); 3].map(|()| scope.spawn(read));
        while lock(&probes.board).waiters < readers.len() {
            std::thread::yield_now();
        }
        answer(&probes, 10, 100, "");
        apply_up_to(&probes, 10);
        assert!(!lock(&probes.board).has_reached(2));
        send(&probes);
        answer(&probes, 20, 200, "");
        assert!(probes.pass(Some(19)).answer.is_none());
        apply_up_to(&probes, 20);
        for reader in readers {
            assert_eq!(reader.join().unwrap(), Some(200));
        }
    });
    assert_eq!(probes.counts().shared, 2);
}

#[test]
fn only_an_answer_that_tells_nothing_new_is_reached_without_the_log() {
    let probes = Probes::new();
    let safe_after = |order, time_us, catalog| {
        send(&probes);
        answer(&probes, order, time_us, catalog);
        probes.safe_us()
    };
    assert_eq!(safe_after(10, 100, "a"), None);
    apply_up_to(&probes, 10);
    assert_eq!(safe_after(10, 200, "a"), Some(200));
    assert_eq!(safe_after(10, 300, "b"), Some(200));
    assert_eq!(safe_after(11, 400, "a"), Some(200));
    probes.disturb();
    assert_eq!(safe_after(10, 500, "a"), Some(200));
}

#[test]
fn a_reader_learns_why_it_is_not_served() {
    let (probes, cancel) = (Probes::new(), Cancel::default());
    let outcome = || probes.catch_up(Duration::from_millis(1), &cancel);
    assert_eq!(outcome(), Err(NotFresh::NoAnswer(None)));
    cancel.cancel();
    assert_eq!(outcome(), Err(NotFresh::Cancelled));
    probes.stop("the log is gone");
    assert_eq!(outcome(), Err(NotFresh::Stopped("the log is gone".into())));
}
