//! The file system as storage sees it: the [`Disk`] and [`File`] traits. Besides the real
//! implementation there is one in memory, and tests have two that simulate power cuts and faults.

mod memory;
mod real;
#[cfg(test)]
pub(crate) mod recorded;
#[cfg(test)]
pub(crate) mod simulated;
mod traits;

pub(crate) use memory::MemoryDisk;
pub(crate) use real::RealDisk;

pub(super) use self::traits::is_full;
pub(crate) use self::traits::{Disk, File, Lock};
