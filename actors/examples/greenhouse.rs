//! A service of two subsystems: a thermostat, and a journal that it writes to.
//!
//! The journal starts first and therefore stops last. So it still writes the line that the
//! thermostat sends while stopping.

use std::io::{Stdout, Write};
use std::time::Duration;

use nightdesk_actors::{Address, Scope, System, Workers};
use nightdesk_states::statechart::*;

/// Prints lines on a worker thread, because writing may block.
struct Journal {
    out: Workers<Stdout>,
    address: Address<Journal>,
}

#[derive(Debug)]
enum Note {
    Line(&'static str),
    Written,
}

impl Subsystem for Journal {
    const NAME: &'static str = "journal";
    type Message = Note;
    fn initial(&mut self) -> Target<Self> {
        Idle.into()
    }
}

#[derive(Debug)]
struct Idle;

impl State<Journal> for Idle {
    type Parent = Top;
    fn handle(&mut self, event: Event<Note>, cx: &mut Context<Journal>) -> Outcome<Journal> {
        let Message(Note::Line(line)) = event else { return Parent(event) };
        let address = cx.subsystem.address.clone();
        cx.subsystem.out.run(move |out| {
            // A panic here would stop the whole System, in order.
            writeln!(out, "{line}").expect("the journal cannot be written");
            address.tell(Note::Written);
        });
        goto(Writing)
    }
}

#[derive(Debug)]
struct Writing;

impl State<Journal> for Writing {
    type Parent = Top;
    fn handle(&mut self, event: Event<Note>, _: &mut Context<Journal>) -> Outcome<Journal> {
        match event {
            Message(Note::Written) => goto(Idle),
            // Further lines, and a stop, wait until this write has finished.
            other => Postpone(other),
        }
    }
}

struct Thermostat(Address<Journal>);

#[derive(Debug)]
struct Degrees(i32);

impl Subsystem for Thermostat {
    const NAME: &'static str = "thermostat";
    type Message = Degrees;
    fn initial(&mut self) -> Target<Self> {
        Warm.into()
    }
}

#[derive(Debug)]
struct Warm;

impl State<Thermostat> for Warm {
    type Parent = Top;
    fn handle(
        &mut self,
        event: Event<Degrees>,
        _: &mut Context<Thermostat>,
    ) -> Outcome<Thermostat> {
        match event {
            Message(Degrees(..18)) => goto(Heating),
            Message(_) => Handled,
            other => Parent(other),
        }
    }
}

/// The heater is on. `exit` turns it off on every transition out of this state, on a stop, and on
/// `ExitAndPanic`. Only a Rust panic or `Panic` would skip it.
#[derive(Debug)]
struct Heating;

impl State<Thermostat> for Heating {
    type Parent = Top;
    fn enter(&mut self, cx: &mut Context<Thermostat>) {
        cx.subsystem.0.tell(Note::Line("heater on"));
        cx.timeout(Duration::from_secs(3600));
    }
    fn exit(&mut self, cx: &mut Context<Thermostat>) {
        cx.subsystem.0.tell(Note::Line("heater off"));
    }
    fn handle(
        &mut self,
        event: Event<Degrees>,
        _: &mut Context<Thermostat>,
    ) -> Outcome<Thermostat> {
        match event {
            Message(Degrees(21..)) => goto(Warm),
            Message(_) => Handled,
            Timeout => ExitAndPanic("an hour of heating has not warmed the house".into()),
            other => Parent(other),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let system = System::new();
    let journal = |scope: &Scope<Journal>| Journal {
        out: scope.workers("out", [std::io::stdout()]),
        address: scope.address().clone(),
    };
    let journal = system.actor().start(journal).await?;
    let thermostat = system.actor().start(move |_| Thermostat(journal.clone())).await?;
    // The optional argument is a number of further readings, which switch the heater off and on.
    let more: usize = std::env::args().nth(1).map_or(Ok(0), |it| it.parse())?;
    for degrees in [20, 17, 19, 22, 16].into_iter().chain([22, 16].into_iter().cycle().take(more)) {
        thermostat.send(Degrees(degrees)).await?;
    }
    Ok(system.stop().await?)
}
