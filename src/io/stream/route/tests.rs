//! The routes, as tables.

use super::*;

const KIB: usize = 1024;
const STANDARD_SOCKET: StreamKind = StreamKind::Standard(Inherited::Socket);

fn load(jobs: usize) -> Load {
    Load { jobs, buffer_size: 32 * KIB, needs_ring: false }
}

fn slowed() -> Load {
    Load { needs_ring: true, ..load(1) }
}

fn after_large_message() -> ReadHistory {
    ReadHistory::default().after_receive(32 * KIB, load(1))
}

#[test]
fn the_kind_of_stream_chooses_its_reads() {
    for (kind, at_first, after_large) in [
        (StreamKind::Tcp, ReadRoute::Ring, ReadRoute::Direct),
        (StreamKind::Unix, ReadRoute::Ring, ReadRoute::Direct),
        (StreamKind::Packets, ReadRoute::Direct, ReadRoute::Direct),
        (StreamKind::Pipe, ReadRoute::Direct, ReadRoute::Direct),
        (STANDARD_SOCKET, ReadRoute::RingWhenReady, ReadRoute::RingWhenReady),
    ] {
        assert_eq!(ReadHistory::default().route(kind), at_first, "{kind:?}");
        assert_eq!(after_large_message().route(kind), after_large, "{kind:?}");
    }
}

#[test]
fn a_socket_leaves_the_ring_for_large_messages() {
    for (len, load, route) in [
        (64, load(1000), ReadRoute::Ring),
        (16 * KIB, load(64), ReadRoute::Ring),
        (30 * KIB, load(64), ReadRoute::Ring),
        (32 * KIB, load(1), ReadRoute::Direct),
        (4 * KIB, Load { buffer_size: 4 * KIB, ..load(1) }, ReadRoute::Direct),
        (32 * KIB, slowed(), ReadRoute::Ring),
    ] {
        assert_eq!(
            ReadHistory::default().after_receive(len, load).route(StreamKind::Tcp),
            route,
            "{len} B, {}",
            load.jobs
        );
    }
}

#[test]
fn small_reads_in_a_row_lead_back_to_the_ring() {
    let (large, small, fills_callers_slice) = ((64 * KIB, false), (64, true), (16 * KIB, true));
    for (reads, route) in [
        (&[small; 3][..], ReadRoute::Direct),
        (&[small; 4], ReadRoute::Ring),
        (&[small, small, small, large, small], ReadRoute::Direct),
        (&[fills_callers_slice; 9], ReadRoute::Direct),
        (&[(16 * KIB, false); 4], ReadRoute::Ring),
    ] {
        let read = |history: ReadHistory, &(len, in_place)| history.after_direct_read(len, in_place, load(64));
        assert_eq!(reads.iter().fold(after_large_message(), read).route(StreamKind::Tcp), route, "{reads:?}");
    }
}

#[test]
fn an_empty_pool_costs_one_direct_read() {
    let refused = ReadHistory::default().after_refusal();
    assert_eq!(refused.route(StreamKind::Tcp), ReadRoute::Direct);
    assert_eq!(refused.after_direct_read(64, false, load(1)).route(StreamKind::Tcp), ReadRoute::Ring);
}

#[test]
fn only_large_messages_are_spliced() {
    let after_its_tail = after_large_message().after_direct_read(7000, false, load(1));
    let after_small = after_its_tail.after_direct_read(64, false, load(1));
    for (history, kind, splices) in [
        (after_large_message(), StreamKind::Tcp, true),
        (after_large_message(), StreamKind::Unix, false),
        (after_its_tail, StreamKind::Tcp, true),
        (after_small, StreamKind::Tcp, false),
        (ReadHistory::default().after_refusal(), StreamKind::Tcp, false),
    ] {
        assert_eq!(history.favours_splice(kind), splices, "{history:?} {kind:?}");
    }
}

#[test]
fn sends() {
    use {SendRoute::*, ToSend::*};
    for (kind, what, len, load, is_first, route) in [
        (StreamKind::Tcp, Buffer, 64, load(2), true, Ring),
        (StreamKind::Tcp, Buffer, 64, load(1), true, Direct),
        (StreamKind::Tcp, Buffer, 64, load(1), false, Ring),
        (StreamKind::Tcp, Buffer, 16 * KIB, load(64), false, Ring),
        (StreamKind::Tcp, Buffer, 30 * KIB, load(64), false, Ring),
        (StreamKind::Tcp, Buffer, 32 * KIB, load(64), false, Direct),
        (StreamKind::Unix, Slice, WORTH_A_CALL - 1, load(64), false, Ring),
        (StreamKind::Unix, Slice, WORTH_A_CALL, load(64), false, Direct),
        (StreamKind::Tcp, Queued(1), 1 << 20, load(1), true, Ring),
        (StreamKind::Tcp, Queued(2), 64, load(64), false, Direct),
        (StreamKind::Tcp, QueuedWithRoom, 64, load(64), false, Direct),
        (StreamKind::Tcp, QueuedWithRoom, 1 << 20, slowed(), true, Ring),
        (StreamKind::Pipe, Buffer, 64, slowed(), false, Direct),
        (STANDARD_SOCKET, Slice, 64, load(2), true, Ring),
        (StreamKind::Standard(Inherited::Pipe), Slice, 64, load(1), true, Worker),
        (StreamKind::Standard(Inherited::Device), QueuedWithRoom, 64, load(1), true, Worker),
        (StreamKind::Standard(Inherited::File), Buffer, 1 << 20, load(1), true, Thread),
    ] {
        let chosen = send_route(kind, what, len, false, load, || is_first);
        assert_eq!(chosen, route, "{kind:?}, {what:?}, {len} B, {} jobs", load.jobs);
    }
}

#[test]
fn what_is_worth_a_copy_and_what_it_costs() {
    for (len, in_place, cost, copies_own, copies_shared) in [
        (64, false, 0, true, true),
        (WORTH_SHARING, false, 0, true, false),
        (WORTH_A_CALL - 1, false, 0, true, false),
        (WORTH_A_CALL, true, LARGE_TRANSFER_COST, false, false),
        (1 << 20, true, 4 * LARGE_TRANSFER_COST, false, false),
        (usize::MAX, true, 8 * LARGE_TRANSFER_COST, false, false),
    ] {
        assert_eq!((reads_in_place(StreamKind::Tcp, len), direct_cost(len)), (in_place, cost), "{len} B");
        assert_eq!([false, true].map(|is_shared| copies_into_queue(len, is_shared)), [copies_own, copies_shared]);
    }
    assert!(!reads_in_place(StreamKind::Packets, 64 * KIB), "a packet would be cut");
    for (len, block, leaves) in [(1, 128 * KIB, true), (16 * KIB, 128 * KIB, false), (1, 4 * KIB, false)] {
        assert_eq!(leaves_block(len, block), leaves, "{len} B in {block}");
    }
}
