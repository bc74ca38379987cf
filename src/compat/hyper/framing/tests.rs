//! The framing, fed in pieces of every size.

use super::*;
use std::io::IoSlice;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &id.to_be_bytes(), payload].concat()
}

fn window_setting(size: u32) -> Vec<u8> {
    frame(SETTINGS, 0, 0, &[&[0, 3, 0, 0, 0, 9][..], &INITIAL_WINDOW_SIZE, &size.to_be_bytes()].concat())
}

/// Feeds bytes in pieces of one size.
struct Fed(Framing, usize);

impl Fed {
    fn in_every_way() -> impl Iterator<Item = Fed> {
        [1, 2, 7, 1000, usize::MAX].into_iter().map(|size| Fed(Framing::default(), size))
    }

    fn client(&mut self, bytes: &[u8]) -> usize {
        bytes.chunks(self.1).map(|piece| self.0.on_received(piece)).sum()
    }

    fn server(&mut self, bytes: &[u8]) -> usize {
        let not_sent = IoSlice::new(b"more than the socket took");
        bytes.chunks(self.1).map(|piece| self.0.on_sent(&[IoSlice::new(piece), not_sent], piece.len())).sum()
    }
}

#[test]
fn an_http1_request_is_unfinished_until_its_last_byte() {
    let long = "x".repeat(300);
    let requests = [
        "GET / HTTP/1.1\r\nhost: a\r\n\r\n".to_owned(),
        "GET / HTTP/1.1\nx-content-length: 5\n\n".to_owned(),
        "POST / HTTP/1.1\r\nContent-Length:\t 06 \r\n\r\n\r\n\r\n\r\n".to_owned(),
        format!("POST /{long} HTTP/1.1\r\ncookie: {long}\r\ncontent-length: 300\r\n\r\n{long}"),
        format!(
            "PUT / HTTP/1.1\r\nTRANSFER-ENCODING: gzip, chunked\r\ncontent-length: 1\r\n\r\n\
             5\r\n0\r\n\r\n\r\n12C;{long}\r\n{long}\r\n0\r\nsum: 1\r\n\r\n"
        ),
    ];
    for mut fed in Fed::in_every_way() {
        for request in &requests {
            let (most, last) = request.as_bytes().split_at(request.len() - 1);
            for piece in most.chunks(fed.1) {
                fed.client(piece);
                assert!(fed.0.is_unfinished(), "{request}");
            }
            fed.client(last);
            assert!(!fed.0.is_unfinished(), "{request}");
        }
        fed.client(requests.join("\r\n").as_bytes());
        assert!(!fed.0.is_unfinished() && fed.0.is_http1());
    }
}

#[test]
fn padding_does_not_hide_a_length() {
    for padding in ["0", " "] {
        for mut fed in Fed::in_every_way() {
            fed.client(format!("POST / HTTP/1.1\r\ncontent-length: {}5\r\n\r\n", padding.repeat(200)).as_bytes());
            assert!(fed.0.is_unfinished());
        }
    }
}

#[test]
fn http2_begins_with_the_first_line_that_is_not_empty_and_is_unfinished_until_its_settings() {
    for mut fed in Fed::in_every_way() {
        fed.client(&[b"\r\n\n", PREFACE].concat());
        assert!(fed.0.is_http2() && !fed.0.is_http1() && fed.0.is_unfinished());
        fed.client(&frame(SETTINGS, 0, 0, b""));
        assert!(!fed.0.is_unfinished());
    }
    for mut fed in Fed::in_every_way() {
        fed.client(&[b"GET / HTTP/1.1\r\n\r\n", PREFACE].concat());
        assert!(!fed.0.is_http2());
    }
}

#[test]
fn a_response_lacks_a_window_if_its_stream_or_its_connection_does() {
    for mut fed in Fed::in_every_way() {
        fed.client(&[PREFACE, &window_setting(0), &frame(HEADERS, END_HEADERS | END_STREAM, 1, b"abc")].concat());
        assert!(!fed.0.lacks_window(), "it has not begun");
        assert_eq!(fed.server(&[frame(6, 1, 0, b"pingpong"), frame(HEADERS, END_HEADERS, 1, b"de")].concat()), 2);
        assert!(fed.0.lacks_window());
        fed.client(&frame(WINDOW_UPDATE, 0, 1, &10u32.to_be_bytes()));
        assert!(!fed.0.lacks_window());
        assert_eq!(fed.server(&frame(DATA, 0, 1, &[0; 10])), 10);
        assert!(fed.0.lacks_window());
        fed.client(&window_setting(1 << 20));
        assert!(!fed.0.lacks_window());
        fed.server(&frame(DATA, 0, 1, &[0; 65_525]));
        assert!(fed.0.lacks_window(), "the connection's is used up");
        fed.server(&frame(DATA, END_STREAM, 1, b""));
        assert!(!fed.0.lacks_window() && !fed.0.is_mid_exchange());
    }
}

#[test]
fn an_http2_body_is_unfinished_while_it_has_a_window_and_a_length() {
    for mut fed in Fed::in_every_way() {
        fed.client(&[PREFACE, &frame(SETTINGS, 0, 0, b""), &frame(HEADERS, END_HEADERS, 1, b"abc")].concat());
        fed.server(&window_setting(100));
        assert!(fed.0.is_unfinished());
        assert_eq!(fed.client(&frame(DATA, 0, 1, &[0; 100])), 100);
        assert!(!fed.0.is_unfinished(), "the server has made no room");
        fed.server(&frame(WINDOW_UPDATE, 0, 1, &100u32.to_be_bytes()));
        let last = frame(DATA, END_STREAM, 1, b"ab");
        fed.client(&last[..10]);
        assert!(fed.0.is_unfinished());
        fed.client(&last[10..]);
        assert!(!fed.0.is_unfinished());

        fed.client(&frame(HEADERS, END_HEADERS, 3, b"abc"));
        fed.0.on_endless_body();
        assert!(!fed.0.is_unfinished());
        fed.client(&[frame(RST_STREAM, 0, 3, &[0; 4]), frame(HEADERS, END_STREAM, 5, b"abc")].concat());
        assert!(fed.0.is_unfinished(), "the rest of the head must follow");
    }
}

#[test]
fn streams_that_the_server_will_ignore_are_not_kept() {
    let request = |id| frame(HEADERS, END_HEADERS, id, b"abc");
    for mut fed in Fed::in_every_way() {
        fed.client(&[PREFACE, &frame(SETTINGS, 0, 0, b""), &request(1), &request(3)].concat());
        fed.server(&[frame(GOAWAY, 0, 0, &[0, 0, 0, 1, 0, 0, 0, 0]), frame(RST_STREAM, 0, 1, &[0; 4])].concat());
        fed.client(&request(5));
        assert!(!fed.0.is_mid_exchange());
    }
}
