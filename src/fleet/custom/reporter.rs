//! Carries the states' steps to the register, and reports each answer as a message.

use nightdesk_actors::Scope;
use tokio::sync::watch;

use super::register::{BoardStep, Register};
use super::subsystem::{CustomFleet, CustomFleetIo, CustomFleetMessage, SharedViews};

pub(super) struct RegisterClient<V: SharedViews> {
    pub(super) scope: Scope<CustomFleet<V>>,
    pub(super) register: Register<V>,
    pub(super) last_tip: watch::Sender<Option<V::Position>>,
}

impl<V: SharedViews> CustomFleetIo<V> for RegisterClient<V> {
    fn ask(&self, step: BoardStep<V>) {
        let register = self.register.clone();
        self.scope.spawn_for("register", async move {
            CustomFleetMessage::Answered(register.0.step(step).await)
        });
    }

    fn publish(&self, tip: Option<V::Position>) {
        self.last_tip.send_replace(tip);
    }
}
