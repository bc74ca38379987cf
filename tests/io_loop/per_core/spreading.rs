//! Which loop a new connection goes to.

use crate::support::*;
use ringloop::net::{TcpListener, TcpStream};
use ringloop::per_core::{Listeners, PerCore};
use ringloop::{Backend, IoLoop, Remote, spawn};
use std::future::pending;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream as Client};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;
use std::time::{Duration, Instant};

/// A loop whose thread waits this long for a core is rightly passed over, so a slower step proves nothing.
const PATIENCE: Duration = Duration::from_millis(10);

struct Loops {
    addr: SocketAddr,
    remotes: Vec<Remote>,
}

impl Loops {
    /// A new connection, and the loop that took it.
    fn connect(&self) -> (Client, usize) {
        greeted(Client::connect(self.addr).unwrap())
    }

    /// Waits until a loop has done all that it had been given.
    fn settle(&self, index: usize) {
        self.remotes[index].spawn(|| turns(4)).wait().unwrap();
    }

    fn settle_all(&self) {
        (0..self.remotes.len()).for_each(|index| self.settle(index));
    }

    /// Blocks a loop's thread until the result is dropped.
    fn block(&self, index: usize) -> impl Sized + use<> {
        let gate = Arc::new(Barrier::new(2));
        let inside = gate.clone();
        self.remotes[index].call_soon(move || _ = (inside.wait(), inside.wait())).unwrap();
        gate.wait();
        OnDrop(move || _ = gate.wait())
    }
}

fn greeted(mut client: Client) -> (Client, usize) {
    let mut index = [0];
    client.read_exact(&mut index).unwrap();
    (client, index[0].into())
}

fn close(mut client: Client) {
    client.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(client.read(&mut [0]).unwrap(), 0);
}

/// Tells the client which loop it has, and keeps one half of the stream until the client leaves.
async fn greet(mut stream: TcpStream, index: usize) -> io::Result<()> {
    stream.write_all(&[index as u8]).await?;
    let (mut reader, writer) = stream.into_split();
    writer.forget();
    _ = reader.recv().await;
    Ok(())
}

async fn accept_for_ever(listener: TcpListener, index: usize) {
    loop {
        spawn(greet(listener.accept().await.unwrap().0, index));
    }
}

/// Runs `test` beside loops that each run `serve`.
fn with_loops(
    (count, backend, is_blocking): (usize, Backend, bool),
    serve: impl AsyncFn(TcpListener, usize) + Sync,
    test: impl FnOnce(&Loops),
) {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(!is_blocking).unwrap();
    let listeners = Listeners::from_std(socket, count).unwrap();
    let (cores, (started, remotes)) =
        (PerCore::new(count).builder(IoLoop::builder().backend(backend)), mpsc::channel());
    let stopper = cores.stopper();
    let main = async |worker: ringloop::per_core::Worker| -> io::Result<()> {
        _ = started.send(worker.remotes().to_vec());
        serve(listeners.take()?, worker.index()).await;
        pending().await
    };
    with_deadline(|| {
        thread::scope(|scope| {
            let _stop = OnDrop(|| stopper.stop_all());
            scope.spawn(|| cores.run(main).unwrap());
            let loops = Loops { addr: listeners.local_addr(), remotes: remotes.recv().unwrap() };
            loops.settle_all();
            test(&loops);
        })
    });
}

/// `count` loops on each backend, with a socket in each mode.
fn setups(count: usize) -> Vec<(usize, Backend, bool)> {
    let backends = [Backend::Auto].into_iter().chain(cfg!(feature = "fallback").then_some(Backend::Emulated));
    backends.flat_map(|backend| [(count, backend, false), (count, backend, true)]).collect()
}

/// Leaves out a blocking socket on the fallback, where a thread that loses a race takes the next connection.
fn exact_setups(count: usize) -> Vec<(usize, Backend, bool)> {
    let is_exact = |&(_, backend, is_blocking): &(usize, Backend, bool)| {
        !is_blocking || backend == Backend::Auto && has_io_uring()
    };
    setups(count).into_iter().filter(is_exact).collect()
}

#[test]
fn each_connection_goes_to_a_loop_with_the_fewest_as_others_come_and_go() {
    for setup in exact_setups(3) {
        with_loops(setup, accept_for_ever, |loops| {
            let (mut random, mut open) = (fastrand::Rng::with_seed(1), Vec::<(Client, usize)>::new());
            for _ in 0..150 {
                if open.len() > 5 && random.u8(..3) == 0 {
                    close(open.swap_remove(random.usize(..open.len())).0);
                    continue;
                }
                let start = Instant::now();
                loops.settle_all();
                let counts = [0, 1, 2].map(|index| open.iter().filter(|client| client.1 == index).count());
                open.push(loops.connect());
                let (chosen, is_prompt) = (open.last().unwrap().1, start.elapsed() < PATIENCE);
                assert!(
                    !is_prompt || counts.iter().all(|&count| counts[chosen] <= count),
                    "{setup:?}: {chosen} of {counts:?}"
                );
            }
        });
    }
}

