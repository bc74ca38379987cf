use crate::support::*;
use ringloop::signal::unix::{SignalKind, signal};
use std::sync::Barrier;

fn raise(number: i32) {
    // SAFETY: the calls take no pointers, and the target is this process.
    assert_eq!(unsafe { libc::kill(libc::getpid(), number) }, 0);
}

#[test]
fn every_listener_on_every_loop_sees_every_signal() {
    isolated(|| {
        let listening = Barrier::new(3);
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| {
                    run(async {
                        let mut listeners = [(); 2].map(|()| signal(SignalKind::user_defined1()).unwrap());
                        for _ in 0..50 {
                            drop(started(listeners[0].recv()).await);
                            listening.wait();
                            let [first, second] = &mut listeners;
                            assert_eq!(ringloop::join!(first.recv(), second.recv()), (Some(()), Some(())));
                        }
                    });
                });
            }
            for _ in 0..50 {
                listening.wait();
                raise(libc::SIGUSR1);
            }
        });
    });
}

#[test]
fn a_listener_hears_only_its_own_signal_from_its_creation_on() {
    isolated(|| {
        let (interrupted, mut other) =
            (ringloop::signal::ctrl_c(), signal(SignalKind::from_raw(libc::SIGRTMIN() + 3)).unwrap());
        raise(libc::SIGINT);
        run(async {
            interrupted.await.unwrap();
            let waiting = started(other.recv()).await;
            raise(libc::SIGRTMIN() + 3);
            waiting.await.unwrap();
        });
        for number in [libc::SIGKILL, libc::SIGSEGV, 0, -1, 65] {
            assert_eq!(kind(signal(number.into())), std::io::ErrorKind::InvalidInput);
        }
    });
}
