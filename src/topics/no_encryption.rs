//! Replaces `encryption.rs` in a build without the `server` feature. It refuses, so that a topic
//! with `encrypt_to` never stores a plain body.

use crate::model::{Invalid, RecordBuilder};

pub(super) fn check_keys(_: &[String]) -> Result<(), Invalid> {
    Err(Invalid::new("encrypt_to", "needs a build of nightdesk with the `server` feature"))
}

pub(super) async fn encrypt(_: &mut RecordBuilder, keys: &[String]) -> Result<(), Invalid> {
    check_keys(keys)
}
