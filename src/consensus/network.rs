//! Sends openraft's calls (appends, votes, snapshots and leadership transfers) to peers over the
//! peer network. `service.rs` answers them, and `wire.rs` defines their encoding.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::{BoxFuture, Either};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, StreamAppendError,
    StreamAppendResult, TransferLeaderRequest, TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, timeout};

use super::machine::StagedSnapshot;
use super::shared::GroupShared;
use super::status::ClusterStatus;
use super::types::RaftTypes;
use super::wire::{self, AppendAnswer, AppendCall, VoteCall, pack};
use super::writer::LogWriter;
use crate::model::{Member, NodeId, Vote, limits};
use crate::network::{CallKind, Channel};

/// Creates a [`PeerClient`] whenever openraft needs one.
pub(super) struct PeerClients(pub(super) Arc<GroupShared>);

/// Makes Raft calls to the peer `id`.
#[derive(Clone)]
pub(super) struct PeerClient {
    group: Arc<GroupShared>,
    id: NodeId,
    /// Heartbeats use the control connection, so that they never wait behind entries.
    append_channel: Channel,
}

impl RaftNetworkFactory<RaftTypes> for PeerClients {
    type Network = PeerClient;

    async fn new_client(&mut self, id: NodeId, _: &Member) -> PeerClient {
        PeerClient { group: self.0.clone(), id, append_channel: Channel::Bulk }
    }

    async fn new_heartbeat_client(&mut self, id: NodeId, _: &Member) -> PeerClient {
        PeerClient { group: self.0.clone(), id, append_channel: Channel::Control }
    }
}

fn unreachable(error: impl std::error::Error + 'static) -> Unreachable<RaftTypes> {
    Unreachable::new(&error)
}

impl PeerClient {
    /// Queues a call at once, and returns a future for its JSON answer.
    fn call<T: DeserializeOwned>(
        &self,
        channel: Channel,
        route: CallKind,
        parts: Vec<Bytes>,
    ) -> impl Future<Output = Result<T, Unreachable<RaftTypes>>> + use<T> {
        let answer = self.group.network.call(self.id, channel, route, parts);
        async { serde_json::from_slice(&answer.await.map_err(unreachable)?).map_err(unreachable) }
    }

    /// Queues an append at once. When the answer arrives, the future records whether the peer still
    /// accepts this leader, and whether the peer's disk is full.
    fn append(
        &self,
        request: AppendEntriesRequest<RaftTypes>,
    ) -> impl Future<Output = Result<AppendAnswer, Unreachable<RaftTypes>>> + use<> {
        let sent = Instant::now();
        let answer = self.call(
            self.append_channel,
            CallKind::Append,
            AppendCall::pack(
                request,
                ClusterStatus(self.group.clone()).lacks_leader_lease(),
                !LogWriter(self.group.clone()).majority_has_space(),
            ),
        );
        let group = self.group.clone();
        let id = self.id;
        async move {
            let appended = answer.await?;
            if !matches!(appended, AppendAnswer::HigherVote(_)) {
                group.follower_acks.send_modify(|it| it.record(id, sent));
            }
            let mut full_followers = group.full_followers.lock();
            if matches!(appended, AppendAnswer::Barely) {
                full_followers.insert(id)
            } else {
                full_followers.remove(&id)
            };
            Ok(appended)
        }
    }

    fn has_callers(&self) -> bool {
        let forwarded = self.group.last_forwarded.lock();
        forwarded.get(&self.id).is_some_and(|it| it.elapsed() < limits::FOLLOWER_CALLER_INTERVAL)
    }

    async fn request_vote(
        &self,
        route: CallKind,
        request: VoteRequest<RaftTypes>,
    ) -> Result<VoteResponse<RaftTypes>, RPCError<RaftTypes>> {
        Ok(self
            .call::<VoteCall>(Channel::Control, route, pack(&VoteCall::from(request), []))
            .await?
            .into())
    }
}

/// The total size of the data in the request's entries, not counting membership entries.
fn data_bytes(request: &AppendEntriesRequest<RaftTypes>) -> usize {
    let size = |entry: &openraft::Entry<_, _>| {
        if let openraft::EntryPayload::Normal(super::types::ProposedEntry { data, .. }) =
            &entry.payload
        {
            data.len()
        } else {
            0
        }
    };
    request.entries.iter().map(size).sum()
}

impl RaftNetworkV2<RaftTypes> for PeerClient {
    type SnapshotData = StagedSnapshot;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<RaftTypes>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<RaftTypes>, RPCError<RaftTypes>> {
        Ok(match self.append(request).await? {
            AppendAnswer::Durably | AppendAnswer::Barely => AppendEntriesResponse::Success,
            AppendAnswer::Conflict => AppendEntriesResponse::Conflict,
            AppendAnswer::HigherVote(vote) => AppendEntriesResponse::HigherVote(vote.into()),
        })
    }

