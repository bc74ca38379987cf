//! Messages and records as lines of text: some numbers, the position that the entries follow, and a tab before each.

use noraft::{LogEntries, LogEntry, LogPosition, Message, Term};
use std::collections::BTreeMap;

/// What clients have appended. Raft keeps only positions, each of which names one entry for ever.
pub type Texts = BTreeMap<LogPosition, String>;

pub fn encode(numbers: &[u64], entries: &LogEntries, texts: &Texts) -> String {
    let LogPosition { term, index } = entries.prev_position();
    let numbers: Vec<_> = numbers.iter().chain(&[term.get(), index.get()]).map(u64::to_string).collect();
    let mut line = numbers.join(" ");
    for (position, entry) in entries.iter_with_positions() {
        line += &match entry {
            LogEntry::Term(term) => format!("\t{}", term.get()),
            _ => format!("\t={}", texts[&position]),
        };
    }
    line
}

pub fn decode<const N: usize>(line: &str, texts: &mut Texts) -> Option<([u64; N], LogEntries)> {
    // With room to count on.
    let number = |word: &str| word.parse().ok().filter(|&number: &u64| number < u64::MAX / 2);
    let mut fields = line.split('\t');
    let numbers: Vec<_> = fields.next()?.split(' ').map(number).collect::<Option<_>>()?;
    let (&first, &[term, index]) = numbers.split_first_chunk()? else { return None };
    let mut entries = LogEntries::new(LogPosition::new(term.into(), index.into()));
    for field in fields {
        match field.strip_prefix('=') {
            Some(text) => {
                entries.push(LogEntry::Command);
                texts.insert(entries.last_position(), text.into());
            }
            None => entries.push(LogEntry::Term(Term::new(number(field)?))),
        }
    }
    Some((first, entries))
}

pub fn encode_message(message: &Message, texts: &Texts) -> String {
    let (kind, value, entries) = match message {
        Message::RequestVoteCall { last_position, .. } => (0, 0, &LogEntries::new(*last_position)),
        Message::RequestVoteReply { vote_granted, .. } => {
            (1, u64::from(*vote_granted), &LogEntries::new(LogPosition::ZERO))
        }
        Message::AppendEntriesCall { commit_index, entries, .. } => (2, commit_index.get(), entries),
        Message::AppendEntriesReply { last_position, .. } => (3, 0, &LogEntries::new(*last_position)),
    };
    encode(&[kind, message.from().get(), message.term().get(), value], entries, texts)
}

pub fn decode_message(line: &str, texts: &mut Texts) -> Option<Message> {
    let ([kind, from, term, value], entries) = decode(line, texts)?;
    let (from, term, last_position) = (from.into(), term.into(), entries.last_position());
    Some(match kind {
        0 => Message::RequestVoteCall { from, term, last_position },
        1 => Message::RequestVoteReply { from, term, vote_granted: value == 1 },
        2 => Message::AppendEntriesCall { from, term, commit_index: value.into(), entries },
        3 => Message::AppendEntriesReply { from, term, last_position },
        _ => return None,
    })
}
