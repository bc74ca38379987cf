//! One client's commands: what each means, which shard it goes to, and putting the replies back in order.

use super::resp::{self, Reply, Stop};
use super::shard::{Request, Shard, ask};
use super::store::{NOT_AN_INTEGER, Op, integer, shard_of};
use ringloop::sync::mpsc;
use std::io;
use std::rc::Rc;

const NO_TRANSACTIONS: &str = "ERR MULTI is not supported, so no command runs until EXEC or DISCARD";

/// The shards, as one loop reaches them.
pub struct Shards {
    pub own: Rc<Shard>,
    pub own_index: usize,
    pub all: Vec<mpsc::Sender<Request>>,
}

/// Why a session took no more of its input.
#[derive(Debug, PartialEq)]
pub enum Next {
    Read,
    Close,
}

/// A reply, or where it will come from.
enum Slot {
    Ready(Reply),
    /// The next reply of this shard.
    Shard(usize),
    /// The sum of this many slots after it.
    Sum(usize),
}

pub struct Session {
    shards: Rc<Shards>,
    in_refused_multi: bool,
}

/// The commands of one read. They cost each other shard one request.
struct Pipeline<'a> {
    shards: &'a Shards,
    slots: Vec<Slot>,
    /// By shard; empty until one is needed.
    outgoing: Vec<Vec<(Box<[u8]>, Op)>>,
}

impl Session {
    pub fn new(shards: Rc<Shards>) -> Session {
        Session { shards, in_refused_multi: false }
    }

    /// Runs the whole commands at the front of `input`, and returns their replies once they are safe to show.
    pub async fn run(&mut self, input: &mut &[u8]) -> io::Result<(Vec<Reply>, Next)> {
        let mut pipeline = Pipeline { shards: &self.shards, slots: Vec::new(), outgoing: Vec::new() };
        let mut words = Vec::new();
        let next = loop {
            let next = if input.starts_with(b"*") {
                resp::request(input, &mut words).map(|()| pipeline.add(&words, &mut self.in_refused_multi))
            } else {
                resp::typed_request(input).map(|typed| {
                    let words: Vec<_> = typed.iter().map(Vec::as_slice).collect();
                    if is_http(&words) { Next::Close } else { pipeline.add(&words, &mut self.in_refused_multi) }
                })
            };
            match next {
                Ok(Next::Read) => {}
                Ok(Next::Close) => break Next::Close,
                Err(Stop::Incomplete) => break Next::Read,
                Err(Stop::Invalid(why)) => {
                    pipeline.reply(Reply::Error(format!("ERR Protocol error: {why}")));
                    break Next::Close;
                }
            }
        };
        Ok((pipeline.finish().await?, next))
    }
}

/// A web page can make a browser send a request to this port, and each line of its body would run as a command.
fn is_http(words: &[&[u8]]) -> bool {
    let is = |word: &[u8], name: &str| word.eq_ignore_ascii_case(name.as_bytes());
    match words {
        [name, _, version] if version.starts_with(b"HTTP/") => !is(name, "SET") && !is(name, "DEL"),
        [name, ..] => is(name, "POST") || name.get(..5).is_some_and(|start| is(start, "Host:")),
        [] => false,
    }
}

