//! Descriptors in blocking mode, and polls: the fallback gives what the ring gives, and leaves shared flags alone.

use crate::support::*;
use ringloop::fs::File;
use ringloop::net::{TcpListener, TcpSocket};
use ringloop::{Backend, Builder, Handle, Interest, IoLoop, Ready};
use rustix::fs::{OFlags, fcntl_getfl};
use socket2::{Domain, Socket, Type};
use std::io::Write;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

fn stand_in() -> Builder {
    IoLoop::builder().backend(Backend::Emulated).max_kernel_workers(1)
}

/// The fallback, and the ring where there is one.
fn backends() -> [Builder; 2] {
    [stand_in(), IoLoop::builder().max_kernel_workers(1)]
}

fn is_blocking(fd: impl AsFd) -> bool {
    !fcntl_getfl(fd).unwrap().contains(OFlags::NONBLOCK)
}

/// A listener whose next connection goes to another holder, between a poll that shows it and the accept.
static CONTESTED: AtomicI32 = AtomicI32::new(-1);

/// Replaces the C library's function in this program, to decide that race.
#[unsafe(no_mangle)]
unsafe extern "C" fn poll(watched: *mut libc::pollfd, count: libc::nfds_t, limit: libc::c_int) -> libc::c_int {
    let time = libc::timespec { tv_sec: i64::from(limit) / 1000, tv_nsec: i64::from(limit) % 1000 * 1_000_000 };
    // SAFETY: the arguments are the caller's, and a ready entry exists.
    unsafe {
        let ready = libc::ppoll(watched, count, if limit < 0 { std::ptr::null() } else { &time }, std::ptr::null());
        if ready > 0 && (*watched).fd >= 0 && CONTESTED.compare_exchange((*watched).fd, -1, SeqCst, SeqCst).is_ok() {
            libc::close(libc::accept((*watched).fd, std::ptr::null_mut(), std::ptr::null_mut()));
        }
        ready
    }
}

/// Leaves an accept under way that has lost its connection. Gives the listener, and another holder's.
async fn lose_a_connection() -> (TcpListener, std::net::TcpListener) {
    let ours = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let theirs = ours.try_clone().unwrap();
    CONTESTED.store(ours.as_raw_fd(), SeqCst);
    let ours = TcpListener::from_std(ours).unwrap();
    let _client = std::net::TcpStream::connect(theirs.local_addr().unwrap()).unwrap();
    let call = started(ours.accept()).await;
    until(|| CONTESTED.load(SeqCst) == -1).await;
    drop(call);
    (ours, theirs)
}

#[test]
fn an_accept_that_loses_its_connection_can_be_dropped_and_gives_its_thread_back() {
    isolated(|| {
        run_with(stand_in(), async {
            let (ours, theirs) = lose_a_connection().await;
            drop(ours);
            assert!(is_blocking(theirs));

            let (ours, theirs) = lose_a_connection().await;
            let (mut master, slave) = terminal(1, 0);
            master.write_all(b"x").unwrap();
            assert_eq!(File::from_std(slave).read(&mut [0]).await.unwrap(), 1, "this needs the only thread");
            let client = std::net::TcpStream::connect(theirs.local_addr().unwrap()).unwrap();
            assert_eq!(ours.accept().await.unwrap().1, client.local_addr().unwrap());
        });
    });
}

/// Leaves a read that has one byte waiting for a second, in the kernel, for 25 s.
async fn stuck_read() -> (File, std::fs::File) {
    let (mut master, slave) = terminal(2, 255);
    let (watched, file) = (slave.try_clone().unwrap(), File::from_std(slave));
    master.write_all(b"a").unwrap();
    let unread = || rustix::io::ioctl_fionread(&watched).unwrap();
    until(|| unread() == 1).await;
    assert!(poll_once(file.read(&mut [0; 8])).await.is_pending());
    until(|| unread() == 0).await;
    (file, master)
}

#[test]
fn a_stuck_terminal_holds_up_neither_files_nor_the_close() {
    isolated(|| {
        for settings in backends() {
            let _open_through_the_close = run_with(settings, async {
                let stuck = stuck_read().await;
                File::from_std(tempfile::tempfile().unwrap()).sync_all().await.unwrap();
                stuck
            });
        }
    });
}

