//! Encrypts event bodies for topics that have `encrypt_to`. Ingest replaces the body with a file in
//! the age format (age-encryption.org) before the event reaches the log, and only the holders of
//! the private keys can read it.

use std::io::Write;

use age::Encryptor;

use crate::model::{ENCRYPTED_HEADER, Invalid, RecordBuilder, limits, parse_recipient};

/// How much of a body is encrypted before the task yields to others.
const PIECE_BYTES: usize = 256 << 10;

/// Checks the keys of an `encrypt_to` setting.
pub(super) fn check_keys(keys: &[String]) -> Result<(), Invalid> {
    encryptor(keys).map(drop)
}

fn encryptor(keys: &[String]) -> Result<Encryptor, Invalid> {
    Invalid::unless(
        keys.len() <= limits::ENCRYPTION_RECIPIENTS,
        "encrypt_to",
        format!("must have at most {} keys", limits::ENCRYPTION_RECIPIENTS),
    )?;
    // The error does not quote the key, which may be a private key that was given by mistake.
    let unusable = |index| {
        Invalid::new(
            format!("encrypt_to[{index}]"),
            "is not a public key that starts with age1 or ssh-ed25519",
        )
    };
    let recipients = keys
        .iter()
        .enumerate()
        .map(|(index, key)| parse_recipient(key).ok_or_else(|| unusable(index)))
        .collect::<Result<Vec<_>, _>>()?;
    Encryptor::with_recipients(recipients.iter().map(|it| &**it))
        .map_err(|error| Invalid::new("encrypt_to", error))
}

/// Replaces the record's body with its encryption to `keys`, and adds a header that says so.
pub(super) async fn encrypt(record: &mut RecordBuilder, keys: &[String]) -> Result<(), Invalid> {
    let plain = record.take_body();
    let failed = |error| Invalid::new("encrypt_to", error);
    record.header(ENCRYPTED_HEADER, b"age");
    let mut writer = encryptor(keys)?.wrap_output(EncryptedBody(record)).map_err(failed)?;
    for (index, piece) in plain.chunks(PIECE_BYTES).enumerate() {
        if index > 0 {
            tokio::task::yield_now().await;
        }
        writer.write_all(piece).map_err(failed)?;
    }
    writer.finish().map(drop).map_err(failed)
}

/// Appends what is written to the record's body.
struct EncryptedBody<'a>(&'a mut RecordBuilder);

impl Write for EncryptedBody<'_> {
    fn write(&mut self, piece: &[u8]) -> std::io::Result<usize> {
        self.0.body(piece);
        Ok(piece.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}