impl Pipeline<'_> {
    fn add(&mut self, words: &[&[u8]], in_refused_multi: &mut bool) -> Next {
        let Some((name, arguments)) = words.split_first() else { return Next::Read };
        let name = &name[..name.len().min(64)];
        let upper = &mut [0; 64][..name.len()];
        upper.copy_from_slice(name);
        upper.make_ascii_uppercase();
        let error = |text: &str| Reply::Error(text.to_owned());
        match (&*upper, arguments) {
            (b"QUIT", _) => {
                self.reply(Reply::Status("OK"));
                return Next::Close;
            }
            (b"EXEC" | b"DISCARD", _) if *in_refused_multi => {
                *in_refused_multi = false;
                self.reply(if upper == b"EXEC" {
                    error("EXECABORT MULTI is not supported")
                } else {
                    Reply::Status("OK")
                });
            }
            // Clients send a whole transaction before they read the refusal, and would not expect a part to be done.
            (command, _) if *in_refused_multi || command == b"MULTI" => {
                *in_refused_multi = true;
                self.reply(error(NO_TRANSACTIONS));
            }
            (b"GET", [key]) => self.route(key, Op::Get),
            (b"SET", [key, value]) => self.route(key, Op::Set((*value).into())),
            (b"INCR", [key]) => self.route(key, Op::Add(1)),
            (b"INCRBY", [key, step]) => match integer(step) {
                Some(step) => self.route(key, Op::Add(step)),
                None => self.reply(error(NOT_AN_INTEGER)),
            },
            (b"DEL", [_, ..]) => {
                self.slots.push(Slot::Sum(arguments.len()));
                arguments.iter().for_each(|key| self.route(key, Op::Delete));
            }
            (b"PING", []) => self.reply(Reply::Status("PONG")),
            (b"PING" | b"ECHO", [text]) => self.reply(Reply::Value(Some((*text).into()))),
            // Redis's own tools ask for these when they start.
            (b"COMMAND", _) => self.reply(Reply::Array(Vec::new())),
            (b"CONFIG", [verb, setting]) if verb.eq_ignore_ascii_case(b"GET") => {
                self.reply(Reply::Array([*setting, b""].map(|text| Reply::Value(Some(text.into()))).into()));
            }
            (b"PING" | b"ECHO" | b"GET" | b"SET" | b"DEL" | b"INCR" | b"INCRBY", _) => {
                self.reply(Reply::Error(format!(
                    "ERR wrong number of arguments for '{}' command",
                    name.escape_ascii()
                )));
            }
            _ => self.reply(Reply::Error(format!("ERR unknown command '{}'", name.escape_ascii()))),
        }
        Next::Read
    }

    fn reply(&mut self, reply: Reply) {
        self.slots.push(Slot::Ready(reply));
    }

    fn route(&mut self, key: &[u8], op: Op) {
        let shard = shard_of(key, self.shards.all.len());
        if shard == self.shards.own_index {
            return self.reply(self.shards.own.apply(key, op));
        }
        self.outgoing.resize_with(self.shards.all.len(), Vec::new);
        self.outgoing[shard].push((key.into(), op));
        self.slots.push(Slot::Shard(shard));
    }

    /// Asks all the shards before it waits for any, so that they work, and are synced, together.
    async fn finish(self) -> io::Result<Vec<Reply>> {
        if self.slots.is_empty() {
            return Ok(Vec::new());
        }
        let (own_receipt, mut asked, mut answered) = (self.shards.own.commit(), Vec::new(), Vec::new());
        for (shard, ops) in self.shards.all.iter().zip(self.outgoing) {
            asked.push(if ops.is_empty() { None } else { Some(ask(shard, |reply| Request::Run(ops, reply)).await?) });
        }
        for answer in asked {
            let (replies, receipt) = match answer {
                Some(answer) => answer.await.map_err(io::Error::other)?,
                None => Default::default(),
            };
            receipt.saved().await?;
            answered.push(replies.into_iter());
        }
        own_receipt.saved().await?;
        let mut replies = Vec::with_capacity(self.slots.len());
        let mut slots = self.slots.into_iter();
        while let Some(reply) = next_reply(&mut slots, &mut answered) {
            replies.push(reply);
        }
        Ok(replies)
    }
}

fn next_reply(slots: &mut impl Iterator<Item = Slot>, answered: &mut [impl Iterator<Item = Reply>]) -> Option<Reply> {
    match slots.next()? {
        Slot::Ready(reply) => Some(reply),
        Slot::Shard(shard) => answered[shard].next(),
        Slot::Sum(count) => {
            let removed = (0..count).filter(|_| next_reply(slots, answered) == Some(Reply::Integer(1))).count();
            Some(Reply::Integer(removed as i64))
        }
    }
}
