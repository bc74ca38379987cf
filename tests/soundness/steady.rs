use crate::allocator::allocations;
use crate::support::*;
use ringloop::{spawn, time};

#[test]
fn a_steady_echo_allocates_nothing_per_request() {
    for (size, with_timeout) in [(64, false), (64, true), (1024, false), (16 * 1024, false), (64 * 1024, false)] {
        run(async {
            let ((mut server, mut client), mut message) = (loopback_pair().await, pattern(size));
            spawn(async move {
                loop {
                    let next =
                        if with_timeout { time::timeout(DEADLINE, server.recv()).await? } else { server.recv().await };
                    let Some(buf) = next? else { return std::io::Result::Ok(()) };
                    server.send(buf).await?;
                }
            });
            let mut allocations_in_a_batch = async || {
                let before = allocations();
                for _ in 0..200 {
                    client.write_all(&message).await.and(client.read_exact(&mut message).await).unwrap();
                }
                allocations() - before
            };
            // The first batches fill the caches, and the way TCP cuts a large message varies.
            for _ in 0..20 {
                if allocations_in_a_batch().await == 0 {
                    return;
                }
            }
            panic!("every batch of {size}-byte requests allocated");
        });
    }
}

#[test]
fn a_task_takes_one_allocation_which_the_next_reuses_and_a_timer_or_a_yield_none() {
    run(async {
        let round = async || {
            let before = allocations();
            spawn(turns(3)).await.unwrap();
            assert!(poll_once(time::sleep(DEADLINE)).await.is_pending());
            allocations() - before
        };
        round().await;
        // Holds on to the block that the first round left.
        let mut kept = spawn(turns(3));
        (&mut kept).await.unwrap();
        assert_eq!([round().await, round().await], [1, 0]);
    });
}
