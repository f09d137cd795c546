//! Stores a node's id, cluster and Raft vote. The files `vote-a` and `vote-b` are two full copies,
//! so that one survives a crash in the middle of an update. The file `identity` is a third copy
//! without the vote, which lets a node rejoin its cluster after it has lost both.

use super::error::Result;
use super::folder::{FileName, Folder, FolderListing};
use super::format::document::{self, StoredVote};
use crate::model::{Entropy, NodeId, NodeIdentity};

pub(super) const COPIES: [FileName; 2] = [FileName::Vote('a'), FileName::Vote('b')];

/// Reads one of the three files. `None` if it is missing or damaged.
pub(super) fn read(folder: &Folder, name: FileName) -> Result<Option<StoredVote>> {
    Ok(folder.read(name)?.and_then(|bytes| document::decode(&bytes)))
}

/// Returns the newer of the two copies, and rewrites any of the three files that disagrees with it.
/// A new node gets a random id. Fails if the folder has a log but none of the files is readable.
pub(super) fn recover(
    folder: &Folder,
    listing: &FolderListing,
    entropy: &Entropy,
) -> Result<StoredVote> {
    let copies = [read(folder, COPIES[0])?, read(folder, COPIES[1])?];
    let identity_file = read(folder, FileName::Identity)?;
    let new_node = StoredVote { node: NodeId(entropy()), ..StoredVote::default() };
    let stored_vote = match (copies.iter().flatten().max_by_key(|copy| copy.serial), &identity_file)
    {
        (Some(newest), _) => newest.clone(),
        // Both copies are lost. The node may have voted for anyone, so it must not vote again under
        // the same id.
        (None, Some(old @ StoredVote { identity: Some(identity), .. }))
            if old.has_other_voters() =>
        {
            tracing::warn!(
                "both copies of this node's vote are lost, so it joins again under a new id"
            );
            StoredVote {
                identity: Some(NodeIdentity { replaces: Some(old.node), ..identity.clone() }),
                abstaining: true,
                ..new_node
            }
        }
        // With no other voters, the node has cast no vote that its own log does not show.
        (None, Some(old)) => old.clone(),
        (None, None) if listing.segments.is_empty() && listing.checkpoints.is_empty() => new_node,
        (None, None) => {
            return Err(folder.damaged(COPIES[0], "neither it nor its copy, vote-b, can be read"));
        }
    };
    for (name, _) in
        COPIES.into_iter().zip(copies).filter(|(_, copy)| copy.as_ref() != Some(&stored_vote))
    {
        folder.replace(name, &document::encode(&stored_vote))?;
    }
    if identity_file
        .is_none_or(|it| (it.node, it.identity) != (stored_vote.node, stored_vote.identity.clone()))
    {
        write_identity(folder, &stored_vote)?;
    }
    Ok(stored_vote)
}

fn write_identity(folder: &Folder, stored_vote: &StoredVote) -> Result<()> {
    Ok(folder.replace(
        FileName::Identity,
        &document::encode(&StoredVote { vote: None, ..stored_vote.clone() }),
    )?)
}

/// Applies `change` to `stored_vote`, and durably writes the result.
pub(super) fn update(
    folder: &Folder,
    stored_vote: &mut StoredVote,
    change: impl FnOnce(&mut StoredVote),
) -> Result<()> {
    let old_identity = stored_vote.identity.clone();
    change(stored_vote);
    stored_vote.serial += 1;
    let written = write_copies(folder, stored_vote).and_then(|()| {
        if old_identity == stored_vote.identity {
            Ok(())
        } else {
            write_identity(folder, stored_vote)
        }
    });
    if written.is_err() {
        // A retry must see the identity change again, or it would skip the identity file.
        stored_vote.identity = old_identity;
    }
    written
}

fn write_copies(folder: &Folder, stored_vote: &StoredVote) -> Result<()> {
    let bytes = document::encode(stored_vote);
    // Overwrite in place, which needs fewer syncs than a rename. Each copy is synced before the
    // next is written, so a crash tears at most one.
    for name in COPIES {
        let file = folder.open(name)?;
        file.write(0, &bytes)?;
        file.set_len(bytes.len() as u64)?;
        file.sync()?;
    }
    Ok(())
}

#[cfg(test)]
#[test]
fn a_retry_after_a_failure_still_writes_the_identity_file() {
    use crate::model::{Authority, ClusterId, NodeIdentity};

    let directory = tempfile::tempdir().unwrap();
    let folder =
        Folder::claim(std::sync::Arc::new(super::RealDisk(directory.path().into()))).unwrap();
    COPIES.into_iter().for_each(|name| drop(folder.create(name).unwrap()));
    let mut stored_vote = StoredVote::default();
    let identity = NodeIdentity::new(Authority([1; 32]), ClusterId(1), String::new());
    let join = |it: &mut StoredVote| it.identity = Some(identity.clone());
    // A folder in the file's place makes the first try fail.
    let path = folder.describe(FileName::Identity);
    std::fs::create_dir_all(&path).unwrap();
    update(&folder, &mut stored_vote, join).unwrap_err();
    std::fs::remove_dir(&path).unwrap();
    update(&folder, &mut stored_vote, join).unwrap();
    assert!(std::path::Path::new(&path).is_file());
}
