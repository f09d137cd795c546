//! A file wrapper that never fails for lack of disk space, used for the table of dedupe keys.
//!
//! A write, resize or sync that hits a full disk is queued in memory, and is retried in order at
//! the next such call. The bytes on disk are therefore always an earlier state of the file. A sync
//! can report success before the data is durable, so this is only safe for a cache that can be
//! rebuilt.

use std::collections::VecDeque;
use std::io;

use parking_lot::Mutex;

use super::disk::{File, is_full};

/// Reads and `len` see the queued operations as if they had been done.
pub(super) struct DeferredFile {
    file: Box<dyn File>,
    /// The operations that have not reached `file` yet, oldest first.
    queue: Mutex<VecDeque<DeferredWrite>>,
}

enum DeferredWrite {
    /// A byte position, and the bytes to write there.
    Write(u64, Vec<u8>),
    SetLen(u64),
    Sync,
}

impl DeferredFile {
    pub(super) fn new(file: Box<dyn File>) -> Self {
        DeferredFile { file, queue: Mutex::default() }
    }

    /// Queues `operation`, then runs the queue until it is empty or the disk is full.
    fn submit(&self, operation: DeferredWrite) -> io::Result<()> {
        let mut queue = self.queue.lock();
        queue.push_back(operation);
        while let Some(operation) = queue.front() {
            let result = match operation {
                DeferredWrite::Write(position, bytes) => self.file.write(*position, bytes),
                DeferredWrite::SetLen(len) => self.file.set_len(*len),
                DeferredWrite::Sync => self.file.sync(),
            };
            if result.as_ref().is_err_and(is_full) {
                break;
            }
            queue.pop_front();
            result?;
        }
        Ok(())
    }
}

impl File for DeferredFile {
    fn len(&self) -> io::Result<u64> {
        let queue = self.queue.lock();
        Ok(queue.iter().fold(self.file.len()?, |len, operation| match operation {
            DeferredWrite::Write(position, bytes) => len.max(position + bytes.len() as u64),
            DeferredWrite::SetLen(len) => *len,
            DeferredWrite::Sync => len,
        }))
    }

    fn read(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        let queue = self.queue.lock();
        let len = out.len();
        if queue.is_empty() {
            drop(queue);
            return self.file.read(position, out);
        }
        // Converts a position in the file to an index into `out`, clamped to its bounds.
        let index_in_out = |at: u64| (at.saturating_sub(position) as usize).min(len);
        let (on_disk, past_end) = out.split_at_mut(index_in_out(self.file.len()?));
        past_end.fill(0);
        if !on_disk.is_empty() {
            self.file.read(position, on_disk)?;
        }
        for operation in &*queue {
            match operation {
                DeferredWrite::Write(at, bytes) => {
                    let new = bytes.iter().skip(position.saturating_sub(*at) as usize);
                    out[index_in_out(*at)..].iter_mut().zip(new).for_each(|(old, new)| *old = *new);
                }
                DeferredWrite::SetLen(len) => out[index_in_out(*len)..].fill(0),
                DeferredWrite::Sync => {}
            }
        }
        Ok(())
    }

    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.submit(DeferredWrite::Write(position, bytes.into()))
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.submit(DeferredWrite::SetLen(len))
    }

    fn sync(&self) -> io::Result<()> {
        self.submit(DeferredWrite::Sync)
    }
}
