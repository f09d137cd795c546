//! The HTTP subsystem's data, its messages, and the trait through which its states do I/O.

pub(super) struct Http {
    pub(super) io: Box<dyn HttpIo>,
    pub(super) stop_delay: std::time::Duration,
}

/// Every connection has ended. It is the answer to [`HttpIo::drain`].
#[derive(Debug)]
pub(super) struct Drained;

/// The I/O on the HTTP port. No call waits for the network.
#[cfg_attr(test, mockall::automock)]
pub(super) trait HttpIo: Send {
    /// Starts to accept connections, and to watch the TLS certificate's files. A change reaches the
    /// states as the framework's `Event::FileChanged`, and not as a message. They then wait for
    /// `CERTIFICATE_RELOAD_DELAY`, and call `reload_certificate`.
    fn serve(&mut self);
    /// Reads the certificate's files again. If they are invalid, the old certificate stays in use.
    fn reload_certificate(&self);
    /// Closes the port and ends long polls. Sends `Drained` when the last connection has ended.
    fn drain(&self);
}
