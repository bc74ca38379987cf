//! The one policy: which transfers go through the ring and which are direct calls, with every threshold and cost.

/// After reads have twice in a row found nothing there already, this many wait before they try. A reply to a request
/// is never there at once, and the wait costs no system call of its own.
pub(super) const READS_THAT_WAIT_FIRST: u8 = 16;

/// Datagram sockets. A plain receive or send is a direct call, which leaves an unwanted datagram in the kernel and
/// gives each send its own result. The send queue uses `sendmmsg`, as the ring cannot keep sends in order without
/// letting one failure cancel the rest. Reading ahead uses the ring, by the rule here.
pub(crate) mod datagrams {
    /// From this size, the second copy that reading ahead makes costs more than the system call that it saves.
    const LARGE: usize = 16 * 1024;
    /// A socket stops reading ahead once it holds this much.
    const MOST_HELD: usize = 256 * 1024;
    /// A long queue is sent in steps of about this many datagrams, with a turn of the loop in between.
    pub(crate) const SENT_PER_TURN: u64 = 1024;

    /// What a socket that reads ahead last got.
    #[derive(Clone, Copy, PartialEq, Debug)]
    pub(crate) enum Seen {
        Nothing,
        /// A datagram of this size.
        Datagram(usize),
        /// A receive in the ring ended with nothing, as when other sockets had taken every buffer.
        Setback,
    }

    /// Whether a socket that reads ahead, and holds `held` bytes, should have the ring receive its next datagram.
    #[inline]
    pub(crate) fn receives_in_ring(seen: Seen, held: usize) -> bool {
        held < MOST_HELD && matches!(seen, Seen::Nothing | Seen::Datagram(..LARGE))
    }

    #[test]
    fn small_datagrams_are_read_ahead_until_enough_is_held() {
        for (seen, held, in_ring) in [
            (Seen::Nothing, 0, true),
            (Seen::Datagram(0), 0, true),
            (Seen::Datagram(LARGE - 1), MOST_HELD - 1, true),
            (Seen::Datagram(LARGE), 0, false),
            (Seen::Datagram(64), MOST_HELD, false),
            (Seen::Setback, 0, false),
        ] {
            assert_eq!(receives_in_ring(seen, held), in_ring, "{seen:?} with {held} bytes held");
        }
    }
}
