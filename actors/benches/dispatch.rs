//! Measures the framework's overhead per message. It compares a plain actor of the ractor library
//! with one of this crate's actors that has three levels of states. Each message passes from the
//! innermost state to the outermost before it is handled.

#![allow(missing_docs)]

use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use nightdesk_actors::{Reply, System};
use nightdesk_states::prelude::*;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::runtime::Builder;

/// The number of `Add` messages in one iteration.
const BURST: u64 = 1000;

#[derive(Debug)]
enum Sum {
    Add(u64),
    /// Answers with the sum so far, and resets it.
    Total(Reply<u64>),
}

impl Sum {
    fn apply(self, total: &mut u64) {
        match self {
            Sum::Add(n) => *total += n,
            Sum::Total(reply) => reply.send(std::mem::take(total)),
        }
    }
}

struct PlainRactor;

impl Actor for PlainRactor {
    type Msg = Sum;
    type State = u64;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Sum>, (): ()) -> Result<u64, ActorProcessingErr> {
        Ok(0)
    }

    async fn handle(
        &self,
        _: ActorRef<Sum>,
        sum: Sum,
        total: &mut u64,
    ) -> Result<(), ActorProcessingErr> {
        sum.apply(total);
        Ok(())
    }
}

struct Adder;
#[derive(Debug, Default)]
struct Outer(u64);
#[derive(Debug, Default)]
struct Middle;
#[derive(Debug)]
struct Leaf;

impl Subsystem for Adder {
    const NAME: &'static str = "adder";
    type Message = Sum;

    fn initial(&mut self) -> Target<Self> {
        Leaf.into()
    }
}

impl State<Adder> for Outer {
    type Parent = Top;

    fn handle(&mut self, event: Event<Sum>, _: &mut Context<Adder>) -> Outcome<Adder> {
        let Message(sum) = event else { return Parent(event) };
        sum.apply(&mut self.0);
        Handled
    }
}

impl State<Adder> for Middle {
    type Parent = Outer;
}

impl State<Adder> for Leaf {
    type Parent = Middle;
}

/// Sends one burst of messages, and waits until the actor has handled them all.
async fn burst(send: impl Fn(Sum) -> bool) {
    let (reply, total) = Reply::channel();
    assert!((0..BURST).all(|_| send(Sum::Add(1))) && send(Sum::Total(reply)));
    assert_eq!(total.await, Some(BURST));
}

fn dispatch(criterion: &mut Criterion) {
    let builders = [
        ("one thread", Builder::new_current_thread()),
        ("two threads", Builder::new_multi_thread()),
    ];
    for (name, mut builder) in builders {
        let runtime = builder.worker_threads(1).enable_time().build().expect("a runtime");
        let (bare, _) = runtime.block_on(Actor::spawn(None, PlainRactor, ())).expect("an actor");
        let ours = runtime.block_on(async { System::new().actor().start(|_| Adder).await });
        let ours = ours.expect("an actor");

        let mut group = criterion.benchmark_group(name);
        group.throughput(Throughput::Elements(BURST)).measurement_time(Duration::from_secs(4));
        group.bench_function("bare ractor", |bencher| {
            bencher.iter(|| runtime.block_on(burst(|sum| bare.send_message(sum).is_ok())));
        });
        group.bench_function("three levels of states", |bencher| {
            bencher.iter(|| runtime.block_on(burst(|sum| ours.try_send(sum).is_ok())));
        });
        group.finish();
    }
}

criterion_group!(benches, dispatch);
criterion_main!(benches);