#[test]
fn interrupting_a_call_leaves_the_program_s_own_signals_alone() {
    isolated(|| {
        run_with(stand_in(), async {
            let mut highest = ringloop::signal::unix::signal(libc::SIGRTMAX().into()).unwrap();
            let (file, _master) = stuck_read().await;
            drop(file);
            until(|| Handle::current().stats().operations_in_flight() == 0).await;
            assert!(poll_once(highest.recv()).await.is_pending());
            // SAFETY: the call takes no pointers, and the signal has a handler.
            unsafe { libc::raise(libc::SIGRTMAX()) };
            highest.recv().await.unwrap();
        });
    });
}

#[test]
fn connects_on_blocking_sockets_wait_together_and_can_be_given_up() {
    for settings in backends() {
        run_with(settings, async {
            let blocking = || Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            let connect = |socket: Socket, addr| TcpSocket::from(OwnedFd::from(socket)).connect(addr);
            let [full, open] = [0, 8].map(|backlog| {
                let socket = TcpSocket::new_v4().unwrap();
                socket.bind(([127, 0, 0, 1], 0).into()).and_then(|()| socket.listen(backlog)).unwrap()
            });
            let _fills_it = std::net::TcpStream::connect(full.local_addr().unwrap()).unwrap();
            let (mut waiting, mut duplicates) = (Vec::new(), Vec::new());
            for socket in [(); 4].map(|()| blocking()) {
                duplicates.push(socket.try_clone().unwrap());
                waiting.push(started(connect(socket, full.local_addr().unwrap())).await);
            }
            let stream = connect(blocking(), open.local_addr().unwrap()).await.unwrap();
            assert!(is_blocking(&stream) && duplicates.iter().all(is_blocking));
            let deaf = blocking();
            deaf.bind(&std::net::SocketAddr::from(([127, 0, 0, 1], 0)).into()).unwrap();
            let closed = deaf.local_addr().unwrap().as_socket().unwrap();
            assert_eq!(kind(connect(blocking(), closed).await), std::io::ErrorKind::ConnectionRefused);
        });
    }
}

/// Whether a handler is first told: readable, writable, hang-up, error.
async fn first_events(fd: impl AsFd + 'static, interest: Interest) -> [bool; 4] {
    let (sender, mut told) = ringloop::sync::mpsc::unbounded_channel();
    let handler = move |_: &_, ready: Ready| {
        Handle::current().remove_handler(ready.id());
        sender.send([ready.is_readable(), ready.is_writable(), ready.is_hangup(), ready.is_error()]).unwrap();
    };
    Handle::current().add_handler(fd, interest, handler).unwrap();
    told.recv().await.unwrap()
}

#[test]
fn handlers_are_told_the_same_on_both() {
    for settings in backends() {
        run_with(settings, async {
            let (read, write) = (Interest::READABLE, Interest::WRITABLE);
            let mut cases = vec![(read, [true, false, true, false]), (read | write, [true, true, true, false])];
            // Whether the ring tells a mere writer depends on the kernel.
            if Handle::current().backend() == Backend::Emulated {
                cases.push((write, [false, true, true, false]));
            }
            for (interest, expected) in cases {
                let (mut ours, peer) = mixed_pair();
                peer.shutdown(Shutdown::Write).unwrap();
                assert!(ours.recv().await.unwrap().is_none());
                assert_eq!(first_events(ours, interest).await, expected, "TCP, half-closed");

                let (ours, peer) = std::os::unix::net::UnixStream::pair().unwrap();
                peer.shutdown(Shutdown::Write).unwrap();
                assert_eq!(first_events(ours, interest).await, expected, "Unix, half-closed");
            }
            let reader = std::io::pipe().unwrap().0;
            assert_eq!(first_events(reader, read).await, [true, false, true, false], "a pipe with no writer");
            let file = tempfile::tempfile().unwrap();
            assert_eq!(first_events(file, read | write).await, [true, true, false, false], "a file");
        });
    }
}

#[test]
fn a_half_close_does_not_make_a_wait_for_room_spin() {
    for settings in backends() {
        run_with(settings, async {
            let (mut ours, peer) = std::os::unix::net::UnixStream::pair().unwrap();
            ours.set_nonblocking(true).and(peer.shutdown(Shutdown::Write)).unwrap();
            while ours.write(&[0; 4096]).is_ok() {}
            let mut room = started(first_events(ours, Interest::WRITABLE)).await;
            let before = Handle::current().stats().turns();
            assert!(ringloop::time::timeout(millis(50), &mut room).await.is_err());
            assert!(Handle::current().stats().turns() - before < 10);
            drop(peer);
            assert!(room.await[1]);
        });
    }
}
