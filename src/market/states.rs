//! What is published, what is answered from the cache, and who is told.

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

const SWEEPING: &str = "sweep";
const HELD: FrameError =
    FrameError::of(ErrorCode::Conflict, "another identity holds this id; use random ids");
const FORBIDDEN: FrameError =
    FrameError::of(ErrorCode::Forbidden, "this credential is for other subjects");
const NO_REQUEST: FrameError =
    FrameError::of(ErrorCode::NotFound, "there is no such request; it may have expired");

type Cx<'a, 'b> = &'a mut Context<'b, Market>;

impl Subsystem for Market {
    const NAME: &'static str = "market";
    type Message = MarketMessage;

    fn initial(&mut self) -> Target<Self> {
        Empty.into()
    }
}

#[derive(Default)]
pub(super) struct Open {
    book: RecordTable,
    /// By subject and id.
    requests: BTreeMap<(Arc<str>, RecordKey), Arc<MarketRecord>>,
    audience: ListenerIndex,
    /// In all, and by the account of each sender.
    bytes: usize,
    shares: BTreeMap<Arc<str>, usize>,
    version: u64,
}

impl Requester {
    fn answer(&self, result: Result<(), FrameError>) {
        Outgoing::answer(self.reference.clone(), result)
            .into_iter()
            .for_each(|frame| self.member.line.send(frame));
    }

    /// After `ok`.
    fn replay<'a>(&self, records: impl Iterator<Item = &'a Arc<MarketRecord>>, now: Timestamp) {
        let mut records =
            Vec::from_iter(records.filter(|it| it.is_live(now) && self.member.pass.may_have(it)));
        records.sort_by_key(|it| it.version);
        self.answer(Ok(()));
        if !records.is_empty() {
            self.member
                .line
                .send(Outgoing::Cached(records.into_iter().map(Arc::downgrade).collect()));
        }
    }
}

impl Open {
    fn admit(&mut self, record: &Arc<MarketRecord>, is_old: bool, now: Timestamp) {
        let Insertion::New(old) = self.book.enter(record) else { return };
        old.inspect(|old| self.release(old));
        self.bytes += record.size();
        *self.shares.entry(record.sender.account()).or_default() += record.size();
        if record.offer.is_none() {
            self.requests.insert((record.subject.clone(), record.key()), record.clone());
        }
        for member in self.audience.of(record).into_iter().filter(|_| record.is_live(now)) {
            member.line.send(Outgoing::Record(record.clone(), is_old));
        }
    }

    fn release(&mut self, record: &MarketRecord) {
        self.bytes -= record.size();
        let account = record.sender.account();
        if self
            .shares
            .get_mut(&account)
            .is_some_and(|share| std::mem::replace(share, *share - record.size()) == record.size())
        {
            self.shares.remove(&account);
        }
        if record.offer.is_none() {
            self.requests.remove(&(record.subject.clone(), record.key()));
        }
    }

    fn sweep(&mut self, now: Timestamp) {
        while let Some(record) = self.book.expire(now) {
            self.release(&record);
            if self.book.under(&record.request).next().is_none() {
                self.audience.forget(&record.request);
            }
        }
    }

    fn subscribe(&mut self, asker: Requester, channel: Feed, now: Timestamp) {
        let (member, present) = (&asker.member, self.audience.channels(asker.member.number));
        match &channel {
            _ if present.is_some_and(|all| all.contains(&channel)) => return asker.answer(Ok(())),
            _ if present.is_some_and(|all| all.len() >= limits::SOCKET_SUBSCRIPTIONS) => {
                return asker.answer(Err(FrameError::new(
                    ErrorCode::Limit,
                    format!(
                        "a connection has at most {} subscriptions",
                        limits::SOCKET_SUBSCRIPTIONS
                    ),
                )));
            }
            Feed::Requests(pattern) if !member.pass.may_watch(pattern) => {
                return asker.answer(Err(FORBIDDEN));
            }
            Feed::Requests(pattern) => {
                let below = self
                    .requests
                    .range((pattern.stem().clone(), RecordKey::default())..)
                    .map(|(_, it)| it)
                    .take_while(|it| pattern.matches(&it.subject));
                asker.replay(
                    below.filter(|it| !self.audience.hears_requests(member.number, &it.subject)),
                    now,
                );
            }
            Feed::Offers(id) => {
                asker.replay(self.book.under(id).filter(|it| it.offer.is_some()), now)
            }
        }
        self.audience.subscribe(member, channel);
    }

    /// The subject and the buyer of an offer are those of its request, or of the offer that it renews.
    fn origin_of(
        &self,
        asker: &Requester,
        draft: &RecordDraft,
        now: Timestamp,
    ) -> Option<&Arc<MarketRecord>> {
        let Side::Offer { id, to } = &draft.side else { return None };
        let live = |key: &str| self.book.get(key).filter(|it| it.is_live(now));
        let origin = live(&draft.request)
            .or_else(|| live(&key(&draft.request, Some(id), &asker.member.pass.identity)))?;
        (asker.member.pass.may_use(&origin.subject)
            && to.as_ref().is_none_or(|to| to == origin.buyer.name()))
        .then_some(origin)
    }

