//! Telling a torn tail from damage, in both versions of the data file.

use super::commands::noise;
use super::format::{self, Marker};
use super::node::{Contents, array, contents, stores};
use crate::support::seeded;
use proptest::collection::vec;
use proptest::prelude::*;

fn read(file: &[u8]) -> Result<Contents, String> {
    let mut stores = stores(2);
    format::read(file, &mut stores).map(|_| contents(&stores)).map_err(|error| error.to_string())
}

fn set(key: u8, value: &[u8]) -> Vec<u8> {
    array(&[b"SET", &[b'a' + key], value])
}

/// A file with one batch for each value, its marker, and where each batch starts, the seal last.
fn sealed(values: &[Vec<u8>]) -> (Vec<u8>, Marker, Vec<usize>) {
    let marker = Marker::random();
    let (mut file, mut starts) = (marker.file_header(), Vec::new());
    for records in (0..).zip(values).map(|(key, value)| set(key, value)).chain([Vec::new()]) {
        starts.push(file.len());
        file.extend(marker.batch(file.len() as u64, &records));
    }
    (file, marker, starts)
}

#[test]
fn every_wrong_byte_before_the_seal_is_refused_with_the_offset_of_its_batch() {
    let (file, _, starts) = sealed(&["one", "two"].map(Vec::from));
    let whole = read(&file).unwrap();
    for (at, byte) in (0..file.len()).flat_map(|at| [0, b'*', b'9', file[at] ^ 1].map(|byte| (at, byte))) {
        let mut changed = file.clone();
        changed[at] = byte;
        match starts.iter().rposition(|&start| start <= at) {
            _ if changed == file => {}
            Some(2) => assert_eq!(read(&changed).as_ref(), Ok(&whole)),
            Some(batch) => assert!(read(&changed).unwrap_err().contains(&format!("at byte {},", starts[batch]))),
            None => assert!(read(&changed).unwrap_err().contains("damaged at byte")),
        }
    }
}

#[test]
fn a_later_version_is_refused() {
    assert!(read(b"kv_server 3\n whatever it holds").unwrap_err().contains("later release"));
}

#[test]
fn a_wrong_digit_in_a_version_1_record_that_is_not_the_last_is_refused() {
    let first = set(0, &[b'x'; 120]);
    let file = [&first[..], &set(1, b"y")].concat();
    for at in (0..first.len()).filter(|&at| file[at].is_ascii_digit()) {
        for digit in (b'0'..=b'9').filter(|&digit| digit != file[at]) {
            let changed = [&file[..at], &[digit], &file[at + 1..]].concat();
            assert!(read(&changed).unwrap_err().contains("damaged at byte"), "{}", changed.escape_ascii());
        }
    }
}

#[test]
fn a_version_1_file_opens_wherever_it_was_cut_short() {
    let records = [set(0, b"one\r\n*"), set(1, b"two")];
    let file = records.concat();
    for (len, zeros) in (0..file.len()).flat_map(|len| [(len, 0), (len, 600)]) {
        let kept = read(&[&file[..len], &vec![0; zeros]].concat()).unwrap();
        assert_eq!(kept.len(), usize::from(len >= records[0].len()));
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn an_unsynced_batch_in_any_state_is_kept_whole_or_not_at_all(
        values in vec(noise(), 0..4),
        (fates, rubbish, len) in (vec(0..6u8, 40), any::<u8>(), 0..1200usize),
    ) {
        let (file, marker, starts) = sealed(&values);
        let (before, end) = (read(&file).unwrap(), starts[values.len()]);
        // A client may store anything, such as another data file.
        let batch = marker.batch(end as u64, &[set(8, &sealed(&values).0), set(9, b"last")].concat());
        let left = batch.iter().enumerate().take(len).map(|(at, &new)| match fates[at / 16 % fates.len()] {
            0 => file.get(end + at).copied().unwrap_or(0),
            1 => rubbish,
            _ => new,
        });
        let after = read(&file[..end].iter().copied().chain(left).collect::<Vec<_>>()).unwrap();
        assert!(after == before || after == read(&[&file[..end], &batch].concat()).unwrap());
    }

    #[test]
    fn bytes_that_are_replaced_added_or_removed_before_the_seal_are_refused(
        (values, added) in (vec(noise(), 1..4), noise()),
        (from, to) in any::<(prop::sample::Index, prop::sample::Index)>(),
    ) {
        let (file, _, starts) = sealed(&values);
        // Removing all of the last batches is the same as cutting the file short.
        let last = starts[values.len()] - 1;
        let from = 1 + from.index(last);
        let changed = [&file[..from], &added, &file[from + to.index(last - from + 1)..]].concat();
        assert!(read(&changed).is_err() || read(&changed) == read(&file));
    }

    #[test]
    fn noise_is_refused_or_read_within_its_bounds(noise in noise(), start in 0..4usize) {
        let marker = Marker::random();
        let header = marker.file_header();
        let file = match start {
            0 => noise,
            1 => [set(0, b"x"), noise].concat(),
            2 => [header, noise].concat(),
            _ => [&header[..], &marker.batch(header.len() as u64, &noise)].concat(),
        };
        match format::read(&file, &mut stores(1)) {
            Ok(layout) => assert!(layout.end <= layout.tail && layout.tail <= file.len()),
            Err(error) => assert!(error.to_string().contains("at byte")),
        }
    }
}

#[test]
fn a_version_1_file_is_replayed_by_the_rule_for_numbers_that_it_was_written_under() {
    let incr = b"*02\r\n$004 \r\nincr\r\n$1\r\na\r\n";
    for (old, new) in [("+5", "6"), ("007", "8"), ("-0", "1"), ("-007", "-6")] {
        assert_eq!(read(&[&set(0, old.as_bytes())[..], incr].concat()).unwrap()[&b"a"[..]], new.as_bytes());
    }
    for never_accepted in ["five", "9223372036854775807"] {
        assert!(read(&[&set(0, never_accepted.as_bytes())[..], incr].concat()).unwrap_err().contains("damaged"));
    }
}
