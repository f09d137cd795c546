//! A file that never lacks room: what cannot be written waits in memory, in order, syncs too. So the
//! disk always has a state that the file once had. That suits a cache, and nothing else.

use std::collections::VecDeque;
use std::io;

use parking_lot::Mutex;

use super::disk::{File, is_full};

pub(super) struct DeferredFile {
    file: Box<dyn File>,
    waiting: Mutex<VecDeque<DeferredWrite>>,
}

enum DeferredWrite {
    Write(u64, Vec<u8>),
    SetLen(u64),
    Sync,
}

impl DeferredFile {
    pub(super) fn new(file: Box<dyn File>) -> Self {
        DeferredFile { file, waiting: Mutex::default() }
    }

    fn take(&self, step: DeferredWrite) -> io::Result<()> {
        let mut waiting = self.waiting.lock();
        waiting.push_back(step);
        while let Some(step) = waiting.front() {
            let done = match step {
                DeferredWrite::Write(position, bytes) => self.file.write(*position, bytes),
                DeferredWrite::SetLen(len) => self.file.set_len(*len),
                DeferredWrite::Sync => self.file.sync(),
            };
            if done.as_ref().is_err_and(is_full) {
                break;
            }
            waiting.pop_front();
            done?;
        }
        Ok(())
    }
}

impl File for DeferredFile {
    fn len(&self) -> io::Result<u64> {
        let waiting = self.waiting.lock();
        Ok(waiting.iter().fold(self.file.len()?, |len, step| match step {
            DeferredWrite::Write(position, bytes) => len.max(position + bytes.len() as u64),
            DeferredWrite::SetLen(len) => *len,
            DeferredWrite::Sync => len,
        }))
    }

    fn read(&self, position: u64, out: &mut [u8]) -> io::Result<()> {
        let (waiting, len) = (self.waiting.lock(), out.len());
        if waiting.is_empty() {
            drop(waiting);
            return self.file.read(position, out);
        }
        let place = |at: u64| (at.saturating_sub(position) as usize).min(len);
        let (there, beyond) = out.split_at_mut(place(self.file.len()?));
        beyond.fill(0);
        if !there.is_empty() {
            self.file.read(position, there)?;
        }
        for step in &*waiting {
            match step {
                DeferredWrite::Write(at, bytes) => {
                    let new = bytes.iter().skip(position.saturating_sub(*at) as usize);
                    out[place(*at)..].iter_mut().zip(new).for_each(|(old, new)| *old = *new);
                }
                DeferredWrite::SetLen(len) => out[place(*len)..].fill(0),
                DeferredWrite::Sync => {}
            }
        }
        Ok(())
    }

    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.take(DeferredWrite::Write(position, bytes.into()))
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.take(DeferredWrite::SetLen(len))
    }

    fn sync(&self) -> io::Result<()> {
        self.take(DeferredWrite::Sync)
    }
}