    /// All that other nodes had under its id is known by now.
    fn publish(&mut self, asker: Requester, draft: RecordDraft, cx: Cx) {
        let (wall, sender) = (cx.wall(), asker.member.pass.identity.clone());
        let (now, origin) =
            (Timestamp::from(wall), self.origin_of(&asker, &draft, wall.into()).cloned());
        let RecordDraft { request, side, ttl, data } = draft;
        let (offer, subject, buyer) = match (side, origin) {
            (Side::Offer { id, .. }, Some(origin)) => {
                (Some(id), origin.subject.clone(), origin.buyer.clone())
            }
            (Side::Offer { .. }, None) => return asker.answer(Err(NO_REQUEST)),
            _ if self.book.is_held_against(&request, &sender) => return asker.answer(Err(HELD)),
            _ if self.book.under(&request).any(|it| it.offer.is_some() && it.is_live(now)) => {
                self.audience.await_offers(&asker.member, &request);
                return asker
                    .replay(self.book.under(&request).filter(|it| it.offer.is_some()), now);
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
        let old = self.book.get(&record.key());
        let (grows_by, share) = (
            record.size().saturating_sub(old.map_or(0, |it| it.size())),
            self.shares.get(&record.sender.account()).unwrap_or(&0),
        );
        if grows_by > 0
            && (self.bytes + grows_by > limits::MARKET_BYTES
                || share + grows_by > limits::MARKET_BYTES_PER_SENDER)
        {
            return asker.answer(Err(FrameError::of(
                ErrorCode::Limit,
                "there is no room for more live records; wait, or give them a shorter ttl",
            )));
        }
        let micros =
            wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as u64;
        self.version = micros.max(self.version + 1);
        record.version = self.version.max(old.map_or(0, |it| it.version + 1));
        if record.offer.is_none() {
            // Before any node has it, since an offer can overtake the store's answer.
            self.audience.await_offers(&asker.member, &record.request);
        }
        cx.subsystem.ledger.store(asker, record.into());
    }
}

fn unavailable(why: String) -> FrameError {
    FrameError::new(ErrorCode::Unavailable, format!("records are kept in a Redis {why}; try again"))
}

impl State<Market> for Open {
    type Parent = Top;

    fn handle(&mut self, event: Event<MarketMessage>, cx: Cx) -> Outcome<Market> {
        let now = cx.wall().into();
        self.sweep(now);
        match event {
            Message(MarketMessage::Order(asker, MarketCommand::Subscribe(channel))) => {
                self.subscribe(asker, channel, now)
            }
            Message(MarketMessage::Order(asker, MarketCommand::Unsubscribe(channel))) => {
                self.audience.unsubscribe(asker.member.number, &channel);
                asker.answer(Ok(()));
            }
            Message(MarketMessage::Order(asker, MarketCommand::Publish(draft))) => {
                match &draft.side {
                    Side::Request { subject } if !asker.member.pass.may_use(subject) => {
                        asker.answer(Err(FORBIDDEN))
                    }
                    _ if self.origin_of(&asker, &draft, now).is_some() => {
                        self.publish(asker, draft, cx)
                    }
                    _ => cx.subsystem.ledger.find(asker, draft),
                }
            }
            Message(MarketMessage::Found(asker, draft, Ok(records))) => {
                records.iter().for_each(|it| self.admit(it, true, now));
                self.publish(asker, draft, cx);
            }
            Message(MarketMessage::Found(asker, _, Err(why))) => {
                asker.answer(Err(unavailable(why)))
            }
            Message(MarketMessage::Stored(asker, record, Ok(PutResult::Stored))) => {
                asker.answer(Ok(()));
                self.admit(&record, false, now);
            }
            Message(MarketMessage::Stored(asker, record, refused)) => {
                if self.book.under(&record.request).next().is_none() {
                    self.audience.forget(&record.request);
                }
                asker.answer(Err(refused.map_or_else(unavailable, |_| HELD)));
            }
            Message(MarketMessage::Arrived(records, are_old)) => {
                records.iter().for_each(|it| self.admit(it, are_old, now))
            }
            Message(MarketMessage::Left(member)) => self.audience.leave(member),
            Timer(SWEEPING) if self.book.is_empty() => return goto(Empty),
            Timer(SWEEPING) => {}
            other => return Parent(other),
        }
        if !self.book.is_empty() && !cx.timer_is_running(SWEEPING) {
            cx.start_timer(SWEEPING, limits::MARKET_SWEEP_INTERVAL);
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

/// Nothing can expire, so it needs no timer.
#[derive(Debug)]
pub(super) struct Empty;

impl State<Market> for Empty {
    type Parent = Open;
}

#[derive(Debug)]
pub(super) struct Trading;

impl State<Market> for Trading {
    type Parent = Open;
}
