use crate::allocator::poisoned;
use crate::support::*;
use ringloop::fs::{AlignedBuf, BufferPool, File};
use ringloop::net::{TcpListener, TcpStream, UdpSocket, UnixStream};
use ringloop::{IoLoop, future, sync, task, time};
use std::io::{Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Dropped,
    Forgotten,
}

/// Starts every kind of future on buffers that are then freed, and has the peers speak before and after the loop ends.
fn abandon_everything(fate: Fate, turns_first: usize, closes: bool) {
    macro_rules! abandon {
        ($(|$buf:ident| $future:expr;)+) => {$({
            let mut $buf = vec![0u8; 40_000];
            let mut future = Box::pin($future);
            _ = poll_once(&mut future).await;
            turns(turns_first).await;
            if fate == Fate::Forgotten { std::mem::forget(future) } else { drop(future) }
            $buf.clear();
        })+};
    }
    let (io_loop, folder) = (IoLoop::builder().close_timeout(millis(0)).build().unwrap(), tempfile::tempdir().unwrap());
    let reports = collect_reports(&io_loop.handle());
    let (mut tcp, mut tcp_peer) = mixed_pair();
    let ((pipe, mut pipe_peer), (slow_pipe, mut slow_peer)) = (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    let (listener, udp) = io_loop.run_until_complete(async {
        let (listener, udp) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), UdpSocket::bind("127.0.0.1:0").await.unwrap());
        let (mut pipe, stream_file) =
            (ringloop::io::Reader::from_pipe(pipe).unwrap(), File::from(OwnedFd::from(slow_pipe)));
        let ((mut unix, mut unix_peer), path) = (UnixStream::pair().unwrap(), folder.path().join("file"));
        let (file, mut child) =
            (File::create_new(&path).await.unwrap(), ringloop::process::Command::new("true").spawn().unwrap());
        let (lock, queue, mut group) =
            (sync::Mutex::new(()), sync::Queue::<u8>::bounded(1), task::TaskGroup::<(), ()>::new());
        let other = TcpListener::bind("127.0.0.1:0").await.unwrap();
        group.spawn(std::future::pending());
        let (pool, direct) = (BufferPool::new(1, 4096).unwrap(), File::options().read(true).direct(true).clone());
        // Each of these blocks is all that is left of its pool. Before Linux 6.6, tmpfs has no `O_DIRECT`.
        let orphan = || BufferPool::new(1, 4096).unwrap().try_take().unwrap();
        let direct = match direct.open(&path).await {
            Ok(direct) => direct,
            Err(_) => File::open(&path).await.unwrap(),
        };
        abandon! {
            |buf| tcp.read(&mut buf);
            |buf| tcp.read_exact(&mut buf);
            |buf| tcp.read_until(0, &mut buf);
            |buf| tcp.write_all(&buf[..100]);
            |buf| tcp.send(buf[..100].to_vec());
            |buf| pipe.read_to_end(&mut buf);
            |buf| unix.send_with_fds(&buf, &[]);
            |buf| unix.recv_with_fds(&mut buf);
            |buf| ringloop::io::copy(&mut unix_peer, &mut unix);
            |buf| udp.recv_from(&mut buf);
            |buf| listener.accept();
            |buf| TcpStream::connect(other.local_addr().unwrap());
            |buf| file.write_all_at(&buf, 0);
            |buf| file.read_at(&mut buf, 0);
            |buf| file.read_owned_at(AlignedBuf::zeroed(4096), 0);
            |buf| file.write_all_owned_at(orphan(), 4096);
            |buf| direct.read_owned_at(orphan(), 0);
            |buf| direct.read_owned_at(pool.try_take().unwrap(), 0);
            |buf| pool.take();
            |buf| file.write_all(&buf);
            |buf| file.sync_all();
            |buf| file.metadata();
            |buf| stream_file.read(&mut buf);
            |buf| ringloop::fs::read(&path);
            |buf| ringloop::fs::hard_link(&path, folder.path().join("link"));
            |buf| child.wait();
            |buf| time::timeout(millis(1), time::sleep(millis(2)));
            |buf| future::gather([lock.lock(), lock.lock()]);
            |buf| queue.get();
            |buf| group.next();
            |buf| task::spawn_blocking(|| ());
        }
        (
            listener.as_fd().try_clone_to_owned().map(std::net::TcpListener::from).unwrap(),
            udp.local_addr().map(|addr| (addr, udp)).unwrap(),
        )
    });
    let mut speak = || {
        _ = (tcp_peer.write(&[1; 100]), pipe_peer.write(&[1; 100]), slow_peer.write(&[1; 100]));
        std::net::UdpSocket::bind("127.0.0.1:0").unwrap().send_to(&[1; 100], udp.0).unwrap();
        std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    };
    if !closes {
        speak();
        io_loop.run_until_complete(time::sleep(millis(5)));
    }
    io_loop.close().unwrap();
    speak();
    // A ring that is torn down late would do its damage in the meantime.
    std::thread::sleep(millis(20));
    let mut sent = [1; 200];
    assert!(tcp_peer.read_exact(&mut sent).is_ok() && sent == [0; 200], "the kernel sent from a freed block");
    assert!(reports.take().iter().all(|report| !report.contains("panicked")));
}

