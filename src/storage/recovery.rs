//! From a folder as a stop or a crash left it to a log that can be written.

use std::sync::Arc;

use super::archive::{Archive, Checkpoint, Checkpoints, read_contents};
use super::directory::Directory;
use super::disk::Disk;
use super::error::Result;
use super::folder::{FileName, Folder, Listing};
use super::format::document::{self, Ballot};
use super::format::frame::{Header, Place, Salt};
use super::keys::{KeyTable, RedbTable};
use super::segment::{Segment, byte_of};
use super::tail::Tail;
use super::writer::{BALLOTS, Writer};
use crate::catalog::Catalog;
use crate::model::{Entropy, LogIndex, NodeId};

pub(super) struct Recovered {
    pub(super) node: NodeId,
    /// As of the newer checkpoint. Consensus applies the tail again.
    pub(super) catalog: Catalog,
    pub(super) directory: Directory,
    pub(super) tail: Tail,
    pub(super) writer: Writer,
    pub(super) archive: Archive,
}

pub(super) fn recover(disk: Arc<dyn Disk>, entropy: Entropy) -> Result<Recovered> {
    load(Folder::claim(disk)?, entropy, None)
}

/// `keys` is the table, if that is open already.
pub(super) fn load(
    folder: Folder,
    entropy: Entropy,
    keys: Option<Arc<dyn KeyTable>>,
) -> Result<Recovered> {
    super::history::finish(&folder, &entropy)?;
    let mut listing = folder.list()?;
    let ballot = ballot(&folder, &listing, &entropy)?;
    if listing.segments.is_empty() && ballot.vote.is_none() {
        Segment::create(&folder, LogIndex(0), Salt(entropy() as u32))?;
        listing.segments.insert(LogIndex(0));
    }
    let (catalog, checkpoints) = checkpoints(&folder, &listing)?;
    let mut tail = Tail::after(catalog.applied());
    (tail.vote, tail.identity) = (ballot.vote, ballot.identity.clone());

    let mut sealed = Vec::new();
    for &first in listing.indexes.union(&listing.segments).take_while(|it| **it < tail.end().chunk)
    {
        if !listing.indexes.contains(&first) {
            return Err(folder.damaged(FileName::Index(first), "it is missing"));
        }
        sealed.push(read_contents(&folder, first)?);
    }

    let (segment, end, chain) = replay(&folder, &listing, &mut tail)?;
    // What a killed process left in the operating system's cache is about to be counted on.
    segment.sync()?;
    folder.sync()?;
    let hint = folder.read(FileName::Commit)?.and_then(|bytes| document::decode(&bytes));
    tail.committed = hint.filter(|id| tail.holds(*id));
    let node = ballot.node;
    let ends_in_a_seal = segment.first != tail.end().chunk;
    let mut writer = Writer::new(folder.clone(), entropy, ballot, segment, end, chain);
    if ends_in_a_seal {
        writer.begin(tail.end().chunk)?;
    }

    let keys = match keys {
        Some(open) => open,
        None => Arc::new(RedbTable::open(&folder, catalog.applied().map(|seal| seal.index))?),
    };
    let stamp = keys.stamp()?;
    let (archive, mut directory) = (Archive { keys, checkpoints, folder }, Directory::default());
    for contents in sealed {
        if contents.keys > 0 && Some(contents.last) > stamp {
            archive.recall_keys(&contents)?;
        }
        directory.add(contents);
    }
    Ok(Recovered { node, catalog, directory, tail, writer, archive })
}

