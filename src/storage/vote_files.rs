//! Who a node is and what it has promised: two copies, and a third with no promises.

use super::error::Result;
use super::folder::{FileName, Folder, FolderListing};
use super::format::document::{self, StoredVote};
use crate::model::{Entropy, NodeId, NodeIdentity};

pub(super) const COPIES: [FileName; 2] = [FileName::Vote('a'), FileName::Vote('b')];

pub(super) fn read(folder: &Folder, name: FileName) -> Result<Option<StoredVote>> {
    Ok(folder.read(name)?.and_then(|bytes| document::decode(&bytes)))
}

/// The newer of the two copies, which then stands in all.
pub(super) fn recover(
    folder: &Folder,
    listing: &FolderListing,
    entropy: &Entropy,
) -> Result<StoredVote> {
    let copies = [read(folder, COPIES[0])?, read(folder, COPIES[1])?];
    let (third, new) = (
        read(folder, FileName::Identity)?,
        StoredVote { node: NodeId(entropy()), ..StoredVote::default() },
    );
    let ballot = match (copies.iter().flatten().max_by_key(|copy| copy.serial), &third) {
        (Some(newest), _) => newest.clone(),
        // It may have promised anything, so it cannot be the same member.
        (None, Some(old @ StoredVote { identity: Some(identity), .. }))
            if old.has_other_voters() =>
        {
            tracing::warn!(
                "both copies of this node's vote are lost, so it joins again under a new id"
            );
            StoredVote {
                identity: Some(NodeIdentity { replaces: Some(old.node), ..identity.clone() }),
                abstaining: true,
                ..new
            }
        }
        // Alone it has promised nothing that its log does not show.
        (None, Some(old)) => old.clone(),
        (None, None) if listing.segments.is_empty() && listing.checkpoints.is_empty() => new,
        (None, None) => {
            return Err(folder.damaged(COPIES[0], "neither it nor its copy, vote-b, can be read"));
        }
    };
    for (name, _) in
        COPIES.into_iter().zip(copies).filter(|(_, copy)| copy.as_ref() != Some(&ballot))
    {
        folder.replace(name, &document::encode(&ballot))?;
    }
    if third.is_none_or(|it| (it.node, it.identity) != (ballot.node, ballot.identity.clone())) {
        write_identity(folder, &ballot)?;
    }
    Ok(ballot)
}

fn write_identity(folder: &Folder, ballot: &StoredVote) -> Result<()> {
    Ok(folder.replace(
        FileName::Identity,
        &document::encode(&StoredVote { vote: None, ..ballot.clone() }),
    )?)
}

pub(super) fn amend(
    folder: &Folder,
    ballot: &mut StoredVote,
    change: impl FnOnce(&mut StoredVote),
) -> Result<()> {
    let identity = ballot.identity.clone();
    change(ballot);
    ballot.serial += 1;
    let bytes = document::encode(ballot);
    // In place, which takes fewer syncs than a rename. A crash tears one copy at most.
    for name in COPIES {
        let file = folder.open(name)?;
        file.write(0, &bytes)?;
        file.set_len(bytes.len() as u64)?;
        file.sync()?;
    }
    if identity == ballot.identity { Ok(()) } else { write_identity(folder, ballot) }
}