#[test]
fn a_burst_is_dealt_out_evenly() {
    for setup in exact_setups(3) {
        with_loops(setup, accept_for_ever, |loops| {
            for size in [3, 4, 5, 9, 40] {
                let blocked = [0, 1, 2].map(|index| loops.block(index));
                let clients: Vec<_> = (0..size).map(|_| Client::connect(loops.addr).unwrap()).collect();
                let start = Instant::now();
                drop(blocked);
                let clients: Vec<_> = clients.into_iter().map(greeted).collect();
                let counts = [0, 1, 2].map(|index| clients.iter().filter(|client| client.1 == index).count());
                let is_even = counts.iter().all(|count| (size / 3..=size / 3 + 1).contains(count));
                assert!(is_even || start.elapsed() >= PATIENCE, "{setup:?}: {counts:?}");
                clients.into_iter().for_each(|client| close(client.0));
                loops.settle_all();
            }
        });
    }
}

#[test]
fn connections_that_are_too_brief_to_count_are_spread_too() {
    with_loops(setups(2)[0], accept_for_ever, |loops| {
        let mut counts = [0; 2];
        while counts.iter().any(|&count| count < 20) {
            let (client, index) = loops.connect();
            close(client);
            counts[index] += 1;
        }
    });
}

#[test]
fn connections_go_past_stuck_loops_and_to_them_again_once_they_run() {
    for setup in setups(3) {
        with_loops(setup, accept_for_ever, |loops| {
            for free in 0..3 {
                let stuck: Vec<_> = (0..3).filter(|&index| index != free).map(|index| loops.block(index)).collect();
                let clients: Vec<_> = (0..10).map(|_| loops.connect()).collect();
                assert!(clients.iter().all(|client| client.1 == free));
                drop(stuck);
                while loops.connect().1 == free {}
                // On the fallback, a thread that has lost a race for a blocking socket lingers for a moment.
                thread::sleep(if setup.2 { 5 * PATIENCE } else { Duration::ZERO });
                loops.settle_all();
            }
        });
    }
}

#[test]
fn a_loop_that_is_not_accepting_holds_up_no_connection() {
    let serve = async |listener: TcpListener, index| match index {
        0 => accept_for_ever(listener, 0).await,
        1 => hold(listener).await,
        2 => _ = poll_once(listener.accept()).await,
        3 => {
            drop(started(listener.accept()).await);
            hold(listener).await
        }
        _ => {
            let server = listener.serve(move |stream, _| greet(stream, index)).unwrap();
            turns(1).await;
            server.set_max_connections(0);
        }
    };
    with_loops((5, Backend::Auto, false), serve, |loops| {
        let turns = || [1, 2, 3, 4].map(|index| loops.remotes[index].stats().turns());
        let mut clients = vec![loops.connect()];
        loops.settle_all();
        let before = turns();
        clients.extend((0..100).map(|_| loops.connect()));
        assert!(clients.iter().all(|client| client.1 == 0));
        assert!(turns().iter().zip(before).all(|(&now, before)| now <= before + 3), "they should not even be asked");
    });
}

#[test]
fn a_loop_at_its_limit_takes_connections_again_when_one_ends() {
    let serve = async |listener: TcpListener, index| {
        listener.serve(move |stream, _| greet(stream, index)).unwrap().set_max_connections([1, 3][index]);
    };
    with_loops(setups(2)[0], serve, |loops| {
        let mut clients: Vec<_> = (0..4).map(|_| loops.connect()).collect();
        clients.sort_by_key(|client| client.1);
        assert_eq!(clients.iter().map(|client| client.1).collect::<Vec<_>>(), [0, 1, 1, 1]);
        let waiting = Client::connect(loops.addr).unwrap();
        close(clients.remove(0).0);
        assert_eq!(greeted(waiting).1, 0);
    });
}

#[test]
fn idle_loops_do_not_wake() {
    for setup in setups(3) {
        with_loops(setup, accept_for_ever, |loops| {
            let mut clients: Vec<_> = (0..7).map(|_| loops.connect()).collect();
            clients[0].0.write_all(b"bye").unwrap();
            let turns = || loops.remotes.iter().map(|remote| remote.stats().turns()).sum::<u64>();
            // A loop that never settles runs into the deadline.
            while turns() != (thread::sleep(10 * PATIENCE), turns()).1 {}
        });
    }
}
