//! The load generator, on plain blocking sockets, so that it favours no runtime.
//!
//! A round sends on every connection, and only then reads the answers and checks every byte. On the server's core, the
//! server therefore finds a whole batch each time that it runs, as a busy one does.

use super::contestant::{BULK_PIECE, DOWNLOAD, END_OF_BURST, PUBLISH, SUBSCRIBE};
use super::process::Server;
use socket2::{SockAddr, Socket, Type};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

const LINE: usize = 32;
/// A prime number of lines, so that lost, repeated and crossed messages all show. It is longer than any message.
const PERIOD: usize = 16381 * LINE;
const PATIENCE: Duration = Duration::from_secs(30);

/// Random lines of text, twice over, so that a message can start anywhere in the first half.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    (1..=PERIOD).map(|at| if at % LINE == 0 { b'\n' } else { random.u8(b' '..=b'~') }).collect::<Vec<_>>().repeat(2)
});

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    /// Echo over TCP or a Unix socket, whichever the server listens on.
    Stream,
    /// Echo, with a new connection for each request.
    Churn,
    /// Echo of datagrams.
    Udp,
    /// Datagrams one way. The server answers only the last of a burst, with how many it got.
    Ingest,
    /// One more connection publishes lines, and all the others receive them.
    FanOut,
    /// Echo, beside one more connection that downloads without end. Its pieces count as the requests.
    BesideBulk,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub traffic: Traffic,
    pub connections: usize,
    pub size: usize,
    /// How many requests are sent at once.
    pub depth: usize,
}

fn connect(addr: &SockAddr, kind: Type) -> io::Result<Socket> {
    let socket = Socket::new(addr.domain(), kind, None)?;
    socket.set_read_timeout(Some(PATIENCE)).and(socket.set_write_timeout(Some(PATIENCE)))?;
    if kind == Type::STREAM && !addr.is_unix() {
        // A reset leaves no port in TIME_WAIT.
        socket.set_tcp_nodelay(true).and(socket.set_linger(Some(Duration::ZERO)))?;
    }
    socket.connect(addr).map(|()| socket)
}

/// Connects a stream, and waits until the server has sent `greeting` back, and so has set the connection up.
fn greet(addr: &SockAddr, greeting: &[u8]) -> io::Result<Socket> {
    let mut socket = connect(addr, Type::STREAM)?;
    socket.write_all(greeting).and_then(|()| socket.read_exact(&mut [0; LINE][..greeting.len()])).map(|()| socket)
}

fn check(is_right: bool) -> io::Result<()> {
    if is_right { Ok(()) } else { Err(io::Error::other("the server's answer is wrong")) }
}

/// Has the kernel throw away what has arrived, and returns how much that was.
fn discard(socket: &Socket) -> usize {
    let flags = libc::MSG_TRUNC | libc::MSG_DONTWAIT;
    // SAFETY: with MSG_TRUNC, TCP writes nothing, and the pointer is null.
    unsafe { libc::recv(socket.as_raw_fd(), std::ptr::null_mut(), 2 * BULK_PIECE, flags) }.max(0) as usize
}

/// Clients that stay connected between their turns.
pub struct Load {
    addr: SockAddr,
    shape: Shape,
    sockets: Vec<Socket>,
    /// The publisher, or the download.
    extra: Option<Socket>,
    spins: bool,
    offset: usize,
    answer: Vec<u8>,
    downloaded: usize,
}

impl Load {
    /// With `spins`, the clients never sleep, so that the server does not pay for waking them.
    pub fn connect(server: &Server, shape: Shape, spins: bool) -> io::Result<Load> {
        let addr = server.addr.clone();
        let open = |_| match shape.traffic {
            Traffic::Stream | Traffic::Churn | Traffic::BesideBulk => greet(&addr, &TEXT[..LINE]),
            Traffic::Udp | Traffic::Ingest => connect(&addr, Type::DGRAM),
            Traffic::FanOut => greet(&addr, &[SUBSCRIBE]),
        };
        let sockets: Vec<_> = (0..shape.connections).map(open).collect::<io::Result<_>>()?;
        sockets.iter().filter(|_| spins).try_for_each(|socket| socket.set_nonblocking(true))?;
        let extra = match shape.traffic {
            Traffic::FanOut => Some(greet(&addr, &[PUBLISH])?),
            Traffic::BesideBulk => Some(greet(&addr, &[DOWNLOAD])?),
            _ => None,
        };
        let answer = vec![0; shape.size * shape.depth + 1];
        Ok(Load { addr, shape, sockets, extra, spins, offset: 0, answer, downloaded: 0 })
    }

