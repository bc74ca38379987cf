//! Commands against a model, and random input to their parser.

use super::node::{Contents, Node, array};
use super::resp::{self, Reply, Stop};
use super::session::Next;
use super::store::{NOT_AN_INTEGER, OVERFLOW, Op, Store, integer};
use crate::support::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

fn word() -> impl Strategy<Value = Vec<u8>> {
    let known = ["a", "b", "c", "", "7", "-3", "9223372036854775807", "\r\n*1\r\n", "it's \"x\""].map(Vec::from);
    prop_oneof![6 => select(known.to_vec()), 1 => vec(any::<u8>(), 0..200)]
}

fn command() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let shapes = [("set", 2), ("SET", 2), ("get", 1), ("Incr", 1), ("incrby", 2), ("del", 1), ("DEL", 4)];
    (select(shapes.to_vec()), vec(word(), 4))
        .prop_map(|((name, count), words)| [&[name.into()], &words[..count]].concat())
}

fn expected(model: &mut Contents, command: &[Vec<u8>]) -> Reply {
    let key = command[1].clone();
    match &command[0].to_ascii_lowercase()[..] {
        b"get" => Reply::Value(model.get(&key).map(|value| value[..].into())),
        b"set" => (model.insert(key, command[2].clone()), Reply::Status("OK")).1,
        b"del" => Reply::Integer(command[1..].iter().filter_map(|key| model.remove(key)).count() as i64),
        _ => {
            let [old, step] = [(model.get(&key), 0), (command.get(2), 1)]
                .map(|(text, none)| text.map_or(Some(none), |text| integer(text)));
            let Some((old, step)) = old.zip(step) else { return Reply::Error(NOT_AN_INTEGER.into()) };
            let Some(sum) = old.checked_add(step) else { return Reply::Error(OVERFLOW.into()) };
            model.insert(key, sum.to_string().into());
            Reply::Integer(sum)
        }
    }
}

fn typed(command: &[Vec<u8>]) -> Vec<u8> {
    let words: Vec<_> = command.iter().map(|word| format!("\"{}\"", word.escape_ascii())).collect();
    format!(" {}\r\n", words.join(" \t")).into()
}

/// Mostly pieces of the protocol, so that the parser gets past its first checks.
pub fn noise() -> impl Strategy<Value = Vec<u8>> {
    let pieces = "*3\r\n|*2\r\n|*|$|$1\r\nk\r\n|$3\r\nset\r\n|$4\r\nincr\r\n|\r\n|\n|\n|0|1|-1|18446744073709551615|set k |del |incr |\"|'|\\|\\x| |\0";
    let piece =
        prop_oneof![9 => select(pieces.split('|').map(Vec::from).collect::<Vec<_>>()), 1 => vec(any::<u8>(), 1..4)];
    vec(piece, 0..24).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(seeded(24))]

    #[test]
    fn whatever_is_accepted_is_replayed_with_any_number_of_shards(
        runs in vec((1..5usize, vec((vec(command(), 1..12), any::<bool>()), 0..8)), 2..4),
    ) {
        let folder = tempfile::tempdir().unwrap();
        let (path, mut model) = (folder.path().join("data"), Contents::new());
        run(async {
            for (shards, pipelines) in runs {
                let node = Node::start(&path, shards).await.unwrap();
                assert_eq!(node.loaded, model);
                for (client, (commands, is_typed)) in pipelines.into_iter().enumerate() {
                    let encode = |words: &Vec<Vec<u8>>| {
                        if is_typed { typed(words) } else { array(&words.iter().map(Vec::as_slice).collect::<Vec<_>>()) }
                    };
                    let replies = node.ask(client, &commands.iter().flat_map(encode).collect::<Vec<_>>()).await;
                    assert_eq!(replies, commands.iter().map(|command| expected(&mut model, command)).collect::<Vec<_>>());
                }
                node.kill(&path).await;
            }
        });
    }

    #[test]
    fn noise_gets_the_same_replies_however_it_is_split_and_leaves_a_file_that_opens(inputs in vec(noise(), 20)) {
        let folder = tempfile::tempdir().unwrap();
        let outcomes = [1, usize::MAX].map(|piece| run(async {
            let path = folder.path().join(piece.to_string());
            let (node, mut replies) = (Node::start(&path, 2).await.unwrap(), Vec::new());
            for input in &inputs {
                let (mut session, mut unread) = (node.connect(0), Vec::new());
                for piece in input.chunks(piece) {
                    unread.extend_from_slice(piece);
                    let mut rest = &unread[..];
                    let (more, next) = session.run(&mut rest).await.unwrap();
                    unread = rest.to_vec();
                    replies.extend(more);
                    if next == Next::Close {
                        break;
                    }
                }
            }
            node.kill(&path).await;
            (replies, Node::start(&path, 1).await.unwrap().loaded.clone())
        }));
        assert_eq!(outcomes[0], outcomes[1]);
    }

    #[test]
    fn a_scan_sees_every_key_that_stays_while_others_come_and_go(changes in vec((0..40u8, 0..3u8), 0..200)) {
        let (mut store, mut cursor, mut records) = (Store::default(), usize::MAX, Vec::new());
        let mut staying: Vec<u8> = (0..30).collect();
        staying.iter().for_each(|&key| _ = store.apply(&[key], Op::Set([].into()), None));
        for (key, change) in changes {
            match change {
                0 => _ = store.scan(&mut cursor, &mut records),
                1 => _ = store.apply(&[key], Op::Set([].into()), None),
                _ if key % 2 == 0 => {
                    store.apply(&[key], Op::Delete, None);
                    staying.retain(|&other| other != key);
                }
                _ => {}
            }
        }
        while store.scan(&mut cursor, &mut records) {}
        for record in staying.into_iter().map(|key| array(&[b"SET", &[key], b""])) {
            assert!(records.windows(record.len()).any(|bytes| bytes == record));
        }
    }
}

#[test]
fn typed_words_are_quoted_as_in_redis_cli() {
    let words = |line: &str| resp::typed_request(&mut line.as_bytes());
    let line = concat!(r#"set "a b" 'c\'\n' "\x41\xzz\t\"\\" "" it's {"k":1}"#, "\r\n");
    assert_eq!(
        words(line).unwrap(),
        ["set", "a b", r"c'\n", "Axzz\t\"\\", "", "it's", r#"{"k":1}"#].map(str::as_bytes)
    );
    for unbalanced in ["get \"a\n", "get 'a\n", "get \"a\"b\n", "get \"a\\\"\n"] {
        assert_eq!(words(unbalanced), Err(Stop::Invalid("unbalanced quotes in request")));
    }
}
