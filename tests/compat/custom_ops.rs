use crate::support::*;
use ringloop::custom::uring::{opcode, squeue, types::Fd};
use ringloop::custom::{Operation, submit};
use std::io::{self, PipeReader, Write};
use std::os::fd::AsRawFd;

struct ReadSome {
    pipe: PipeReader,
    buf: [u8; 8],
    results: Log<Option<i32>>,
}

// SAFETY: the entry names only `pipe` and `buf`, and completes once.
unsafe impl Operation for ReadSome {
    type Output = io::Result<Vec<u8>>;

    fn entry(&mut self) -> squeue::Entry {
        opcode::Read::new(Fd(self.pipe.as_raw_fd()), self.buf.as_mut_ptr(), 8).offset(u64::MAX).build()
    }

    unsafe fn complete(self, result: io::Result<usize>, _: u32) -> Self::Output {
        self.results.push(result.as_ref().err().and_then(io::Error::raw_os_error));
        Ok(self.buf[..result?].to_vec())
    }
}

#[test]
fn an_operation_is_completed_once_whether_awaited_dropped_or_forgotten() {
    let results = Log::new();
    let read = || {
        io::pipe()
            .map(|(pipe, writer)| (submit(ReadSome { pipe, buf: [0; 8], results: results.clone() }), writer))
            .unwrap()
    };
    let _writers = run(async {
        let (awaited, mut writer) = read();
        writer.write_all(b"hi").unwrap();
        assert_eq!(awaited.await.unwrap(), b"hi");
        let ((dropped, first), (forgotten, second)) = (read(), read());
        drop(started(dropped).await);
        assert_eq!(results.len(), 1, "the kernel may still write to it");
        std::mem::forget(started(forgotten).await);
        until(|| results.len() == 2).await;
        (first, second)
    });
    assert_eq!(results.take(), [None, Some(libc::ECANCELED), Some(libc::ECANCELED)]);
}

#[test]
#[cfg(feature = "testing")]
fn an_operation_is_completed_once_wherever_it_is_dropped() {
    run(ringloop::testing::check_cancellation(async |run| {
        let ((pipe, mut writer), results) = (io::pipe().unwrap(), Log::new());
        ringloop::spawn(async move { writer.write_all(b"hi") });
        run.interrupt(submit(ReadSome { pipe, buf: [0; 8], results: results.clone() })).await;
        until(|| ringloop::Handle::current().stats().operations_in_flight() == 0).await;
        assert_eq!(results.len(), 1);
    }));
}
