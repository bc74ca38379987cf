//! Following the bytes of a connection, to tell whose turn it is.
//!
//! hyper does not say whether it waits for a body or only watches for the end, nor whether an HTTP/2 response waits for
//! a window. The framing does. Nothing here changes a byte or judges one: what is malformed, hyper refuses.

use crate::sys::util::find_bytes;
use std::collections::BTreeMap;
use std::mem;

const PREFACE_LINE: &[u8] = b"PRI * HTTP/2.0\r";
const PREFACE_REST: &[u8] = b"\r\nSM\r\n\r\n";
/// How much of a line is looked at. A length that runs past this counts as endless.
const LINE_START: usize = 128;

#[derive(Default)]
pub(super) struct Framing {
    http1: Http1,
    /// Set once the client has begun its preface.
    http2: Option<Box<Http2>>,
}

impl Framing {
    /// Returns how many of `bytes` are part of a request.
    #[inline]
    pub(super) fn on_received(&mut self, mut bytes: &[u8]) -> usize {
        if self.http2.is_none() {
            let Some(rest) = self.http1.follow(bytes) else { return bytes.len() };
            bytes = rest;
        }
        self.http2.get_or_insert_with(Http2::new).follow(CLIENT, bytes)
    }

    /// Returns how many of the first `len` bytes of `slices` are part of a response.
    #[inline]
    pub(super) fn on_sent(&mut self, slices: &[std::io::IoSlice<'_>], mut len: usize) -> usize {
        let Some(http2) = &mut self.http2 else { return len };
        let mut of_responses = 0;
        for slice in slices {
            of_responses += http2.follow(SERVER, &slice[..slice.len().min(len)]);
            len = len.saturating_sub(slice.len());
        }
        of_responses
    }

    /// An HTTP/2 request has just come whose body has no declared length. Which one is not told, so it stands for all
    /// that are open.
    pub(super) fn on_endless_body(&mut self) {
        if let Some(http2) = &mut self.http2 {
            http2.endless_through = http2.newest;
        }
    }

    pub(super) fn is_http1(&self) -> bool {
        self.http1.has_begun
    }

    pub(super) fn is_http2(&self) -> bool {
        self.http2.is_some()
    }

    /// Whether the client has begun something that it is free to finish, and has not.
    pub(super) fn is_unfinished(&self) -> bool {
        self.http2.as_ref().map_or_else(|| self.http1.is_unfinished(), |http2| http2.is_unfinished())
    }

    /// Whether an HTTP/2 response has begun, and has no window to go on in.
    pub(super) fn lacks_window(&self) -> bool {
        self.http2.as_ref().is_some_and(|http2| http2.open_windows(SERVER).any(|(_, window)| window <= 0))
    }

    /// Whether an HTTP/2 stream is open, or an HTTP/1 body has yet to end. Either can outlast its handler.
    pub(super) fn is_mid_exchange(&self) -> bool {
        let is_in_body = !matches!(self.http1.part, Part::Between | Part::Head { .. });
        is_in_body || self.http2.as_ref().is_some_and(|http2| !http2.streams.is_empty())
    }

    /// Rises whenever an HTTP/2 client sends data, or makes room for more.
    pub(super) fn signs_of_life(&self) -> u64 {
        self.http2.as_ref().map_or(0, |http2| http2.signs_of_life)
    }
}

#[derive(Default)]
struct Http1 {
    part: Part,
    /// The start of a line whose end has yet to come.
    line: Vec<u8>,
    has_begun: bool,
}

/// Where in its requests an HTTP/1 client is.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
enum Part {
    #[default]
    Between,
    Head {
        len: u64,
        is_chunked: bool,
    },
    Body {
        left: u64,
        is_chunk: bool,
    },
    ChunkSize,
    Trailers,
}

impl Http1 {
    fn is_unfinished(&self) -> bool {
        self.part != Part::Between || !self.line.is_empty()
    }

