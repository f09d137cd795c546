//! The market's states. They hold this node's copy of the records (requests and offers), carry out
//! clients' commands, and send each record to the local clients that listen for it.
//!
//! Publishing has up to two round trips to the store that the nodes share. The first fetches what
//! other nodes have under the request's id (`Found`), and is skipped for an offer whose request is
//! known here. The second stores the new record (`Stored`), after which the client is answered.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::SystemTime;

use nightdesk_states::prelude::*;

use super::listeners::ListenerIndex;
use super::record::{MarketRecord, RecordDraft, RecordKey, Side, key};
use super::store::PutResult;
use super::table::{Insertion, RecordTable};
use super::{
    ErrorCode, Feed, FrameError, Market, MarketCommand, MarketMessage, Outgoing, Requester,
};
use crate::model::{Timestamp, limits};

/// The timer that removes expired records while no messages arrive.
const SWEEP_TIMER: &str = "sweep";
const ID_TAKEN: FrameError =
    FrameError::from_static(ErrorCode::Conflict, "another identity holds this id; use random ids");
const FORBIDDEN: FrameError =
    FrameError::from_static(ErrorCode::Forbidden, "this credential is for other subjects");
const NO_REQUEST: FrameError =
    FrameError::from_static(ErrorCode::NotFound, "there is no such request; it may have expired");

type Cx<'a, 'b> = &'a mut Context<'b, Market>;

impl Subsystem for Market {
    const NAME: &'static str = "market";
    type Message = MarketMessage;

    fn initial(&mut self) -> Target<Self> {
        Empty.into()
    }
}

/// The parent state, which holds all data and handles every message. Its children `Empty` and
/// `Trading` only show whether there are any records.
#[derive(Default)]
pub(super) struct Open {
    table: RecordTable,
    /// The requests in `table`, by subject and id, for the replay to a new subscriber.
    requests: BTreeMap<(Arc<str>, RecordKey), Arc<MarketRecord>>,
    listeners: ListenerIndex,
    /// The total size of the records.
    bytes: usize,
    /// The size of each sender's records, by its quota key.
    bytes_by_sender: BTreeMap<Arc<str>, usize>,
    /// The last version that this node generated. It only grows, even if the clock goes back.
    version: u64,
}

impl Requester {
    /// Sends the `ok` or `error` frame for the command, if it needs one.
    fn answer(&self, result: Result<(), FrameError>) {
        Outgoing::answer(self.reference.clone(), result)
            .into_iter()
            .for_each(|frame| self.client.outbox.send(frame));
    }

    /// Confirms the command, and then sends those of `records` that are live and that the client
    /// may receive, oldest first.
    fn replay<'a>(&self, records: impl Iterator<Item = &'a Arc<MarketRecord>>, now: Timestamp) {
        let mut records = Vec::from_iter(
            records.filter(|it| it.is_live(now) && self.client.grant.may_receive(it)),
        );
        records.sort_by_key(|it| it.version);
        self.answer(Ok(()));
        if !records.is_empty() {
            self.client
                .outbox
                .send(Outgoing::Cached(records.into_iter().map(Arc::downgrade).collect()));
        }
    }
}

impl Open {
    /// Adds a record and sends it to its listeners, unless it is already known or another buyer
    /// holds its id. `cached` tells the listeners that the record was not just published.
    fn insert(&mut self, record: &Arc<MarketRecord>, cached: bool, now: Timestamp) {
        let Insertion::New(old) = self.table.insert(record) else { return };
        old.inspect(|old| self.release(old));
        self.bytes += record.size();
        *self.bytes_by_sender.entry(record.sender.quota_key()).or_default() += record.size();
        if record.offer.is_none() {
            self.requests.insert((record.subject.clone(), record.key()), record.clone());
        }
        for client in self.listeners.recipients(record).into_iter().filter(|_| record.is_live(now))
        {
            client.outbox.send(Outgoing::Record(record.clone(), cached));
        }
    }

    /// Removes a record that has left `table` from the byte counts and from `requests`.
    fn release(&mut self, record: &MarketRecord) {
        self.bytes -= record.size();
        let quota_key = record.sender.quota_key();
        if self.bytes_by_sender.get_mut(&quota_key).is_some_and(|sender_bytes| {
            std::mem::replace(sender_bytes, *sender_bytes - record.size()) == record.size()
        }) {
            self.bytes_by_sender.remove(&quota_key);
        }
        if record.offer.is_none() {
            self.requests.remove(&(record.subject.clone(), record.key()));
        }
    }