    /// Runs for about `time`. Returns the number of requests, and each round's latency in microseconds, sorted.
    pub fn turn(&mut self, time: Duration) -> io::Result<(usize, Vec<f32>)> {
        let (mut start, mut latencies) = (Instant::now(), Vec::new());
        let end = start + time;
        while start < end {
            self.round()?;
            self.offset = (self.offset + self.shape.size * self.shape.depth) % PERIOD;
            let began = std::mem::replace(&mut start, Instant::now());
            latencies.push((start - began).as_secs_f32() * 1e6);
        }
        latencies.sort_unstable_by(f32::total_cmp);
        let requests = match self.shape.traffic {
            Traffic::BesideBulk => std::mem::take(&mut self.downloaded) / BULK_PIECE,
            _ => latencies.len() * self.shape.connections * self.shape.depth,
        };
        Ok((requests, latencies))
    }

    /// This round's bytes for one connection.
    fn message(&self, index: usize) -> &'static [u8] {
        &TEXT[(self.offset + index * 257 * LINE) % PERIOD..][..self.shape.size * self.shape.depth]
    }

    fn round(&mut self) -> io::Result<()> {
        let mut all = 0..self.sockets.len();
        match self.shape.traffic {
            Traffic::FanOut => {
                let lines = self.message(0);
                self.extra.as_ref().expect("there is a publisher").write_all(lines)?;
                all.try_for_each(|index| self.expect_bytes(index, lines))
            }
            Traffic::Udp => {
                let datagrams = |load: &Load, index| load.message(index).chunks(load.shape.size);
                for index in all.clone() {
                    datagrams(self, index).try_for_each(|datagram| self.sockets[index].send(datagram).map(drop))?;
                }
                all.try_for_each(|index| datagrams(self, index).try_for_each(|sent| self.expect_datagram(index, sent)))
            }
            Traffic::Ingest => all.try_for_each(|index| {
                let burst = self.message(index).chunks(self.shape.size).skip(1).chain([END_OF_BURST]);
                burst.into_iter().try_for_each(|datagram| self.sockets[index].send(datagram).map(drop))?;
                self.expect_datagram(index, &(self.shape.depth as u32).to_be_bytes())
            }),
            Traffic::Stream | Traffic::Churn | Traffic::BesideBulk => {
                for index in all.clone() {
                    if self.shape.traffic == Traffic::Churn {
                        self.sockets[index] = connect(&self.addr, Type::STREAM)?;
                    }
                    (&self.sockets[index]).write_all(self.message(index))?;
                }
                all.try_for_each(|index| self.expect_bytes(index, self.message(index)))
            }
        }
    }

    fn expect_datagram(&mut self, index: usize, wanted: &[u8]) -> io::Result<()> {
        let len = self.sockets[index].read(&mut self.answer)?;
        check(&self.answer[..len] == wanted)
    }

    fn expect_bytes(&mut self, index: usize, mut wanted: &[u8]) -> io::Result<()> {
        let mut deadline = None;
        while !wanted.is_empty() {
            if self.shape.traffic == Traffic::BesideBulk {
                self.downloaded += self.extra.as_ref().map_or(0, discard);
            }
            match self.sockets[index].read(&mut self.answer) {
                Ok(len) => check(len > 0 && wanted.split_off(..len) == Some(&self.answer[..len]))?,
                Err(error) => {
                    let may_spin = self.spins && error.kind() == io::ErrorKind::WouldBlock;
                    if !may_spin || Instant::now() > *deadline.get_or_insert_with(|| Instant::now() + PATIENCE) {
                        return Err(error);
                    }
                }
            }
        }
        Ok(())
    }
}
