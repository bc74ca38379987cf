//! The load generator. Each client waits for its echo before it sends again, and checks every byte.

use ringloop::net::{TcpStream, UdpSocket};
use ringloop::time::timeout;
use ringloop::{IoLoop, spawn};
use std::io;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

const LINE: usize = 32;
/// A prime number of lines, so that lost, repeated and crossed messages all show.
const PERIOD: usize = 8191 * LINE;
const PATIENCE: Duration = Duration::from_secs(30);

/// Random lines of text, twice over, so that a message can start anywhere in the first half.
static TEXT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let mut random = fastrand::Rng::with_seed(1);
    (1..=PERIOD).map(|at| if at % LINE == 0 { b'\n' } else { random.u8(b' '..=b'~') }).collect::<Vec<_>>().repeat(2)
});

#[derive(Clone, Copy, PartialEq)]
pub enum Traffic {
    Tcp,
    /// A new connection for each request.
    Churn,
    Udp,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub traffic: Traffic,
    pub connections: usize,
    pub size: usize,
    /// How many requests are sent at once.
    pub depth: usize,
}

enum Link {
    Tcp(TcpStream),
    Churn(SocketAddr),
    Udp(UdpSocket),
}

struct Client {
    link: Link,
    offset: usize,
    /// Microseconds, of this turn.
    latencies: Vec<f32>,
}

async fn connect(addr: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(addr).await?;
    // A reset leaves no port in TIME_WAIT.
    stream.set_nodelay(true).and(stream.set_zero_linger()).map(|()| stream)
}

fn check(is_right: bool) -> io::Result<()> {
    if is_right { Ok(()) } else { Err(io::Error::other("the echo differs from what was sent")) }
}

async fn round_trip(stream: &mut TcpStream, mut message: &'static [u8]) -> io::Result<()> {
    stream.send(message).await?;
    while !message.is_empty() {
        let echo = stream.recv().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
        check(message.split_off(..echo.len()) == Some(&echo))?;
    }
    Ok(())
}

impl Client {
    async fn run(mut self, len: usize, end: Instant) -> io::Result<Client> {
        self.latencies.clear();
        let mut start = Instant::now();
        while start < end || self.latencies.is_empty() {
            let message = &TEXT[self.offset..][..len];
            match &mut self.link {
                Link::Tcp(stream) => round_trip(stream, message).await?,
                Link::Churn(addr) => round_trip(&mut connect(*addr).await?, message).await?,
                Link::Udp(socket) => {
                    let mut echo = [0; 2048];
                    let count = socket.send(message).await.and(socket.recv(&mut echo).await)?;
                    check(&echo[..count] == message)?;
                }
            }
            let now = Instant::now();
            self.latencies.push((now - start).as_secs_f32() * 1e6);
            (start, self.offset) = (now, (self.offset + len) % PERIOD);
        }
        Ok(self)
    }
}

/// Clients that stay connected between their turns.
pub struct Load {
    clients: Vec<Client>,
    io_loop: IoLoop,
    shape: Shape,
}

impl Load {
    /// With `spins`, the clients never sleep, so that the server does not pay for waking them.
    pub fn connect(addr: SocketAddr, shape: Shape, spins: bool) -> io::Result<Load> {
        let io_loop = IoLoop::builder().entries(4096).busy_poll(Duration::from_millis(spins.into())).build()?;
        let mut clients = Vec::new();
        for index in 0..shape.connections {
            let link = io_loop.run_until_complete(async {
                io::Result::Ok(match shape.traffic {
                    Traffic::Churn => Link::Churn(addr),
                    Traffic::Tcp => {
                        let mut stream = connect(addr).await?;
                        round_trip(&mut stream, &TEXT[..LINE]).await.map(|()| Link::Tcp(stream))?
                    }
                    Traffic::Udp => {
                        let socket = UdpSocket::bind("127.0.0.1:0").await?;
                        socket.connect(addr).await.map(|()| Link::Udp(socket))?
                    }
                })
            })?;
            clients.push(Client { link, offset: index * 257 * LINE % PERIOD, latencies: Vec::new() });
        }
        Ok(Load { clients, io_loop, shape })
    }

    /// Runs for about `time`. Returns the number of requests, and the latency of each batch of them, in order of size.
    pub fn turn(&mut self, time: Duration) -> io::Result<(usize, Vec<f32>)> {
        let (len, end) = (self.shape.size * self.shape.depth, Instant::now() + time);
        let clients = self.clients.drain(..).map(|client| spawn(client.run(len, end)));
        let finished = self.io_loop.run_until_complete(timeout(PATIENCE, ringloop::future::try_gather(clients)))??;
        self.clients = finished.into_iter().collect::<io::Result<_>>()?;
        let mut latencies: Vec<_> = self.clients.iter().flat_map(|client| client.latencies.iter().copied()).collect();
        latencies.sort_unstable_by(f32::total_cmp);
        Ok((latencies.len() * self.shape.depth, latencies))
    }
}
