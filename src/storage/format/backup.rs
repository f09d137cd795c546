//! Encodes and parses a backup. A backup consists of a magic string, pieces of checkpoint, index,
//! segment and table files, an all-zero piece header as the end marker, and a SHA-256 of all of that.

use std::io::{self, Read};

use bytes::{Buf, BufMut, Bytes};
use ring::digest::{Context, SHA256};

use crate::model::{LogIndex, limits};
use crate::storage::folder::FileName;

/// The magic strings of formats 1 and 2. They differ so that a release which knows only format 1
/// refuses a backup in format 2.
const MAGICS: [&[u8; 8]; 2] = [b"NDBAK001", b"NDBAK002"];
/// A piece's header: the kind of file (1 byte), the log index in its name (8), and the length (4).
const HEADER_BYTES: usize = 13;

/// Produces the bytes of a backup, and hashes them. The caller must output them in order.
pub(crate) struct BackupWriter(Context);

impl BackupWriter {
    /// Returns the writer and the first bytes of a backup at the format level `level`.
    pub(crate) fn new(level: u32) -> (Self, Bytes) {
        let magic = MAGICS[usize::from(level > 1)];
        let mut writer = BackupWriter(Context::new(&SHA256));
        writer.0.update(magic);
        (writer, Bytes::from_static(magic))
    }

    /// Returns the header and the data of the next piece. `file` must be a checkpoint, an index, a
    /// segment or a table file, and the pieces of one file must be passed consecutively and in order.
    pub(crate) fn piece(&mut self, file: FileName, piece: Bytes) -> [Bytes; 2] {
        let (kind, number) = match file {
            FileName::Checkpoint(seal) => (1, seal.0),
            FileName::Index(first) => (2, first.0),
            FileName::Segment(first) => (3, first.0),
            FileName::Table(number) => (4, number.0),
            _ => (0, 0),
        };
        let mut header = vec![kind];
        header.put_u64_le(number);
        header.put_u32_le(piece.len() as u32);
        self.0.update(&header);
        self.0.update(&piece);
        [header.into(), piece]
    }

    /// Returns the last bytes of the backup: the end marker and the SHA-256.
    pub(crate) fn finish(mut self) -> Bytes {
        self.0.update(&[0; HEADER_BYTES]);
        [&[0; HEADER_BYTES][..], self.0.finish().as_ref()].concat().into()
    }
}

/// Parses a backup, and calls `on_piece` with each piece and the file that it belongs to. The hash
/// is verified last, so the pieces can be trusted only once this function has returned `Ok`.
pub(crate) fn read<E: From<io::Error>>(
    mut source: impl Read,
    mut on_piece: impl FnMut(FileName, &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let invalid = |problem: &str| io::Error::new(io::ErrorKind::InvalidData, problem.to_owned());
    let mut read_exact = |out: &mut [u8]| match source.read_exact(out) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(invalid("the backup is cut short"))
        }
        read => read,
    };
    let mut hash = Context::new(&SHA256);
    let mut magic = [0; 8];
    let mut header = [0; HEADER_BYTES];
    let mut piece = Vec::new();
    read_exact(&mut magic)?;
    if !MAGICS.contains(&&magic) {
        return Err(invalid("it is not a backup that this release can read").into());
    }
    hash.update(&magic);
    loop {
        read_exact(&mut header)?;
        hash.update(&header);
        let mut fields = &header[..];
        let kind = fields.get_u8();
        let number = LogIndex(fields.get_u64_le());
        let len = fields.get_u32_le() as usize;
        let file = match kind {
            0 => break,
            1..=4 if len <= limits::PIECE_BYTES => {
                [FileName::Checkpoint, FileName::Index, FileName::Segment, FileName::Table]
                    [usize::from(kind) - 1](number)
            }
            _ => return Err(invalid("the backup has been altered").into()),
        };
        piece.resize(len, 0);
        read_exact(&mut piece)?;
        hash.update(&piece);
        on_piece(file, &piece)?;
    }
    let mut digest = [0; 32];
    read_exact(&mut digest)?;
    // The second test rejects any bytes after the digest.
    if digest != hash.finish().as_ref() || read_exact(&mut [0]).is_ok() {
        return Err(invalid("the backup has been altered").into());
    }
    Ok(())
}
