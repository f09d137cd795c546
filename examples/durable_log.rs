//! A durable log inside a program: storage and topics, with no port at all.
//!
//! The program stores two events, stops, starts again on the same folder, and reads them back.

use std::path::Path;

use nightdesk::actors::System;
use nightdesk::storage::{self, StorageConfig};
use nightdesk::topics::{self, TopicsConfig};
use nightdesk::{Error, NewTopic, Offset, Topics};

/// Starts the two subsystems. They stop in the opposite order when `system` stops.
async fn open(system: &System, folder: &Path) -> Result<Topics, Error> {
    let storage = storage::start(system, StorageConfig::on_disk(folder)).await?;
    topics::start_alone(system, &storage, TopicsConfig::default()).await
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // A real program names a permanent folder here.
    let folder = tempfile::tempdir()?;

    let system = System::new();
    let topics = open(&system, folder.path()).await?;
    topics.create(NewTopic::named("orders")).await?;
    // `publish` returns once the event is synced to disk.
    topics.publish("orders", "two coffees").await?;
    topics.publish("orders", "one tea").await?;
    system.stop().await?;

    let system = System::new();
    let topics = open(&system, folder.path()).await?;
    let page = topics.read("orders", Offset(0), 100).await?;
    for event in &page.events {
        println!("{}: {}", event.offset(), String::from_utf8_lossy(&event.body()));
    }
    assert_eq!(page.next, Offset(2));
    Ok(system.stop().await?)
}