    /// Returns what follows the first line, if that line is HTTP/2's.
    #[inline]
    fn follow<'a>(&mut self, mut bytes: &'a [u8]) -> Option<&'a [u8]> {
        while !bytes.is_empty() {
            if let Part::Body { left, is_chunk } = self.part {
                let count = left.min(bytes.len() as u64);
                bytes = &bytes[count as usize..];
                self.part = match left - count {
                    0 if is_chunk => Part::ChunkSize,
                    0 => Part::Between,
                    left => Part::Body { left, is_chunk },
                };
                continue;
            }
            let end = find_bytes(b"\n", bytes);
            let mut line = &bytes[..end.unwrap_or(bytes.len()).min(LINE_START - self.line.len())];
            let Some(end) = end else {
                self.line.extend_from_slice(line);
                break;
            };
            let mut joined;
            if !self.line.is_empty() {
                joined = mem::take(&mut self.line);
                joined.extend_from_slice(line);
                line = &joined;
            }
            bytes = &bytes[end + 1..];
            if !self.has_begun && line == PREFACE_LINE {
                return Some(bytes);
            }
            self.part = self.part.after(line);
            self.has_begun |= self.part != Part::Between;
        }
        None
    }
}

impl Part {
    #[inline]
    fn after(self, line: &[u8]) -> Part {
        let value = |name: &[u8]| line.split_at_checked(name.len()).filter(|(ours, _)| ours.eq_ignore_ascii_case(name));
        let number = |text: &[u8], radix| {
            let text = text.trim_ascii_start();
            let digits = text.iter().map_while(|&byte| char::from(byte).to_digit(radix));
            if line.len() == LINE_START && digits.clone().count() == text.len() {
                return u64::MAX;
            }
            digits.fold(0u64, |sum, digit| sum.saturating_mul(radix.into()).saturating_add(digit.into()))
        };
        match (self, matches!(line, b"" | b"\r")) {
            (Part::Between | Part::Trailers | Part::Head { len: 0, is_chunked: false }, true) => Part::Between,
            (Part::Head { is_chunked: true, .. }, true) => Part::ChunkSize,
            (Part::Head { len, .. }, true) => Part::Body { left: len, is_chunk: false },
            (Part::Between, false) => Part::Head { len: 0, is_chunked: false },
            (Part::Head { len, is_chunked }, false) => Part::Head {
                len: value(b"content-length:").map_or(len, |(_, text)| number(text, 10)),
                // hyper refuses a request whose last coding is any other.
                is_chunked: is_chunked || value(b"transfer-encoding:").is_some(),
            },
            (Part::ChunkSize, _) => match number(line, 16) {
                0 => Part::Trailers,
                len => Part::Body { left: len.saturating_add(b"\r\n".len() as u64), is_chunk: true },
            },
            (Part::Trailers | Part::Body { .. }, _) => self,
        }
    }
}

// Who sends, as an index.
const CLIENT: usize = 0;
const SERVER: usize = 1;

// RFC 9113, section 6.
const FRAME_HEAD: usize = 9;
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
const FIRST_WINDOW: i64 = 65_535;

struct Http2 {
    senders: [Sender; 2],
    /// The streams on which either side has more to send.
    streams: BTreeMap<u32, [Flow; 2]>,
    /// No stream up to this one can still be opened.
    newest: u32,
    endless_through: u32,
    signs_of_life: u64,
}

/// One direction of a connection.
struct Sender {
    /// The frame's head, and after it a piece of the payload as long as a setting.
    held: [u8; FRAME_HEAD + 6],
    held_len: usize,
    /// What is left of the payload, once the head is whole.
    left: usize,
    /// Whether a certain frame must follow: the first settings, or the rest of a head.
    must_go_on: bool,
    window: i64,
    window_of_new_stream: i64,
}

/// One direction of a stream.
#[derive(Clone, Copy, Default)]
struct Flow {
    has_begun: bool,
    has_ended: bool,
    /// Counted from the window of a new stream, which a setting can change at any time.
    window: i64,
}

impl Http2 {
    fn new() -> Box<Http2> {
        let sender = || Sender {
            held: [0; _],
            held_len: 0,
            left: 0,
            must_go_on: true,
            window: FIRST_WINDOW,
            window_of_new_stream: FIRST_WINDOW,
        };
        // The rest of the preface passes as a frame of no known kind.
        let client = Sender { held: [u8::MAX; _], held_len: FRAME_HEAD, left: PREFACE_REST.len(), ..sender() };
        let (senders, streams) = ([client, sender()], BTreeMap::new());
        Box::new(Http2 { senders, streams, newest: 0, endless_through: 0, signs_of_life: 0 })
    }

    /// The streams on which `side` is in the middle of a message, with how much it may send on each.
    fn open_windows(&self, side: usize) -> impl Iterator<Item = (u32, i64)> {
        let Sender { window, window_of_new_stream, .. } = self.senders[side];
        let open = self.streams.iter().filter(move |(_, flows)| flows[side].has_begun && !flows[side].has_ended);
        open.map(move |(&id, flows)| (id, window.min(window_of_new_stream + flows[side].window)))
    }