#[test]
fn a_write_to_a_freed_aligned_page_would_be_noticed() {
    let spoiled = poisoned(|| {
        let page = AlignedBuf::zeroed(4096).as_ptr();
        // SAFETY: as the kernel would, into a block that the allocator keeps mapped and unused until the test ends.
        unsafe { page.cast_mut().write_volatile(1) };
    });
    assert_eq!(spoiled, 1);
}

#[test]
fn a_pools_memory_is_freed_once_whichever_of_its_block_its_loop_and_itself_goes_last() {
    const LEN: usize = 1 << 20;
    for order in 0..6 {
        let before = crate::allocator::bytes_held();
        let spoiled = poisoned(|| {
            let io_loop = IoLoop::new().unwrap();
            let pool = io_loop.run_until_complete(async { BufferPool::new(2, LEN).unwrap() });
            let mut holders: Vec<Box<dyn std::any::Any>> =
                vec![Box::new(pool.try_take().unwrap()), Box::new(pool), Box::new(io_loop)];
            holders.swap(0, order / 3);
            holders.rotate_left(order % 3);
            while let Some(mut holder) = holders.pop() {
                holder.downcast_mut::<AlignedBuf>().into_iter().for_each(|block| block.fill(1));
            }
        });
        assert!(spoiled == 0 && crate::allocator::bytes_held() - before < LEN as isize, "order {order}");
    }
}

#[test]
fn the_kernel_touches_no_freed_memory_whatever_becomes_of_a_future() {
    for fate in [Fate::Dropped, Fate::Forgotten] {
        for (turns_first, closes) in [(0, true), (2, true), (0, false), (2, false)] {
            assert_eq!(with_deadline(|| poisoned(|| abandon_everything(fate, turns_first, closes))), 0);
        }
    }
}

#[test]
fn a_task_and_its_result_are_freed_once_whichever_handle_goes_last() {
    for order in 0..3 {
        let (token, io_loop) = (Rc::new(()), IoLoop::new().unwrap());
        let spoiled = poisoned(|| {
            let (finished, waiting) = (
                io_loop.handle().spawn(std::future::ready(token.clone())),
                io_loop.handle().spawn(hold::<()>(token.clone())),
            );
            io_loop.run_until_complete(turns(2));
            let cancellers = (finished.cancel_handle(), waiting.cancel_handle());
            let mut holders: Vec<Box<dyn std::any::Any>> =
                vec![Box::new(io_loop), Box::new((finished, waiting)), Box::new(cancellers)];
            holders.rotate_left(order);
        });
        assert_eq!((spoiled, Rc::strong_count(&token)), (0, 1));
    }
}

#[test]
fn a_forgotten_loop_keeps_what_the_kernel_may_write_to() {
    isolated(|| {
        let (pipe, mut peer) = std::io::pipe().unwrap();
        let spoiled = poisoned(|| {
            let io_loop = IoLoop::new().unwrap();
            let file = File::from(OwnedFd::from(pipe));
            io_loop.run_until_complete(async { drop(started(file.read(&mut [0; 100])).await) });
            std::mem::forget((io_loop, file));
            peer.write_all(&[1; 100]).unwrap();
            run(turns(2));
        });
        assert_eq!(spoiled, 0);
    });
}
