//! The states of one order. They are an ordinary machine, and know nothing of the log.

use std::time::Duration;

use nightdesk::states::Registry;
use nightdesk::states::statechart::*;
use nightdesk::{Outbox, Publish};
use serde::{Deserialize, Serialize};
use serde_json::json;

pub struct Order {
    /// Such as `/orders/42`.
    pub key: String,
    pub outbox: Box<dyn Outbox>,
    pub time_to_pay: Duration,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Input {
    Place { cents: u64 },
    Pay,
    Charged,
    Declined,
    Ship,
}

machine! {
    subsystem Order("order", Input), start New, with(self, event, cx);

    #[derive(Serialize, Deserialize)]
    pub state New in Top {
        on {
            Message(Input::Place { cents }) => goto(AwaitingPayment).with_parent(Open { cents }),
            Message(_) => Stopped,
        }
    }
    #[derive(Default, Serialize, Deserialize)]
    pub state Open { cents: u64 } in Top {
        on {
            Message(Input::Ship) => Postpone(Message(Input::Ship)),
            Message(_) => Handled,
        }
    }
    #[derive(Serialize, Deserialize)]
    pub state AwaitingPayment in Open {
        enter { cx.timeout(cx.subsystem.time_to_pay) }
        on {
            Message(Input::Pay) => goto(Charging),
            Timeout => goto(Cancelled),
        }
    }
    #[derive(Serialize, Deserialize)]
    pub state Charging in Open {
        enter {
            let charge = json!({ "cents": cx.ancestors.get::<Open>().cents });
            cx.subsystem.outbox.publish(Publish::to("charges").path(&cx.subsystem.key).json(&charge));
        }
        on {
            Message(Input::Charged) => goto(Paid),
            Message(Input::Declined) => goto(AwaitingPayment),
        }
    }
    #[derive(Serialize, Deserialize)]
    pub state Paid in Open {
        on { Message(Input::Ship) => goto(Shipped) }
    }
    #[derive(Serialize, Deserialize)]
    pub state Shipped in Top {
        enter { cx.subsystem.outbox.publish(Publish::to("outcomes").path(&cx.subsystem.key).body("shipped")) }
        on { Message(_) => Handled }
    }
    #[derive(Serialize, Deserialize)]
    pub state Cancelled in Top {
        enter { cx.subsystem.outbox.publish(Publish::to("outcomes").path(&cx.subsystem.key).body("cancelled")) }
        on { Message(_) => Handled }
    }
}

pub fn registry() -> Registry<Order> {
    Registry::new()
        .state::<New>()
        .state::<Open>()
        .state::<AwaitingPayment>()
        .state::<Charging>()
        .state::<Paid>()
        .state::<Shipped>()
        .state::<Cancelled>()
}
