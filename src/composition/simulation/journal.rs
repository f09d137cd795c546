//! What the nodes log, counted. With `SIMULATION_LOG` set it is printed too.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Write;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

const EFFECTS: [(&str, &str); 6] = [
    ("truncations", "give way to the leader's"),
    ("torn ends", "the end of the log cannot be read"),
    ("logs set aside", "has been set aside"),
    ("repairs", "mended from a peer"),
    ("syncs", "has the sealed history"),
    ("changes of members", "changing the members"),
];

pub(super) type LogCounts = BTreeMap<&'static str, u64>;

#[derive(Default)]
struct LogLine {
    /// The tick, and the host whose turn it is.
    place: (u64, usize),
    counts: LogCounts,
}

thread_local! {
    static PAGE: RefCell<LogLine> = RefCell::default();
}

struct LogCounter;

impl Layer<Registry> for LogCounter {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, Registry>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            _ = write!(text, " {field}={value:?}")
        });
        EFFECTS
            .iter()
            .filter(|(_, words)| text.contains(words))
            .for_each(|(effect, _)| count(effect, 1));
        say(text);
    }
}

pub(super) fn begin() {
    static INSTALLED: std::sync::Once = std::sync::Once::new();
    let engine = std::env::var("SIMULATION_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(LevelFilter::OFF);
    let targets =
        Targets::new().with_target("nightdesk", LevelFilter::INFO).with_target("openraft", engine);
    INSTALLED.call_once(|| {
        tracing::subscriber::set_global_default(Registry::default().with(LogCounter).with(targets))
            .unwrap()
    });
    PAGE.set(LogLine { place: (0, 0), counts: EFFECTS.map(|(effect, _)| (effect, 0)).into() });
}

pub(super) fn turn(tick: u64, host: usize) {
    PAGE.with_borrow_mut(|it| it.place = (tick, host));
}

pub(super) fn say(text: impl std::fmt::Display) {
    if std::env::var_os("SIMULATION_LOG").is_some() {
        let (tick, host) = PAGE.with_borrow(|it| it.place);
        println!("{tick:5} n{host} {text}");
    }
}

pub(super) fn count(what: &'static str, by: u64) {
    PAGE.with_borrow_mut(|it| *it.counts.entry(what).or_default() += by);
}

pub(super) fn end() -> LogCounts {
    PAGE.take().counts
}
