//! Reading the data file of release 0.1: each command that changed something, as an array, with no checksum.

use super::resp::{self, Reply, Stop};
use super::store::Op;

/// Applies the whole records, and returns where they end. The error is the offset of damage.
pub fn read(file: &[u8], mut apply: impl FnMut(&[u8], Op) -> Reply) -> Result<usize, usize> {
    let (mut rest, mut words) = (file, Vec::new());
    loop {
        let end = file.len() - rest.len();
        if resp::record(&mut rest, &mut words).is_err() {
            return if is_torn(rest, end == 0) { Ok(end) } else { Err(end) };
        }
        let (name, arguments) = words.split_first().ok_or(end)?;
        match (&name.to_ascii_uppercase()[..], arguments) {
            (b"SET", [key, value]) => _ = apply(key, Op::Set((*value).into())),
            (b"DEL", [_, ..]) => arguments.iter().for_each(|key| _ = apply(key, Op::Delete)),
            (b"INCR", [key]) => {
                let sum = incremented(apply(key, Op::Get)).ok_or(end)?;
                apply(key, Op::Set(sum.to_string().as_bytes().into()));
            }
            _ => return Err(end),
        }
    }
}

/// Release 0.1 took `+5`, `007` and `-0` for numbers, so its files may hold an `INCR` of one.
fn incremented(old: Reply) -> Option<i64> {
    let Reply::Value(Some(old)) = old else { return Some(1) };
    str::from_utf8(&old).ok()?.parse::<i64>().ok()?.checked_add(1)
}

/// Whether a crash could have left `tail`, which is no whole record. A wrong length also looks like a record that was
/// cut short, so nothing counts as torn that has the start of another record in it.
fn is_torn(tail: &[u8], is_whole_file: bool) -> bool {
    if (0..tail.len()).any(|at| tail[at..].strip_prefix(b"\n*").is_some_and(continues_as_a_record)) {
        return false;
    }
    let mut written = &tail[..tail.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1)];
    let is_cut_short = written.first().is_none_or(|&first| first == b'*')
        && resp::record(&mut written, &mut Vec::new()) == Err(Stop::Incomplete);
    // Other rubbish may be a part that never reached the disk, unless it ends as a record does, or is all there is.
    is_cut_short || (!is_whole_file && (tail.contains(&0) || !tail.ends_with(b"\r\n")))
}

fn continues_as_a_record(after_star: &[u8]) -> bool {
    let rest = &after_star[after_star.iter().take_while(|byte| byte.is_ascii_digit()).count()..];
    let starts_with =
        |name: &str| rest.get(..name.len()).is_some_and(|word| word.eq_ignore_ascii_case(name.as_bytes()));
    ["\r\n$3\r\nSET\r\n", "\r\n$3\r\nDEL\r\n", "\r\n$4\r\nINCR\r\n"].into_iter().any(starts_with)
}