    /// Removes the records whose time is up.
    fn sweep(&mut self, now: Timestamp) {
        while let Some(record) = self.table.pop_expired(now) {
            self.release(&record);
            if self.table.with_request_id(&record.request).next().is_none() {
                self.listeners.forget_request(&record.request);
            }
        }
    }

    /// Subscribes a client to `channel`, and replays the channel's live records to it.
    fn subscribe(&mut self, requester: Requester, channel: Feed, now: Timestamp) {
        let client = &requester.client;
        let subscribed = self.listeners.channels(requester.client.id);
        match &channel {
            _ if subscribed.is_some_and(|channels| channels.contains(&channel)) => {
                return requester.answer(Ok(()));
            }
            _ if subscribed
                .is_some_and(|channels| channels.len() >= limits::SOCKET_SUBSCRIPTIONS) =>
            {
                return requester.answer(Err(FrameError::new(
                    ErrorCode::Limit,
                    format!(
                        "a connection has at most {} subscriptions",
                        limits::SOCKET_SUBSCRIPTIONS
                    ),
                )));
            }
            Feed::Requests(pattern) if !client.grant.may_subscribe(pattern) => {
                return requester.answer(Err(FORBIDDEN));
            }
            Feed::Requests(pattern) => {
                let matching = self
                    .requests
                    .range((pattern.stem().clone(), RecordKey::default())..)
                    .map(|(_, it)| it)
                    .take_while(|it| pattern.matches(&it.subject));
                // Skip the requests that another of the client's subscriptions has delivered.
                requester.replay(
                    matching.filter(|it| {
                        !self.listeners.is_subscribed_to_subject(client.id, &it.subject)
                    }),
                    now,
                );
            }
            Feed::Offers(id) => requester
                .replay(self.table.with_request_id(id).filter(|it| it.offer.is_some()), now),
        }
        self.listeners.subscribe(client, channel);
    }

    /// Finds the live record from which an offer copies its subject and buyer: its request, or else
    /// the offer that it renews. Returns `None` if there is neither, if the supplier may not use
    /// the subject, if `to` names another buyer, or if `draft` is a request.
    fn origin_of(
        &self,
        requester: &Requester,
        draft: &RecordDraft,
        now: Timestamp,
    ) -> Option<&Arc<MarketRecord>> {
        let Side::Offer { id, to } = &draft.side else { return None };
        let live = |key: &str| self.table.get(key).filter(|it| it.is_live(now));
        let origin = live(&draft.request)
            .or_else(|| live(&key(&draft.request, Some(id), &requester.client.grant.identity)))?;
        (requester.client.grant.may_use(&origin.subject)
            && to.as_ref().is_none_or(|to| to == origin.buyer.name()))
        .then_some(origin)
    }

    /// Checks a draft, makes a record of it, and asks the store to save that. The caller must first
    /// have fetched other nodes' records under the id, unless `origin_of` finds a record.
    fn publish(&mut self, requester: Requester, draft: RecordDraft, cx: Cx) {
        let wall = cx.wall();
        let sender = requester.client.grant.identity.clone();
        let now = Timestamp::from(wall);
        let origin = self.origin_of(&requester, &draft, wall.into()).cloned();
        let RecordDraft { request, side, ttl, data } = draft;
        let (offer, subject, buyer) = match (side, origin) {
            (Side::Offer { id, .. }, Some(origin)) => {
                (Some(id), origin.subject.clone(), origin.buyer.clone())
            }
            (Side::Offer { .. }, None) => return requester.answer(Err(NO_REQUEST)),
            _ if self.table.is_reserved_by_other(&request, &sender) => {
                return requester.answer(Err(ID_TAKEN));
            }
            // A repeated request that has live offers gets those offers, and is not published.
            _ if self
                .table
                .with_request_id(&request)
                .any(|it| it.offer.is_some() && it.is_live(now)) =>
            {
                self.listeners.listen_for_offers(&requester.client, &request);
                return requester.replay(
                    self.table.with_request_id(&request).filter(|it| it.offer.is_some()),
                    now,
                );
            }
            (Side::Request { subject }, _) => (None, subject, sender.clone()),
        };
        let mut record = MarketRecord {
            request,
            offer,
            subject,
            buyer,
            sender,
            version: 0,
            expires: now.plus(ttl),
            data,
        };
        let old = self.table.get(&record.key());
        let grows_by = record.size().saturating_sub(old.map_or(0, |it| it.size()));
        let sender_bytes = self.bytes_by_sender.get(&record.sender.quota_key()).unwrap_or(&0);
        if grows_by > 0
            && (self.bytes + grows_by > limits::MARKET_BYTES
                || sender_bytes + grows_by > limits::MARKET_BYTES_PER_SENDER)
        {
            return requester.answer(Err(FrameError::from_static(
                ErrorCode::Limit,
                "live requests and offers are at their memory limit; wait, or use a shorter ttl",
            )));
        }
        let micros =
            wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        self.version = micros.max(self.version + 1);
        record.version = self.version.max(old.map_or(0, |it| it.version + 1));
        if record.offer.is_none() {
            // Listen before the request is stored, because an offer can arrive before the store's
            // answer does.
            self.listeners.listen_for_offers(&requester.client, &record.request);
        }
        cx.subsystem.io.store(requester, record.into());
    }
}

