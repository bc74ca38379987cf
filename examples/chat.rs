//! A chat room. Every line goes to every other client, and one that does not keep up is dropped.

#![forbid(unsafe_code)]

#[path = "support/cli.rs"]
mod cli;

use ringloop::io::{Reader, Writer};
use ringloop::net::{TcpStream, start_server};
use ringloop::sync::CancellationToken;
use ringloop::{signal, time};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::process::ExitCode;
use std::rc::Rc;
use std::time::Duration;

/// A client with this much queued is behind. At the stream's own limit, twice this, it is dropped at once.
const BEHIND: usize = 4 << 20;
/// A client that has sent this much since it last looked gives those who are behind a moment to catch up...
const FLOOD: usize = 256 * 1024;
/// ...by this much, within this time. So a flood cannot throw out clients that do read, and only the flooder waits.
const CATCH_UP: (usize, Duration) = (1 << 20, Duration::from_millis(250));

/// Sends each line that it receives to every other client.
#[derive(clap::Parser)]
#[command(name = "chat")]
struct Args {
    /// Where to listen; port 0 picks a free port
    #[arg(default_value = "127.0.0.1:7000")]
    addr: String,
}

struct Member {
    writer: Writer,
    dropped: CancellationToken,
}

/// The members, by their sockets.
#[derive(Default)]
struct Room(RefCell<BTreeMap<RawFd, Member>>);

#[clippy::msrv = "1.91"]
impl Room {
    fn drop_those(&self, mut is_out: impl FnMut(RawFd, &mut Writer) -> bool) {
        for (_, member) in self.0.borrow_mut().extract_if(.., |&id, member| is_out(id, &mut member.writer)) {
            member.dropped.cancel();
            member.writer.abort();
        }
    }

    fn longest_queue(&self) -> usize {
        self.0.borrow().values().map(|member| member.writer.queued()).max().unwrap_or(0)
    }

    async fn let_readers_catch_up(&self) {
        if self.longest_queue() > BEHIND {
            let (goal, deadline) = (BEHIND - CATCH_UP.0, time::now() + CATCH_UP.1);
            while self.longest_queue() > goal && time::now() < deadline {
                time::sleep(Duration::from_millis(1)).await;
            }
            self.drop_those(|_, writer| writer.queued() > goal);
        }
    }

    async fn relay_lines(&self, speaker: RawFd, reader: &mut Reader) -> io::Result<()> {
        let (mut line, mut sent) = (Vec::new(), 0);
        loop {
            match reader.read_until(b'\n', &mut line).await {
                Ok(0) => return Ok(()),
                Ok(_) => {
                    line.extend((!line.ends_with(b"\n")).then_some(b'\n'));
                    self.drop_those(|id, writer| id != speaker && writer.queue(&line).is_err());
                }
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    let notice = format!("not sent: {error}\n");
                    self.drop_those(|id, writer| id == speaker && writer.queue(notice.as_bytes()).is_err());
                    reader.skip_until(b'\n').await?;
                }
                Err(error) => return Err(error),
            }
            sent += line.len();
            line.clear();
            if sent >= FLOOD {
                self.let_readers_catch_up().await;
                sent = 0;
            }
        }
    }

    async fn attend(self: Rc<Self>, stream: TcpStream) -> io::Result<()> {
        let ((mut reader, writer), dropped) = (stream.into_split(), CancellationToken::new());
        let id = reader.as_raw_fd();
        self.0.borrow_mut().insert(id, Member { writer, dropped: dropped.clone() });
        // However a client leaves, that is no failure of the server.
        dropped.run_until_cancelled(self.relay_lines(id, &mut reader)).await;
        let member = self.0.borrow_mut().remove(&id);
        if let Some(Member { mut writer, .. }) = member
            && !matches!(time::timeout(Duration::from_secs(10), writer.flush()).await, Ok(Ok(())))
        {
            writer.abort();
        }
        Ok(())
    }
}

async fn serve(addr: &str) -> io::Result<()> {
    let room = Rc::new(Room::default());
    let entrance = room.clone();
    let server =
        start_server(addr, move |stream, _| entrance.clone().attend(stream)).await.map_err(cli::cannot_listen(addr))?;
    let exit = signal::interrupt_or_terminate();
    cli::announce(server.local_addr()?)?;
    exit.await?;
    room.drop_those(|_, writer| writer.queued() > 0);
    Ok(())
}

fn main() -> ExitCode {
    cli::main(|args: Args| ringloop::run(serve(args.addr.trim()))?)
}
