//! The fleet tip for a host's own store. Two copies of a price list get each revision at different
//! times, and yet always give the same answer.
//!
//! The register is in memory. With the URL of a Redis server as its argument, the program runs again
//! with the register there.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nightdesk::Error;
use nightdesk::actors::System;
use nightdesk::fleet::{
    self, Answer, Fleet, FleetConfig, FleetConsumer, FleetHandle, RedisServer, Register,
};
use serde::{Deserialize, Serialize};

/// The host's type of position. It is a name, like a commit's hash, and has no order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Revision(String);

/// The revisions that a copy can answer from, oldest first.
type Revisions = Vec<Revision>;

/// One copy of the store: the price of a coffee, in cents, at each revision that it retains.
#[derive(Clone, Default)]
struct PriceList(Arc<Mutex<Vec<(Revision, u32)>>>);

impl PriceList {
    fn prices(&self) -> MutexGuard<'_, Vec<(Revision, u32)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn price_at(&self, revision: &Revision) -> Option<u32> {
        self.prices().iter().find(|(it, _)| it == revision).map(|(_, price)| *price)
    }
}

impl FleetConsumer<Revisions> for PriceList {
    fn views(&self) -> Option<Revisions> {
        Some(self.prices().iter().map(|(revision, _)| revision.clone()).collect())
    }

    fn holds(&self, revision: &Revision) -> bool {
        self.price_at(revision).is_some()
    }
}

struct Replica {
    prices: PriceList,
    fleet: Fleet<Revisions>,
}

impl Replica {
    async fn start(
        system: &System,
        register: &Register<Revisions>,
        name: &str,
    ) -> Result<Self, Error> {
        let prices = PriceList::default();
        prices.prices().push((Revision("spring".into()), 300));
        let config = FleetConfig::default();
        let fleet = fleet::start(system, config, register.clone(), name, prices.clone()).await?;
        Ok(Replica { prices, fleet })
    }

    fn add(&self, revision: &str, price: u32) {
        self.prices.prices().push((Revision(revision.into()), price));
        self.fleet.store_changed();
    }

    /// Answers a request from the tip. `None` means that the caller should ask another copy.
    async fn price(&self) -> Result<Option<u32>, Error> {
        Ok(match fleet::answer(self.fleet.tip().await?, |tip| self.prices.holds(tip)) {
            Answer::At(tip) => self.prices.price_at(&tip),
            Answer::Alone => self.prices.prices().last().map(|(_, price)| *price),
            Answer::Behind => None,
        })
    }

    /// Waits until this copy has seen the tip at `revision`.
    async fn wait_for(&self, revision: &str) {
        while self.fleet.last_tip() != Some(Revision(revision.into())) {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

async fn run(register: Register<Revisions>) -> Result<(), Error> {
    let system = System::new();
    let fast = Replica::start(&system, &register, "fast").await?;
    let slow = Replica::start(&system, &register, "slow").await?;
    fast.wait_for("spring").await;
    slow.wait_for("spring").await;

    fast.add("summer", 350);
    let prices = [fast.price().await?, slow.price().await?];
    println!("  only one copy has the new price, so both answer {prices:?}");
    assert_eq!(prices, [Some(300); 2]);

    slow.add("summer", 350);
    slow.wait_for("summer").await;
    let prices = [fast.price().await?, slow.price().await?];
    println!("  both have it, so both answer {prices:?}");
    assert_eq!(prices, [Some(350); 2]);
    Ok(system.stop().await?)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    println!("in memory");
    run(Register::in_memory()).await?;
    if let Some(url) = std::env::args().nth(1) {
        println!("in Redis");
        let server = RedisServer::connect(&url).await?;
        // A name of its own for each run, since the last run's tip is still in Redis.
        run(Register::in_redis(&server, &format!("prices-{}", std::process::id()))).await?;
    }
    Ok(())
}
