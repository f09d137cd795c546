//! The HTTP subsystem's data, its messages, and the trait through which its states do I/O.

pub(super) struct Http {
    pub(super) port: Box<dyn HttpIo>,
}

#[derive(Debug)]
pub(super) struct Drained;

/// A call only enqueues.
#[cfg_attr(test, mockall::automock)]
pub(super) trait HttpIo: Send {
    fn serve(&mut self);
    /// Reads the certificate's files again. If they are bad, the old one stays.
    fn reload(&self);
    /// Closes the port, releases long polls, and answers `Drained` when the last request is done.
    fn drain(&self);
}