    fn is_unfinished(&self) -> bool {
        let Sender { held_len, must_go_on, .. } = self.senders[CLIENT];
        // A stream that may be quiet gives its connection the right to stay.
        let may_be_quiet = self.open_windows(CLIENT).next().is_some_and(|(id, _)| id <= self.endless_through);
        !may_be_quiet && (held_len > 0 || must_go_on || self.open_windows(CLIENT).any(|(_, window)| window > 0))
    }

    /// Returns how many of `bytes` are part of a message.
    fn follow(&mut self, side: usize, mut bytes: &[u8]) -> usize {
        let mut of_messages = 0;
        while !bytes.is_empty() {
            let sender = &mut self.senders[side];
            if sender.held_len < FRAME_HEAD {
                sender.hold(&mut bytes, FRAME_HEAD);
                if sender.held_len < FRAME_HEAD {
                    break;
                }
                sender.left = sender.frame_len();
            }
            let kind = sender.held[3];
            // Settings are taken one by one. Of any other frame, only the start matters.
            let wanted = if kind == SETTINGS { sender.held.len() - sender.held_len } else { usize::MAX };
            let (mut payload, rest) = bytes.split_at(sender.left.min(wanted).min(bytes.len()));
            (sender.left, bytes) = (sender.left - payload.len(), rest);
            of_messages += if matches!(kind, DATA | HEADERS | CONTINUATION) { payload.len() } else { 0 };
            self.signs_of_life += u64::from(side == CLIENT && matches!(kind, DATA | WINDOW_UPDATE));
            sender.hold(&mut payload, sender.held.len());
            if kind == SETTINGS && sender.held_len == sender.held.len() {
                sender.held_len = FRAME_HEAD;
                if sender.held[FRAME_HEAD..].starts_with(&INITIAL_WINDOW_SIZE) {
                    self.senders[1 - side].window_of_new_stream = sender.number_at(FRAME_HEAD + 2).into();
                }
            }
            if self.senders[side].left == 0 {
                self.on_frame_end(side);
            }
        }
        of_messages
    }

    fn on_frame_end(&mut self, side: usize) {
        let sender = &mut self.senders[side];
        let (kind, flags, len) = (sender.held[3], sender.held[4], sender.frame_len() as i64);
        let (id, number) = (sender.number_at(5), sender.number_at(FRAME_HEAD));
        sender.held_len = 0;
        match kind {
            DATA => sender.window -= len,
            HEADERS | CONTINUATION => sender.must_go_on = flags & END_HEADERS == 0,
            SETTINGS => sender.must_go_on = false,
            WINDOW_UPDATE if id == 0 => self.senders[1 - side].window += i64::from(number),
            // The server ignores the streams after the one that it names, so they would never end.
            GOAWAY if side == SERVER && number < u32::MAX >> 1 => {
                self.streams.split_off(&(number + 1));
                self.newest = u32::MAX;
            }
            _ => {}
        }
        if kind == HEADERS && id > self.newest {
            self.newest = id;
            self.streams.insert(id, Default::default());
        }
        let Some(flows) = self.streams.get_mut(&id) else { return };
        match kind {
            DATA => flows[side].window -= len,
            HEADERS => flows[side].has_begun = true,
            WINDOW_UPDATE => flows[1 - side].window += i64::from(number),
            _ => {}
        }
        flows[side].has_ended |= matches!(kind, DATA | HEADERS) && flags & END_STREAM != 0;
        if kind == RST_STREAM || flows.iter().all(|flow| flow.has_ended) {
            self.streams.remove(&id);
        }
    }
}

impl Sender {
    /// Moves bytes from the front of `bytes` until `len` are held.
    fn hold(&mut self, bytes: &mut &[u8], len: usize) {
        let (taken, rest) = bytes.split_at(bytes.len().min(len - self.held_len));
        self.held[self.held_len..][..taken.len()].copy_from_slice(taken);
        (self.held_len, *bytes) = (self.held_len + taken.len(), rest);
    }

    fn frame_len(&self) -> usize {
        u32::from_be_bytes([0, self.held[0], self.held[1], self.held[2]]) as usize
    }

    /// A number of 31 bits.
    fn number_at(&self, at: usize) -> u32 {
        u32::from_be_bytes([self.held[at] & 0x7f, self.held[at + 1], self.held[at + 2], self.held[at + 3]])
    }
}

#[cfg(test)]
mod tests;