/// The error for a failure of the store. Only the Redis store can fail, and its `why` starts with
/// "that".
fn unavailable(why: String) -> FrameError {
    FrameError::new(ErrorCode::Unavailable, format!("records are kept in a Redis {why}; try again"))
}

impl State<Market> for Open {
    type Parent = Top;

    fn handle(&mut self, event: Event<MarketMessage>, cx: Cx) -> Outcome<Market> {
        let now = cx.wall().into();
        self.sweep(now);
        match event {
            Message(MarketMessage::Command(requester, MarketCommand::Subscribe(channel))) => {
                self.subscribe(requester, channel, now)
            }
            Message(MarketMessage::Command(requester, MarketCommand::Unsubscribe(channel))) => {
                self.listeners.unsubscribe(requester.client.id, &channel);
                requester.answer(Ok(()));
            }
            Message(MarketMessage::Command(requester, MarketCommand::Publish(draft))) => {
                match &draft.side {
                    Side::Request { subject } if !requester.client.grant.may_use(subject) => {
                        requester.answer(Err(FORBIDDEN))
                    }
                    _ if self.origin_of(&requester, &draft, now).is_some() => {
                        self.publish(requester, draft, cx)
                    }
                    _ => cx.subsystem.io.find(requester, draft),
                }
            }
            Message(MarketMessage::Found(requester, draft, Ok(records))) => {
                records.iter().for_each(|it| self.insert(it, true, now));
                self.publish(requester, draft, cx);
            }
            Message(MarketMessage::Found(requester, _, Err(why))) => {
                requester.answer(Err(unavailable(why)))
            }
            Message(MarketMessage::Stored(requester, record, Ok(PutResult::Stored))) => {
                requester.answer(Ok(()));
                self.insert(&record, false, now);
            }
            Message(MarketMessage::Stored(requester, record, failure)) => {
                if self.table.with_request_id(&record.request).next().is_none() {
                    self.listeners.forget_request(&record.request);
                }
                requester.answer(Err(failure.map_or_else(unavailable, |_| ID_TAKEN)));
            }
            Message(MarketMessage::Arrived(records, cached)) => {
                records.iter().for_each(|it| self.insert(it, cached, now))
            }
            Message(MarketMessage::Left(client_id)) => self.listeners.leave(client_id),
            Timer(SWEEP_TIMER) if self.table.is_empty() => return goto(Empty),
            Timer(SWEEP_TIMER) => {}
            other => return Parent(other),
        }
        if !self.table.is_empty() && !cx.timer_is_running(SWEEP_TIMER) {
            cx.start_timer(SWEEP_TIMER, limits::MARKET_SWEEP_INTERVAL);
            return goto(Trading);
        }
        Handled
    }
}

impl fmt::Debug for Open {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Open({} bytes)", self.bytes)
    }
}

/// There are no records, so the sweep timer does not run.
#[derive(Debug)]
pub(super) struct Empty;

impl State<Market> for Empty {
    type Parent = Open;
}

/// There are records, and the sweep timer runs.
#[derive(Debug)]
pub(super) struct Trading;

impl State<Market> for Trading {
    type Parent = Open;
}