    /// Pipelines appends: each is sent without waiting for earlier answers, up to
    /// `APPEND_WINDOW_BYTES` and `APPENDS_IN_FLIGHT`.
    ///
    /// The timeout for an answer is long, because a follower's slow disk is no reason to send the
    /// entries again. There must be a timeout, because the log cannot be purged while an append is
    /// in flight.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<
        's,
        Result<
            BoxStream<'s, Result<StreamAppendResult<RaftTypes>, RPCError<RaftTypes>>>,
            RPCError<RaftTypes>,
        >,
    >
    where
        S: Stream<Item = AppendEntriesRequest<RaftTypes>> + Send + Unpin + 'static,
    {
        let peer = &*self;
        let window = Arc::new(Semaphore::new(limits::APPEND_WINDOW_BYTES));
        let admitted = requests.then(move |request| {
            let permit = window
                .clone()
                .acquire_many_owned(data_bytes(&request).min(limits::APPEND_WINDOW_BYTES) as u32);
            async { (permit.await, request) }
        });
        let mut entries_sent_at = None::<Instant>;
        // Whether the last two appends with entries were less than `BUSY_APPEND_INTERVAL` apart.
        let mut is_busy = false;
        // Each request replaces this sender, which resolves the previous request's `superseded`.
        let mut _latest = None;
        let sent = admitted.map(move |(permit, request)| {
            let previous = request.prev_log_id;
            let last = request.entries.last().map(|entry| entry.log_id);
            if last.is_some() {
                is_busy = entries_sent_at
                    .replace(Instant::now())
                    .is_some_and(|it| it.elapsed() < limits::BUSY_APPEND_INTERVAL);
            }
            let (latest, superseded) = oneshot::channel::<()>();
            _latest = Some(latest);
            // An append with no entries only announces a commit, and so does the next append. So
            // while replication is busy, it waits for `COMMIT_LINGER`, and is skipped (`None`) if
            // another append follows in that time. A follower that has callers of its own gets it at once.
            let appended = match last.is_none() && is_busy && !peer.has_callers() {
                true => Either::Left(async move {
                    timeout(limits::COMMIT_LINGER, superseded).await.err()?;
                    Some(peer.append(request).await)
                }),
                false => Either::Right(peer.append(request).map(Some)),
            };
            async move {
                let appended =
                    timeout(limits::BULK_CHANNEL_TIMEOUT, appended).await.map_err(unreachable)?;
                let Some(appended) = appended.transpose()? else { return Ok(None) };
                drop(permit);
                Ok(Some(match (appended, previous) {
                    (AppendAnswer::Durably | AppendAnswer::Barely, _) => Ok(last.or(previous)),
                    (AppendAnswer::HigherVote(vote), _) => {
                        Err(StreamAppendError::HigherVote(vote.into()))
                    }
                    (AppendAnswer::Conflict, Some(previous)) => {
                        Err(StreamAppendError::Conflict(previous))
                    }
                    (AppendAnswer::Conflict, None) => {
                        return Err(unreachable(io::Error::other(
                            "a conflict at the start of the log",
                        ))
                        .into());
                    }
                }))
            }
        });
        let answers = sent
            .buffered(limits::APPENDS_IN_FLIGHT)
            .filter_map(|it| std::future::ready(it.transpose()));
        Box::pin(async { Ok(answers.boxed()) })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<RaftTypes>,
        _: RPCOption,
    ) -> Result<VoteResponse<RaftTypes>, RPCError<RaftTypes>> {
        self.request_vote(CallKind::Vote, request).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<RaftTypes>,
        _: RPCOption,
    ) -> Result<VoteResponse<RaftTypes>, RPCError<RaftTypes>> {
        self.request_vote(CallKind::PreVote, request).await
    }

    /// Sends only the checkpoint and the list of chunks. The peer downloads the chunks and the table files
    /// itself, and answers once it has installed the snapshot. Holding the checkpoint keeps those files.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<RaftTypes>,
        snapshot: SnapshotOf<RaftTypes, StagedSnapshot>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<RaftTypes>, StreamingError<RaftTypes>> {
        let checkpoint = snapshot
            .snapshot
            .checkpoint
            .ok_or_else(|| unreachable(io::Error::other("there is no checkpoint")))?;
        let chunks = self.group.store.chunks.summaries_for_snapshot(checkpoint.seal.index).await;
        let chunks =
            chunks.ok_or_else(|| unreachable(io::Error::other("this node lacks a chunk")))?;
        let head = wire::SnapshotCall { vote: vote.into(), chunks };
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            vote = self.call::<Vote>(Channel::Bulk, CallKind::Snapshot, pack(&head, [checkpoint.file.clone()])) => Ok(SnapshotResponse { vote: vote?.into() }),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<RaftTypes>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<RaftTypes>, RPCError<RaftTypes>> {
        let head = wire::HandOverCall {
            from: (*request.from_leader()).into(),
            to: *request.to_node_id(),
            last: request.last_log_id().copied().map(Into::into),
        };
        Ok(Ok(self.call(Channel::Control, CallKind::HandOver, pack(&head, [])).await?))
    }
}
