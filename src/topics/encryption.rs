//! Bodies as age files.

use std::io::Write;

use age::{Encryptor, Recipient};

use crate::model::{ENCRYPTED_HEADER, Invalid, RecordBuilder, limits};

/// Between two of these, other tasks get their turn.
const PIECE_BYTES: usize = 256 << 10;

#[allow(deprecated, reason = "these are the keys that people have")]
fn recipient(text: &str) -> Option<Box<dyn Recipient>> {
    match text.trim() {
        text if text.starts_with("ssh-ed25519 ") => {
            Some(Box::new(text.parse::<age::ssh::Recipient>().ok()?))
        }
        text if text.starts_with("age1pq1") => {
            Some(Box::new(text.parse::<age::pq::Recipient>().ok()?))
        }
        text => Some(Box::new(text.parse::<age::x25519::Recipient>().ok()?)),
    }
}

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
    // The text is left out, since it may be a private key that was given by mistake.
    let unusable = |at| {
        Invalid::new(
            format!("encrypt_to[{at}]"),
            "is not a public key that starts with age1 or ssh-ed25519",
        )
    };
    let recipients = keys
        .iter()
        .enumerate()
        .map(|(at, key)| recipient(key).ok_or_else(|| unusable(at)))
        .collect::<Result<Vec<_>, _>>()?;
    Encryptor::with_recipients(recipients.iter().map(|it| &**it))
        .map_err(|error| Invalid::new("encrypt_to", error))
}

pub(super) async fn encrypt(record: &mut RecordBuilder, keys: &[String]) -> Result<(), Invalid> {
    let (plain, failed) = (record.take_body(), |error| Invalid::new("encrypt_to", error));
    record.header(ENCRYPTED_HEADER, b"age");
    let mut sealing = encryptor(keys)?.wrap_output(EncryptedBody(record)).map_err(failed)?;
    for (at, piece) in plain.chunks(PIECE_BYTES).enumerate() {
        if at > 0 {
            tokio::task::yield_now().await;
        }
        sealing.write_all(piece).map_err(failed)?;
    }
    sealing.finish().map(drop).map_err(failed)
}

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
