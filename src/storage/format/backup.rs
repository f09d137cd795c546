//! A backup: a mark, pieces of files, and a SHA-256 of all that.

use std::io::{self, Read};

use bytes::{Buf, BufMut, Bytes};
use ring::digest::{Context, SHA256};

use crate::model::{LogIndex, limits};
use crate::storage::folder::FileName;

/// For format 1 and for format 2, which a release that knows only the first must refuse.
const MARKS: [&[u8; 8]; 2] = [b"NDBAK001", b"NDBAK002"];
const HEADER_BYTES: usize = 13;

pub(crate) struct BackupWriter(Context);

impl BackupWriter {
    /// With the bytes that a backup starts with.
    pub(crate) fn new(level: u32) -> (Self, Bytes) {
        let mark = MARKS[usize::from(level > 1)];
        let mut writer = BackupWriter(Context::new(&SHA256));
        writer.0.update(mark);
        (writer, Bytes::from_static(mark))
    }

    /// The pieces of a file come together, in order.
    pub(crate) fn piece(&mut self, file: FileName, piece: Bytes) -> [Bytes; 2] {
        let (kind, number) = match file {
            FileName::Checkpoint(seal) => (1, seal.0),
            FileName::Index(first) => (2, first.0),
            FileName::Segment(first) => (3, first.0),
            _ => (0, 0),
        };
        let mut header = vec![kind];
        header.put_u64_le(number);
        header.put_u32_le(piece.len() as u32);
        self.0.update(&header);
        self.0.update(&piece);
        [header.into(), piece]
    }

    pub(crate) fn finish(mut self) -> Bytes {
        self.0.update(&[0; HEADER_BYTES]);
        [&[0; HEADER_BYTES][..], self.0.finish().as_ref()].concat().into()
    }
}

/// What `each` has been given is good only once this has succeeded.
pub(crate) fn read<E: From<io::Error>>(
    mut from: impl Read,
    mut each: impl FnMut(FileName, &[u8]) -> Result<(), E>,
) -> Result<(), E> {
    let wrong = |problem: &str| io::Error::new(io::ErrorKind::InvalidData, problem.to_owned());
    let mut fill = |out: &mut [u8]| match from.read_exact(out) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
            Err(wrong("the backup is cut short"))
        }
        read => read,
    };
    let (mut hash, mut mark, mut header, mut piece) =
        (Context::new(&SHA256), [0; 8], [0; HEADER_BYTES], Vec::new());
    fill(&mut mark)?;
    if !MARKS.contains(&&mark) {
        return Err(wrong("it is not a backup that this release can read").into());
    }
    hash.update(&mark);
    loop {
        fill(&mut header)?;
        hash.update(&header);
        let mut fields = &header[..];
        let (kind, number, len) =
            (fields.get_u8(), LogIndex(fields.get_u64_le()), fields.get_u32_le() as usize);
        let file = match kind {
            0 => break,
            1..=3 if len <= limits::PIECE_BYTES => {
                [FileName::Checkpoint, FileName::Index, FileName::Segment][usize::from(kind) - 1](
                    number,
                )
            }
            _ => return Err(wrong("the backup has been altered").into()),
        };
        piece.resize(len, 0);
        fill(&mut piece)?;
        hash.update(&piece);
        each(file, &piece)?;
    }
    let mut digest = [0; 32];
    fill(&mut digest)?;
    if digest != hash.finish().as_ref() || fill(&mut [0]).is_ok() {
        return Err(wrong("the backup has been altered").into());
    }
    Ok(())
}
