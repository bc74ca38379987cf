//! Random reads, writes, cancels and injected faults on tiny rings and pools. The model is the byte sequence itself.

use crate::kinds::*;
use crate::support::*;
use proptest::prelude::*;
use ringloop::io::{Reader, Writer, copy};
use ringloop::net::{TcpListener, TcpStream};
use ringloop::testing::{Faults, OpKind, Simulation};
use ringloop::{IoLoop, spawn};
use std::io::IoSlice;
use std::pin::pin;
use std::task::Poll;

/// Which call, with how many bytes, and for how many turns it is given before it is dropped.
type Step = (u8, usize, usize);

fn steps() -> impl Strategy<Value = Vec<Step>> {
    prop::collection::vec((0..6u8, prop_oneof![4 => 1..300usize, 1 => 1..70_000usize], 0..4usize), 1..30)
}

async fn within<F: Future>(patience: usize, future: F) -> Option<F::Output> {
    let mut future = pin!(future);
    for _ in 0..=patience {
        if let Poll::Ready(output) = poll_once(&mut future).await {
            return Some(output);
        }
        turns(1).await;
    }
    None
}

async fn write(mut writer: Writer, steps: Vec<Step>) {
    let all = pattern(steps.iter().map(|step| step.1).sum());
    let mut rest = &all[..];
    for (call, len, patience) in steps {
        let bytes = rest.split_off(..len).unwrap();
        let result = match call {
            0 => within(patience, writer.write_all(bytes)).await,
            1 => within(patience, writer.send(bytes.to_vec())).await,
            2 => {
                let pieces: Vec<_> = bytes.chunks(len.div_ceil(3)).map(IoSlice::new).collect();
                within(patience, writer.write_all_vectored(&pieces)).await
            }
            3 => Some(writer.queue(bytes)),
            4 => Some(writer.queue(bytes).and(within(patience, writer.drain()).await.unwrap_or(Ok(())))),
            _ => Some(writer.queue(bytes).and(writer.flush().await)),
        };
        result.transpose().unwrap();
    }
}

async fn read(mut reader: Reader, steps: Vec<Step>, total: usize) -> Vec<u8> {
    let (mut received, mut held) = (Vec::new(), Vec::new());
    for &(call, len, patience) in steps.iter().cycle() {
        let mut buf = vec![0; len.min(total - received.len())];
        let count = match call {
            _ if buf.is_empty() => break,
            0 => within(patience, reader.read(&mut buf)).await,
            1 => within(patience, reader.read_exact(&mut buf)).await.map(|result| result.map(|()| len)),
            2 => within(patience, reader.read_until(len as u8, &mut received)).await.map(|result| result.map(|_| 0)),
            3 => within(patience, reader.peek(&mut buf))
                .await
                .inspect(|result| reader.consume(*result.as_ref().unwrap())),
            _ => within(patience, reader.recv()).await.map(|result| {
                let bytes = result?.unwrap();
                received.extend_from_slice(&bytes);
                held.extend((call == 5).then_some(bytes));
                Ok(0)
            }),
        };
        received.extend(buf.iter().take(count.transpose().unwrap().unwrap_or(0)));
    }
    assert!(reader.recv().await.unwrap().is_none());
    received
}

fn simulation(seed: u32, entries: u32, buffers: usize, size: usize) -> Simulation {
    let passing = [OpKind::Recv, OpKind::Send].into_iter().flat_map(|kind| [(kind, libc::EINTR), (kind, libc::EAGAIN)]);
    let faults = passing.fold(Faults::harmless(), |faults, (kind, errno)| faults.fail(kind, errno, 0.03));
    let faults = faults.fail(OpKind::Accept, libc::ECONNABORTED, 0.2).fail_enter(libc::EBUSY, 0.02);
    let simulation = Simulation::new().builder(IoLoop::builder().entries(entries).recv_buffers(buffers, size));
    // The kernel's sockets have multishot receives and splices, which simulated ones lack.
    let simulation = simulation.real_network(!seed.is_multiple_of(4));
    // Without faults too, as they rule out multishot receives.
    if seed.is_multiple_of(3) { simulation } else { simulation.faults(faults) }.seeds(seed.into()..u64::from(seed) + 1)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn every_byte_arrives_once_and_in_order_and_all_is_returned(
        plans in prop::collection::vec((prop::sample::select(&KINDS[..]), steps(), steps(), any::<bool>()), 1..4),
        (seed, entries, buffers, size) in (any::<u32>(), 1..4u32, 1..5usize, prop::sample::select(&[16, 300, 32_768][..])),
    ) {
        with_deadline(|| simulation(seed, entries, buffers, size).run(async || {
            let transfers = plans.clone().into_iter().map(async |(kind, writes, reads, relayed)| {
                let ((mut reader, writer), total) = (connected(kind).await, writes.iter().map(|step| step.1).sum());
                if relayed {
                    let (far_end, mut relay) = connected(Kind::Tcp).await;
                    let mut source = std::mem::replace(&mut reader, far_end);
                    spawn(async move {
                        while within(3, copy(&mut source, &mut relay)).await.transpose().unwrap().is_none() {}
                    });
                }
                spawn(write(writer, writes));
                assert!(spawn(read(reader, reads, total)).await.unwrap() == pattern(total));
            });
            ringloop::future::gather(transfers).await;
            assert_all_returned(buffers).await;
        }));
    }

    #[test]
    fn every_connection_is_accepted_once(patience in prop::collection::vec(0..4usize, 1..5), count in 1..30u8, seed in any::<u32>()) {
        with_deadline(|| simulation(seed, 2, 2, 16).run(async || {
            let (listener, accepted) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Log::new());
            let addr = listener.local_addr().unwrap();
            for id in 0..count {
                spawn(async move { TcpStream::connect(addr).await.unwrap().write_all(&[id]).await.unwrap() });
            }
            // Only the first drops its calls without a last poll. If all did, they could pass one connection
            // round for ever.
            let acceptors = patience.iter().enumerate().map(async |(index, &patience)| {
                while accepted.len() < count.into() {
                    let mut accept = pin!(listener.accept());
                    let mut result = within(patience, &mut accept).await;
                    if result.is_none() && index > 0 && let Poll::Ready(late) = poll_once(&mut accept).await {
                        result = Some(late);
                    }
                    if let Some(connection) = result {
                        accepted.push(read_all(connection.unwrap().0.into_split().0).await[0]);
                    }
                }
            });
            ringloop::future::gather(acceptors).await;
            let mut ids = accepted.take();
            ids.sort_unstable();
            assert!(ids.into_iter().eq(0..count));
            drop(listener);
            assert_all_returned(2).await;
        }));
    }
}
