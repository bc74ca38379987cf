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

    #[inline(always)]
    pub(super) fn first(&self) -> Option<Datagram<'_>> {
        let (control_len, rest) = self.records.bytes().split_first_chunk()?;
        let (payload_len, rest) = rest.split_first_chunk()?;
        let (source, rest) = rest.split_first_chunk()?;
        let (control, rest) = rest.split_at(u32::from_ne_bytes(*control_len) as usize);
        Some(Datagram { source, control, payload: &rest[..u32::from_ne_bytes(*payload_len) as usize] })
    }

    #[inline(always)]
    pub(super) fn remove_first(&mut self) {
        if let Some(Datagram { control, payload, .. }) = self.first() {
            self.records.consume(HEADER + control.len() + payload.len());
            self.count -= 1;
        }
    }
}
