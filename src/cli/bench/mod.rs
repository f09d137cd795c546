//! The `nightdesk bench` commands, which put load on a running node or cluster and print
//! measurements. This file has the subcommands and the helpers that they share. Every benchmark is
//! bounded, and stops by itself.

mod market;
mod measure;
mod topics;

use self::measure::{Latencies, duration, join_all, timed_progress_bar};
use super::client::ApiClient;
use super::{Result, output};

#[derive(clap::Subcommand)]
pub(super) enum BenchCommand {
    /// Measure ingest: each sender waits for an answer before it sends its next event
    Ingest(topics::IngestBench),
    /// Measure ingest and delivery, with a subscriber in this process
    Delivery(topics::DeliveryBench),
    /// Send events, and then read pages of them at random
    #[command(visible_alias = "reads")]
    Read(topics::IngestBench),
    /// Measure the market: transaction time (ATT), buyer and supplier capacity (BCP, SCP),
    /// transactions a second (TPS) and memory (MEM)
    Market(market::MarketBench),
}

impl BenchCommand {
    pub(super) async fn run(self, client: ApiClient) -> Result {
        rlimit::increase_nofile_limit(super::serve::MAX_OPEN_FILES)?;
        let report = match self {
            BenchCommand::Ingest(load) => load.run(&client, topics::AfterIngest::Nothing).await,
            BenchCommand::Read(load) => load.run(&client, topics::AfterIngest::Read).await,
            BenchCommand::Delivery(it) => {
                it.load.run(&client, topics::AfterIngest::Deliver(it.listen)).await
            }
            BenchCommand::Market(market) => market.run(&client).await,
        };
        output::record(&report?, client.json)
    }
}
