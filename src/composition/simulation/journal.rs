//! Counts the faults of a simulation run and their effects, such as repairs, which it recognises in
//! the nodes' log lines. If `SIMULATION_LOG` is set, it also prints each line with its tick and
//! host. The counts are thread-local, because each run stays on one thread.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Write;

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::{Layer, Registry};

/// Each effect's name, and text that identifies the log line which reports it.
const EFFECTS: [(&str, &str); 6] = [
    ("truncations", "give way to the leader's"),
    ("torn log ends", "the end of the log cannot be read"),
    ("logs set aside", "has been set aside"),
    ("repairs", "repaired from a peer"),
    ("catch-ups", "has the sealed history"),
    ("changes of members", "changing the members"),
];

/// How often each fault or effect has occurred, by name.
pub(super) type LogCounts = BTreeMap<&'static str, u64>;

#[derive(Default)]
struct JournalState {
    /// The current tick, and the host whose turn it is.
    turn_label: (u64, usize),
    counts: LogCounts,
}

thread_local! {
    static JOURNAL: RefCell<JournalState> = RefCell::default();
}

/// A tracing layer that counts the `EFFECTS`, and passes every log line to `print_line`.
struct LogCounter;

impl Layer<Registry> for LogCounter {
    fn on_event(&self, event: &tracing::Event<'_>, _: Context<'_, Registry>) {
        let mut text = String::new();
        event.record(&mut |field: &Field, value: &dyn std::fmt::Debug| {
            _ = write!(text, " {field}={value:?}")
        });
        EFFECTS
            .iter()
            .filter(|(_, pattern)| text.contains(pattern))
            .for_each(|(effect, _)| count(effect, 1));
        print_line(text);
    }
}

/// Resets this thread's counts for a new run. If `SIMULATION_LOG` names a log level, openraft logs
/// at that level.
pub(super) fn begin_run() {
    static INSTALLED: std::sync::Once = std::sync::Once::new();
    let openraft_level = std::env::var("SIMULATION_LOG")
        .ok()
        .and_then(|level| level.parse().ok())
        .unwrap_or(LevelFilter::OFF);
    let targets = Targets::new()
        .with_target("nightdesk", LevelFilter::INFO)
        .with_target("openraft", openraft_level);
    INSTALLED.call_once(|| {
        tracing::subscriber::set_global_default(Registry::default().with(LogCounter).with(targets))
            .unwrap()
    });
    JOURNAL.set(JournalState {
        turn_label: (0, 0),
        counts: EFFECTS.map(|(effect, _)| (effect, 0)).into(),
    });
}

/// Sets the tick and the host with which later lines are labelled.
pub(super) fn set_turn(tick: u64, host: usize) {
    JOURNAL.with_borrow_mut(|it| it.turn_label = (tick, host));
}

/// Prints a line if `SIMULATION_LOG` is set.
pub(super) fn print_line(text: impl std::fmt::Display) {
    if std::env::var_os("SIMULATION_LOG").is_some() {
        let (tick, host) = JOURNAL.with_borrow(|it| it.turn_label);
        println!("{tick:5} n{host} {text}");
    }
}

pub(super) fn count(name: &'static str, by: u64) {
    JOURNAL.with_borrow_mut(|it| *it.counts.entry(name).or_default() += by);
}

/// Returns the counts of the run that has just ended.
pub(super) fn end_run() -> LogCounts {
    JOURNAL.take().counts
}
