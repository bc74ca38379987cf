//! Ending many sockets at once. Each case sets its sockets up, and times only their end.

use ringloop::net::{TcpStream, UdpSocket};
use ringloop::task::yield_now;
use ringloop::time::sleep;
use ringloop::{Handle, IoLoop, spawn};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use socket2::SockRef;
use std::cell::Cell;
use std::rc::Rc;
use std::time::{Duration, Instant};
use std::{io, net};

/// Raises the limit on descriptors, and returns how many connections it allows, with both ends in this process.
pub fn most_connections() -> io::Result<usize> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    Ok(maximum.map_or(usize::MAX, |limit| (limit as usize - 64) / 2))
}

/// Our ends and the peers' ends. Their buffers are tiny, and they close with a reset, which leaves no port taken.
fn connections(count: usize) -> io::Result<(Vec<TcpStream>, Vec<net::TcpStream>)> {
    let listener = net::TcpListener::bind("127.0.0.1:0")?;
    SockRef::from(&listener).set_recv_buffer_size(1)?;
    let connect = |_| {
        let ours = net::TcpStream::connect(listener.local_addr()?)?;
        let theirs = listener.accept()?.0;
        SockRef::from(&ours).set_send_buffer_size(1).and(SockRef::from(&theirs).set_linger(Some(Duration::ZERO)))?;
        Ok((TcpStream::from_std(ours)?, theirs))
    };
    (0..count).map(connect).collect()
}

async fn until(condition: impl Fn() -> bool) {
    while !condition() {
        yield_now().await;
    }
}

fn in_flight() -> usize {
    Handle::current().stats().operations_in_flight()
}

/// Runs each of `readers` as a task until it waits in the ring. Then `last_act` makes completions arrive, as on a busy
/// loop, and all the tasks are cancelled in one turn.
async fn time_cancelling<F: Future + 'static>(readers: Vec<F>, last_act: impl FnOnce()) -> Duration {
    let tasks: Vec<_> = readers.into_iter().map(spawn).collect();
    until(|| in_flight() >= tasks.len()).await;
    tasks.iter().for_each(|task| _ = task.cancel());
    last_act();
    let start = Instant::now();
    until(|| Handle::current().stats().tasks() == 0 && in_flight() == 0).await;
    start.elapsed()
}

async fn wait_for_bytes(mut stream: TcpStream) {
    _ = stream.recv().await;
}

pub fn close_loop(count: usize) -> io::Result<Duration> {
    let (io_loop, (streams, _peers)) = (IoLoop::new()?, connections(count)?);
    io_loop.run_until_complete(async {
        streams.into_iter().for_each(|stream| _ = spawn(wait_for_bytes(stream)));
        until(|| in_flight() >= count).await;
    });
    let start = Instant::now();
    io_loop.close().map(|()| start.elapsed())
}

/// Streams that are dropped with bytes that their peers never read, and whose time then runs out.
pub fn end_lingering(count: usize) -> io::Result<Duration> {
    static MESSAGE: [u8; 32 * 1024] = [0; 32 * 1024];
    let linger = Duration::from_micros(50) * count as u32;
    let (io_loop, (streams, _peers)) = (IoLoop::builder().linger_timeout(linger).build()?, connections(count)?);
    let losses = Rc::new(Cell::new(0));
    let counted = losses.clone();
    io_loop.handle().set_error_handler(move |_| counted.set(counted.get() + 1));
    io_loop.run_until_complete(async {
        let mut streams = streams;
        streams.iter_mut().try_for_each(|stream| stream.queue(&MESSAGE))?;
        sleep(Duration::from_millis(10)).await;
        drop(streams);
        // Holding the thread makes them all overdue by the next turn.
        std::thread::sleep(linger);
        let start = Instant::now();
        until(|| losses.get() == count && in_flight() == 0).await;
        Ok(start.elapsed())
    })
}

pub fn drop_streams(count: usize) -> io::Result<Duration> {
    let (streams, peers) = connections(count)?;
    let speak = || peers.iter().step_by(2).for_each(|mut peer| _ = io::Write::write(&mut peer, b"!"));
    ringloop::run(time_cancelling(streams.into_iter().map(wait_for_bytes).collect(), speak))
}

pub fn drop_udp(count: usize, reads_ahead: bool) -> io::Result<Duration> {
    let (sender, mut readers, mut addrs) = (net::UdpSocket::bind("127.0.0.1:0")?, Vec::new(), Vec::new());
    for _ in 0..count {
        let socket = UdpSocket::from_std(net::UdpSocket::bind("127.0.0.1:0")?)?;
        socket.set_read_ahead(reads_ahead)?;
        addrs.push(socket.local_addr()?);
        readers.push(async move { socket.recv(&mut [0]).await });
    }
    ringloop::run(time_cancelling(readers, || addrs.iter().step_by(2).for_each(|addr| _ = sender.send_to(b"!", addr))))
}
