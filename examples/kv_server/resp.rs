//! The part of Redis's protocol that carries commands and replies.

use std::sync::Arc;

/// The limits on one request: its bytes, the bytes of one that is typed as a line, and its arguments.
const MAX_REQUEST: usize = 16 << 20;
const MAX_LINE: usize = 64 * 1024;
const MAX_ARGUMENTS: usize = 16 * 1024;
const TOO_LARGE: &str = "the request is over the limit of 16 MiB, 16384 arguments, or 64 KiB for a line";

#[derive(Debug, PartialEq)]
pub enum Stop {
    /// More bytes may complete it.
    Incomplete,
    Invalid(&'static str),
}

/// Takes one line off `input`, and returns it without its ending.
fn line<'a>(input: &mut &'a [u8], limit: usize) -> Result<&'a [u8], Stop> {
    match input.iter().take(limit).position(|&byte| byte == b'\n') {
        Some(end) => {
            let line = &input.split_off(..=end).unwrap_or_default()[..end];
            Ok(line.strip_suffix(b"\r").unwrap_or(line))
        }
        None if input.len() < limit => Err(Stop::Incomplete),
        None => Err(Stop::Invalid(TOO_LARGE)),
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Client,
    /// It has no limit and may pad its lengths, so that whatever was once accepted can be read back.
    File,
}

/// Takes a line such as `$5`.
fn length(input: &mut &[u8], mark: u8, limit: usize, source: Source) -> Result<usize, Stop> {
    let digits = line(input, 32)?.strip_prefix(&[mark]);
    let digits = match source {
        Source::Client => digits.filter(|digits| !matches!(digits, [b'0', _, ..])),
        Source::File => digits.map(<[u8]>::trim_ascii_end),
    };
    let append = |sum: usize, &digit| sum.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)? as usize);
    let length = digits.filter(|digits| !digits.is_empty()).and_then(|digits| digits.iter().try_fold(0, append));
    let length = length.ok_or(Stop::Invalid("expected a length"))?;
    if length <= limit || source == Source::File { Ok(length) } else { Err(Stop::Invalid(TOO_LARGE)) }
}

fn array<'a>(input: &mut &'a [u8], words: &mut Vec<&'a [u8]>, source: Source) -> Result<(), Stop> {
    let mut rest = *input;
    words.clear();
    for _ in 0..length(&mut rest, b'*', MAX_ARGUMENTS, source)? {
        let room = MAX_REQUEST.saturating_sub(input.len() - rest.len());
        let len = length(&mut rest, b'$', room, source)?;
        let word = rest.split_off(..len.saturating_add(2)).ok_or(Stop::Incomplete)?;
        words.push(word.strip_suffix(b"\r\n").ok_or(Stop::Invalid("expected CRLF after an argument"))?);
    }
    *input = rest;
    Ok(())
}

/// Takes one command, in the form that client libraries send, off the front of `input` and into `words`.
pub fn request<'a>(input: &mut &'a [u8], words: &mut Vec<&'a [u8]>) -> Result<(), Stop> {
    array(input, words, Source::Client)
}

/// As [`request`], for the data file.
pub fn record<'a>(input: &mut &'a [u8], words: &mut Vec<&'a [u8]>) -> Result<(), Stop> {
    array(input, words, Source::File)
}

/// Takes one line of words, as a person types it. A word that starts with a quote is read as `redis-cli` reads it.
pub fn typed_request(input: &mut &[u8]) -> Result<Vec<Vec<u8>>, Stop> {
    let (mut rest, mut words) = (line(input, MAX_LINE)?.trim_ascii(), Vec::new());
    while let Some(&first) = rest.first() {
        words.push(if matches!(first, b'"' | b'\'') {
            quoted(&mut rest).ok_or(Stop::Invalid("unbalanced quotes in request"))?
        } else {
            let len = rest.iter().position(u8::is_ascii_whitespace).unwrap_or(rest.len());
            rest.split_off(..len).unwrap_or_default().to_vec()
        });
        rest = rest.trim_ascii_start();
    }
    Ok(words)
}

fn quoted(input: &mut &[u8]) -> Option<Vec<u8>> {
    let (&quote, mut word) = (input.split_off_first()?, Vec::new());
    let hex = |digit: &u8| char::from(*digit).to_digit(16).map(|value| value as u8);
    loop {
        let (byte, rest) = match (quote, *input) {
            (b'"', [b'\\', b'x', high, low, rest @ ..]) if hex(high).and(hex(low)).is_some() => {
                (hex(high)? * 16 + hex(low)?, rest)
            }
            (b'"', [b'\\', letter, rest @ ..]) => {
                (b"nrtba".iter().position(|known| known == letter).map_or(*letter, |at| b"\n\r\t\x08\x07"[at]), rest)
            }
            (b'\'', [b'\\', b'\'', rest @ ..]) => (b'\'', rest),
            (_, [byte, rest @ ..]) if *byte == quote => {
                *input = rest;
                return rest.first().is_none_or(u8::is_ascii_whitespace).then_some(word);
            }
            (_, [byte, rest @ ..]) => (*byte, rest),
            (_, []) => return None,
        };
        word.push(byte);
        *input = rest;
    }
}

#[derive(Debug, PartialEq)]
pub enum Reply {
    Status(&'static str),
    /// Must have no line break.
    Error(String),
    Integer(i64),
    /// Shared with the store, so that a long pipeline of reads copies no value before it is sent.
    Value(Option<Arc<[u8]>>),
    Array(Vec<Reply>),
}

impl Reply {
    pub fn put(&self, output: &mut Vec<u8>) {
        match self {
            Reply::Status(text) => put_line(output, b'+', text),
            Reply::Error(text) => put_line(output, b'-', text),
            Reply::Integer(number) => put_number(output, b':', *number),
            Reply::Value(Some(value)) => put_bulk(output, value),
            Reply::Value(None) => put_number(output, b'$', -1),
            Reply::Array(items) => {
                put_number(output, b'*', items.len());
                items.iter().for_each(|item| item.put(output));
            }
        }
    }
}

fn put_line(output: &mut Vec<u8>, mark: u8, text: &str) {
    output.reserve(text.len() + 3);
    output.push(mark);
    output.extend_from_slice(text.as_bytes());
    output.extend_from_slice(b"\r\n");
}

fn put_number(output: &mut Vec<u8>, mark: u8, number: impl itoa::Integer) {
    put_line(output, mark, itoa::Buffer::new().format(number));
}

fn put_bulk(output: &mut Vec<u8>, bytes: &[u8]) {
    output.reserve(bytes.len() + 16);
    put_number(output, b'$', bytes.len());
    output.extend_from_slice(bytes);
    output.extend_from_slice(b"\r\n");
}

pub fn put_array(output: &mut Vec<u8>, items: &[&[u8]]) {
    put_number(output, b'*', items.len());
    items.iter().for_each(|item| put_bulk(output, item));
}
