//! The keys and values, and the commands on them.

use crate::resp::{put_array, put_bulk, put_line};
use std::collections::HashMap;

#[derive(Default)]
pub struct Store {
    values: HashMap<Vec<u8>, Vec<u8>>,
}

impl Store {
    /// Runs one command and appends its reply. Returns whether it changed anything.
    pub fn execute(&mut self, command: &[&[u8]], reply: &mut Vec<u8>) -> bool {
        let Some((name, arguments)) = command.split_first() else { return false };
        match (name.to_ascii_uppercase().as_slice(), arguments) {
            (b"PING", []) => put_line(reply, '+', "PONG"),
            (b"PING" | b"ECHO", [text]) => put_bulk(reply, text),
            (b"GET", [key]) => match self.values.get(*key) {
                Some(value) => put_bulk(reply, value),
                None => put_line(reply, '$', -1),
            },
            (b"SET", [key, value]) => {
                self.values.insert(key.to_vec(), value.to_vec());
                put_line(reply, '+', "OK");
                return true;
            }
            (b"DEL", [_, ..]) => {
                let removed = arguments.iter().filter_map(|key| self.values.remove(*key)).count();
                put_line(reply, ':', removed);
                return removed > 0;
            }
            (b"INCR", [key]) => return self.increment(key, reply),
            // Redis's own tools ask for these when they start.
            (b"COMMAND", _) => put_array(reply, &[]),
            (b"CONFIG", [verb, setting]) if verb.eq_ignore_ascii_case(b"GET") => put_array(reply, &[setting, b""]),
            (b"PING" | b"ECHO" | b"GET" | b"SET" | b"DEL" | b"INCR", _) => {
                put_line(
                    reply,
                    '-',
                    format_args!("ERR wrong number of arguments for '{}' command", name.escape_ascii()),
                );
            }
            _ => put_line(
                reply,
                '-',
                format_args!("ERR unknown command '{}'", name[..name.len().min(64)].escape_ascii()),
            ),
        }
        false
    }

    fn increment(&mut self, key: &[u8], reply: &mut Vec<u8>) -> bool {
        let old = self.values.get(key).map_or(Some(0), |value| str::from_utf8(value).ok()?.parse::<i64>().ok());
        let Some(new) = old.and_then(|old| old.checked_add(1)) else {
            put_line(reply, '-', "ERR value is not an integer or out of range");
            return false;
        };
        self.values.insert(key.to_vec(), new.to_string().into_bytes());
        put_line(reply, ':', new);
        true
    }
}
