//! Packets that no driver sends, and commands that few do.

use std::io::Write;

use super::raw::{QUERY, Raw, error_code};
use super::{Server, rows};
use crate::support::seeded_random;

/// Bytes that lean towards what commands, types and lengths look like.
fn likely_bytes(random: &mut fastrand::Rng, count: usize) -> Vec<u8> {
    const COMMON: &[u8] = &[
        0, 0, 0, 1, 1, 2, 3, 4, 5, 7, 8, 10, 11, 12, 0xf6, 0xfc, 0xfd, 0xfe,
    ];
    let byte = |_| match random.u8(..4) {
        0 => random.u8(..),
        _ => *random.choice(COMMON).unwrap(),
    };
    (0..count).map(byte).collect()
}

#[tokio::test]
async fn random_commands_and_text_harm_no_other_client() {
    const WORDS: &[&[u8]] = &[
        b"SELECT ",
        b"'",
        b"\"",
        b"`",
        b"\\",
        b"?",
        b"/*!",
        b"/*",
        b"*/",
        b"--",
        b"-- ",
        b"#",
        b"\n",
        b";",
        b"_binary",
        b"x",
        b"\xff",
        b"\xc3",
        b"1",
        b",",
        b"$$",
        b"@@session.",
        b"\0",
    ];
    let server = Server::start(&[]);
    let mut bystander = server.connect().await;
    let mut random = seeded_random(7);
    for round in 0..300 {
        let mut raw = match round % 5 {
            0 => Raw::connect(&server),
            _ => Raw::logged_in(&server),
        };
        if round % 5 > 0 {
            raw.command(0x16, "SELECT ?, ?");
        }
        for _ in 0..4 {
            let count = random.usize(..30);
            let text = (0..count / 3).flat_map(|_| *random.choice(WORDS).unwrap());
            let text: Vec<u8> = text.copied().collect();
            let bytes = likely_bytes(&mut random, count);
            match random.u8(..4) {
                0 => raw.command(QUERY, text),
                1 => raw.command(0x16, text),
                2 => raw.command(
                    0x17,
                    [&[1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1], &bytes[..]].concat(),
                ),
                // Not COM_PROCESS_KILL, which would be right to end the bystander.
                _ => raw.command(random.u8(0x0d..0x22), bytes),
            }
        }
        raw.command(0x01, []);
        while raw.receive().is_some() {}
    }
    assert_eq!(rows(&mut bystander, "SELECT 1").await, ["1"]);
}

#[test]
fn a_broken_packet_gets_its_error_and_ends_the_connection() {
    let server = Server::start(&[]);
    let refusal = |mut raw: Raw| {
        let code = error_code(&raw.receive().unwrap());
        assert_eq!(raw.receive(), None);
        code
    };
    let mut browser = Raw::connect(&server);
    browser.socket.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    assert_eq!(refusal(browser), Some(1156));
    let mut ancient = Raw::connect(&server);
    ancient.send(b"\x05\0\0\0\0root\0");
    assert_eq!(refusal(ancient), Some(1251));
    let mut talkative = Raw::connect(&server);
    talkative.send(&[0; 200_000]);
    assert_eq!(refusal(talkative), Some(1153));
    let mut curt = Raw::logged_in(&server);
    curt.command(0x17, [1]);
    assert_eq!(refusal(curt), Some(1835));
}

#[test]
fn rare_commands_are_answered() {
    let server = Server::start(&[]);
    let mut raw = Raw::logged_in(&server);
    assert_eq!(
        raw.ask(QUERY, "CREATE TABLE t (first INT, second STRING)")[0],
        0
    );
    raw.command(0x04, "t\0");
    let fields = raw.receive_list();
    assert_eq!(fields.len(), 3);
    assert!(String::from_utf8_lossy(&fields[1]).contains("second"));
    assert!(raw.ask(0x09, []).starts_with(b"Uptime: "));
    assert_eq!(error_code(&raw.ask(0x02, "nowhere")), Some(1049));
    assert_eq!(error_code(&raw.ask(0x12, [])), Some(1047));
    assert_eq!(error_code(&raw.ask(0x17, [9; 9])), Some(1243));
    assert_eq!(error_code(&raw.ask(QUERY, " ")), Some(1065));
    assert_eq!(raw.ask(QUERY, "/* nothing */")[0], 0);

    let two = "INSERT INTO t VALUES (1, 'a'); DELETE FROM t";
    assert_eq!(error_code(&raw.ask(QUERY, two)), Some(1064));
    assert_eq!(raw.ask(0x1b, [0, 0])[0], 0xfe);
    // One row each, and the flag for more results on the first only.
    assert_eq!(raw.ask(QUERY, two), [0, 1, 0, 10, 0, 0, 0]);
    assert_eq!(raw.receive().unwrap(), [0, 1, 0, 2, 0, 0, 0]);
}

#[test]
fn long_data_joins_its_pieces_and_has_a_limit() {
    let server = Server::start(&["--max-packet", "1MB"]);
    let mut raw = Raw::logged_in(&server);
    assert_eq!(
        raw.ask(0x16, "SELECT concat(?, '!')")[..9],
        [0, 1, 0, 0, 0, 1, 0, 1, 0]
    );
    let (parameters, columns) = (raw.receive_list(), raw.receive_list());
    assert_eq!((parameters.len(), columns.len()), (2, 2));
    let piece =
        |raw: &mut Raw, data: &[u8]| raw.command(0x18, [&[1, 0, 0, 0, 0, 0], data].concat());
    let execute = [1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0xfd, 0];
    for _ in 0..3 {
        piece(&mut raw, &[b'x'; 500_000]);
    }
    assert_eq!(error_code(&raw.ask(0x17, execute)), Some(1153));
    piece(&mut raw, b"forgotten");
    assert_eq!(raw.ask(0x1a, [1, 0, 0, 0])[0], 0);
    piece(&mut raw, b"it'");
    piece(&mut raw, b"s");
    assert_eq!(raw.ask(0x17, execute), [1]);
    raw.receive_list();
    assert_eq!(raw.receive_list()[0], b"\0\0\x05it's!");
}