/// The newer of the two copies, which then stands in both.
fn ballot(folder: &Folder, listing: &Listing, entropy: &Entropy) -> Result<Ballot> {
    let read = |name| Ok(folder.read(name)?.and_then(|bytes| document::decode::<Ballot>(&bytes)));
    let copies = BALLOTS.into_iter().map(read).collect::<Result<Vec<_>>>()?;
    let ballot = match copies.iter().flatten().max_by_key(|copy| copy.serial) {
        Some(newest) => newest.clone(),
        None if listing.segments.is_empty() => {
            Ballot { serial: 0, node: NodeId(entropy()), vote: None, identity: None }
        }
        None => {
            return Err(folder.damaged(BALLOTS[0], "neither it nor its copy, vote-b, can be read"));
        }
    };
    for (name, _) in
        BALLOTS.into_iter().zip(copies).filter(|(_, copy)| copy.as_ref() != Some(&ballot))
    {
        folder.replace(name, &document::encode(&ballot))?;
    }
    Ok(ballot)
}

fn checkpoints(folder: &Folder, listing: &Listing) -> Result<(Catalog, Checkpoints)> {
    let (mut intact, mut damage) = (Vec::new(), None);
    for &seal in listing.checkpoints.iter().rev().take(2) {
        let name = FileName::Checkpoint(seal);
        let file = folder.read(name)?.unwrap_or_default();
        match document::decode::<Catalog>(&file).filter(|catalog| catalog.tip() == seal) {
            Some(catalog) => intact.push((Checkpoint::of(&catalog, file.into()), catalog)),
            None => {
                tracing::warn!("{} is damaged, and is passed over", folder.describe(name));
                damage =
                    damage.or(Some(folder.damaged(name, "no checkpoint before it can stand in")));
            }
        }
    }
    if let Some(damage) =
        damage.filter(|_| intact.is_empty() && !listing.segments.contains(&LogIndex(0)))
    {
        return Err(damage);
    }
    let [newer, older] = [0, 1].map(|age| intact.get(age).and_then(|(it, _)| it.clone()));
    Ok((intact.into_iter().next().unwrap_or_default().1, Checkpoints { newer, older }))
}

/// Reads every frame after the checkpoint into `tail`. Gives the last segment, where its frames
/// end, and the last one's checksum.
fn replay(folder: &Folder, listing: &Listing, tail: &mut Tail) -> Result<(Segment, u64, u32)> {
    let known_end = folder.read(FileName::End)?.and_then(|bytes| document::decode::<Place>(&bytes));
    loop {
        let first = tail.end().chunk;
        if !listing.segments.contains(&first) {
            return Err(folder.damaged(FileName::Segment(first), "it is missing"));
        }
        let segment = Segment::open(folder, first)?;
        let (len, mut end, mut chain) = (segment.len()?, 0, 0);
        while tail.end().chunk == first
            && let Some((header, entry)) =
                segment.frame(end, len)?.filter(|(header, _)| header.chain == chain)
        {
            (end, chain) = (end + entry.framed_len() as u64, header.checksum);
            tail.push(entry);
            tail.written_before(header.id.index.next());
        }
        let (sealed, reached) = (tail.end().chunk != first, Place { chunk: first, position: end });
        let goes_on =
            listing.segments.last() > Some(&first) || known_end.is_some_and(|it| it.chunk > first);
        if sealed && goes_on {
            continue;
        }
        let rest = segment.read(end, (len - end) as usize)?;
        if goes_on || known_end > Some(reached) || was_synced_past(end, &rest, segment.salt) {
            let problem = format!("what was durable at byte {} cannot be read", byte_of(end));
            return Err(folder.damaged(FileName::Segment(first), problem));
        }
        if rest.iter().any(|byte| *byte != 0) {
            let aside = FileName::Cut(first, byte_of(end));
            folder.replace(aside, &rest)?;
            let (bytes, kept_in) = (rest.len(), folder.describe(aside));
            tracing::warn!(
                bytes,
                kept_in,
                "the log ends in a write that was cut short; going on without it"
            );
        }
        segment.cut(end)?;
        return Ok((segment, end, chain));
    }
}

/// Whether a frame in `rest` was written when what lies at `position` was already durable.
fn was_synced_past(position: u64, rest: &[u8], salt: Salt) -> bool {
    (0..rest.len()).filter_map(|at| Header::parse(&rest[at..], salt)).any(|it| it.synced > position)
}
