//! Running one test on every kind of stream.

use crate::support::*;
use ringloop::io::{Reader, Writer};
use ringloop::net::UnixStream;
use ringloop::{Builder, IoLoop};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tcp,
    Unix,
    Pipe,
}

pub const KINDS: [Kind; 3] = [Kind::Tcp, Kind::Unix, Kind::Pipe];

/// One direction of a new stream. Dropping either half closes its end.
pub async fn connected(kind: Kind) -> (Reader, Writer) {
    let one_way = |(reader, unused): (Reader, Writer), (_, writer)| {
        unused.forget();
        (reader, writer)
    };
    match kind {
        Kind::Tcp => {
            let (left, right) = loopback_pair().await;
            one_way(left.into_split(), right.into_split())
        }
        Kind::Unix => UnixStream::pair().map(|(left, right)| one_way(left.into_split(), right.into_split())).unwrap(),
        Kind::Pipe => ringloop::io::pipe().unwrap(),
    }
}

pub fn on_each_kind_with(settings: Builder, test: impl AsyncFn(Reader, Writer)) {
    for kind in KINDS {
        println!("on {kind:?}");
        run_with(settings.clone(), async {
            let (reader, writer) = connected(kind).await;
            test(reader, writer).await;
        });
    }
}

pub fn on_each_kind(test: impl AsyncFn(Reader, Writer)) {
    on_each_kind_with(IoLoop::builder(), test);
}

pub async fn read_all(mut reader: Reader) -> Vec<u8> {
    let mut bytes = Vec::new();
    reader.read_to_end(&mut bytes).await.unwrap();
    bytes
}

/// More than the kernel holds for any kind of stream that is not read.
pub const FLOOD: usize = 48 << 20;
