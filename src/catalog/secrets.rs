//! Encrypts the changes that hold secrets, and switches the cluster from one secrets key to another. `stored.rs`
//! encrypts the rows of the catalog table.

use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;

use super::{Catalog, Change, ClusterCommand, Stamp, from_json, to_json};
use crate::model::{Entry, EntryKind, KeyId, Keyring, LogIndex, MissingKey, SecretsKey, Timestamp};

/// Starts an encrypted change, whose base64 then takes the place of the JSON.
const ENCRYPTED: u8 = b'~';

/// Splits the data after a change's stamp into the change's line and the audit record.
fn split_line(data: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(b'\n', data).map_or((data, &[]), |end| (&data[..end], &data[end + 1..]))
}

fn ciphertext(line: &[u8]) -> Option<Vec<u8>> {
    BASE64.decode(line.strip_prefix(&[ENCRYPTED])?).ok()
}

impl Change {
    pub(crate) fn has_secrets(&self) -> bool {
        matches!(
            self,
            Change::PutTopic { .. }
                | Change::PutSubscription { .. }
                | Change::RotateSecret { .. }
                | Change::PutSchedule { .. }
                | Change::PutUser { .. }
        )
    }
}

impl Catalog {
    /// Gives a catalog that is new, or has just been read from a checkpoint, this node's keys.
    pub(crate) fn with_keyring(self, keyring: Keyring) -> Result<Self, MissingKey> {
        keyring.require(self.secrets_key)?;
        Ok(Catalog { keyring, ..self })
    }

    pub(crate) fn keyring(&self) -> &Keyring {
        &self.keyring
    }

    /// The key that the cluster uses, if it has adopted one.
    pub(crate) fn secrets_key(&self) -> Option<KeyId> {
        self.secrets_key
    }

    /// A catalog never names a key that its keyring lacks.
    pub(super) fn cipher(&self) -> Option<Arc<SecretsKey>> {
        self.keyring.get(self.secrets_key?).ok().cloned()
    }

    /// The key without which `entry` cannot be applied.
    pub(crate) fn key_needed_by(entry: &Entry) -> Option<KeyId> {
        match entry.kind {
            EntryKind::Change => {
                Keyring::key_of(&ciphertext(split_line(Stamp::read(&entry.data)?.1).0)?)
            }
            EntryKind::Cluster => match from_json(&entry.data) {
                Ok(ClusterCommand::SecretsKey(id)) => Some(id),
                _ => None,
            },
            _ => None,
        }
    }

    /// Encodes the part of a change's entry that follows the stamp.
    pub(crate) fn encode_change(&self, change: &Change, audit_record: &[u8]) -> Vec<u8> {
        match self.cipher().filter(|_| change.has_secrets()) {
            Some(key) => {
                let line = BASE64.encode(key.encrypt(&to_json(change)));
                [&[ENCRYPTED], line.as_bytes(), b"\n", audit_record].concat()
            }
            None => change.encode(audit_record),
        }
    }

    /// Decodes the change that `entry` has in `data`, and returns it with its audit record.
    pub(super) fn read_change<'a>(
        &mut self,
        entry: &Entry,
        data: &'a [u8],
    ) -> Result<(Change, &'a [u8]), String> {
        let (line, audit_record) = split_line(data);
        let encrypted = ciphertext(line);
        let change: Change = match &encrypted {
            Some(it) => from_json(&self.keyring.decrypt(it)?)?,
            None => from_json(line)?,
        };
        // Its proposer had not yet applied the switch to the current key.
        if change.has_secrets()
            && encrypted.as_deref().and_then(Keyring::key_of) != self.secrets_key
        {
            self.compact_at_once(entry.id.index);
        }
        Ok((change, audit_record))
    }

    /// Makes the next seal write every row with the key `id`, and a compaction remove the older copies.
    pub(super) fn adopt_secrets_key(&mut self, at: LogIndex, id: KeyId) -> Result<(), MissingKey> {
        self.keyring.get(id)?;
        if !self.has_tables() || self.secrets_key.replace(id) == Some(id) {
            return Ok(());
        }
        self.accounts.users.mark_all();
        self.accounts.tokens.mark_all();
        self.schedules.all.mark_all();
        self.topics.select_mut(|_| true).for_each(|it| it.subscriptions.by_id.mark_all());
        self.stored_until = None;
        self.compact_at_once(at);
        Ok(())
    }

    fn compact_at_once(&mut self, at: LogIndex) {
        (self.compaction.removal, self.compaction.needed_since) = (at, Some(Timestamp(0)));
    }
}
