//! Datagrams that were read ahead and wait for a caller, packed end to end so that a small one takes little memory.

use super::byte_queue::ByteQueue;
use crate::sys::message::{Datagram, InetName};

/// A record is the length of the control messages, that of the payload, the source, and then those two.
const HEADER: usize = 2 * size_of::<u32>() + size_of::<InetName>();

#[derive(Default)]
pub(super) struct Held {
    records: ByteQueue,
    count: usize,
}

impl Held {
    #[inline]
    pub(super) fn count(&self) -> usize {
        self.count
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        self.records.bytes().len()
    }

    #[inline]
    pub(super) fn push(&mut self, Datagram { source, control, payload }: Datagram<'_>) {
        let record = self.records.append(HEADER + control.len() + payload.len());
        record.extend_from_slice(&(control.len() as u32).to_ne_bytes());
        record.extend_from_slice(&(payload.len() as u32).to_ne_bytes());
        record.extend_from_slice(source);
        if !control.is_empty() {
            record.extend_from_slice(control);
        }
        record.extend_from_slice(payload);
        self.count += 1;
    }

    /// Shows the oldest datagram to `read`, and removes it if `consume`.
    #[inline(always)]
    pub(super) fn read<T>(&mut self, consume: bool, read: impl FnOnce(Datagram<'_>) -> T) -> Option<T> {
        let (control_len, rest) = self.records.bytes().split_first_chunk()?;
        let (payload_len, rest) = rest.split_first_chunk()?;
        let (source, rest) = rest.split_first_chunk()?;
        let [control_len, payload_len] = [control_len, payload_len].map(|&len| u32::from_ne_bytes(len) as usize);
        let (control, payload) = rest[..control_len + payload_len].split_at(control_len);
        let output = read(Datagram { source, control, payload });
        if consume {
            self.records.consume(HEADER + control_len + payload_len);
            self.count -= 1;
        }
        Some(output)
    }
}
