//! The part of Redis's protocol that carries commands and replies.

use std::io::Write;

/// The limits on one request: its bytes, the bytes of one that is typed as a line, and its arguments.
const MAX_REQUEST: usize = 16 << 20;
const MAX_LINE: usize = 64 * 1024;
const MAX_ARGUMENTS: usize = 16 * 1024;
const TOO_LARGE: &str = "the request is over the limit of 16 MiB, 16384 arguments, or 64 KiB for a line";

pub enum Stop {
    /// More bytes may complete it.
    Incomplete,
    Invalid(&'static str),
}

/// Takes one line off `input`, and returns it without its ending.
fn line<'a>(input: &mut &'a [u8], limit: usize) -> Result<&'a [u8], Stop> {
    match input.iter().take(limit).position(|&byte| byte == b'\n') {
        Some(end) => Ok(input.split_off(..=end).unwrap_or_default().trim_ascii_end()),
        None if input.len() < limit => Err(Stop::Incomplete),
        None => Err(Stop::Invalid(TOO_LARGE)),
    }
}

/// Takes a line such as `$5`.
fn length(input: &mut &[u8], mark: u8, limit: usize) -> Result<usize, Stop> {
    let digits = line(input, 32)?.strip_prefix(&[mark]).and_then(|digits| str::from_utf8(digits).ok());
    let length = digits.and_then(|digits| digits.parse().ok()).ok_or(Stop::Invalid("expected a length"))?;
    if length <= limit { Ok(length) } else { Err(Stop::Invalid(TOO_LARGE)) }
}

/// Takes one command, in the form that clients send and the log stores, off the front of `input`.
pub fn array<'a>(input: &mut &'a [u8]) -> Result<Vec<&'a [u8]>, Stop> {
    let (mut rest, mut arguments) = (*input, Vec::new());
    for _ in 0..length(&mut rest, b'*', MAX_ARGUMENTS)? {
        let room = MAX_REQUEST.saturating_sub(input.len() - rest.len());
        let len = length(&mut rest, b'$', room)?;
        let argument = rest.split_off(..len + 2).ok_or(Stop::Incomplete)?;
        arguments.push(argument.strip_suffix(b"\r\n").ok_or(Stop::Invalid("expected CRLF after an argument"))?);
    }
    *input = rest;
    Ok(arguments)
}

/// As [`array`], or else a line of words, as a person types it.
pub fn command<'a>(input: &mut &'a [u8]) -> Result<Vec<&'a [u8]>, Stop> {
    if input.starts_with(b"*") {
        return array(input);
    }
    Ok(line(input, MAX_LINE)?.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect())
}

/// Appends a line that starts with `mark`. `text` must have no line break.
pub fn put_line(output: &mut Vec<u8>, mark: char, text: impl std::fmt::Display) {
    write!(output, "{mark}{text}\r\n").expect("a vector takes any write");
}

pub fn put_bulk(output: &mut Vec<u8>, bytes: &[u8]) {
    put_line(output, '$', bytes.len());
    output.extend_from_slice(bytes);
    output.extend_from_slice(b"\r\n");
}

pub fn put_array(output: &mut Vec<u8>, items: &[&[u8]]) {
    put_line(output, '*', items.len());
    items.iter().for_each(|item| put_bulk(output, item));
}
