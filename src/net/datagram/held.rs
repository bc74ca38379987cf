//! Datagrams that were read ahead and wait for a caller, packed end to end so that a small one takes little memory.

use super::byte_queue::ByteQueue;
use crate::sys::message::Datagram;

/// Before each datagram's source, control messages and payload stand their three lengths.
type Lengths = [[u8; 4]; 3];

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
        let lengths: Lengths = [source, control, payload].map(|part| (part.len() as u32).to_ne_bytes());
        self.records.push([lengths.as_flattened(), source, control, payload]);
        self.count += 1;
    }

    /// Shows the oldest datagram to `read`, and removes it if `consume`.
    #[inline]
    pub(super) fn read<T>(&mut self, consume: bool, read: impl FnOnce(Datagram<'_>) -> T) -> Option<T> {
        let lengths: &Lengths = self.records.bytes().as_chunks().0.first_chunk()?;
        let [source_len, control_len, payload_len] = lengths.map(|len| u32::from_ne_bytes(len) as usize);
        let (source, rest) = self.records.bytes()[size_of::<Lengths>()..].split_at(source_len);
        let (control, rest) = rest.split_at(control_len);
        let output = read(Datagram { source, control, payload: &rest[..payload_len] });
        if consume {
            self.records.consume(size_of::<Lengths>() + source_len + control_len + payload_len);
            self.count -= 1;
        }
        Some(output)
    }
}
