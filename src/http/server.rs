//! The port: the states' partner.

use std::sync::Arc;

use nightdesk_actors::Scope;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::connection::Routes;
use super::{AppState, Drained, Http, HttpIo, api};
use crate::model::limits;

pub(super) struct Server {
    /// A panic in its tasks stops the node, since the port would be left deaf.
    scope: Scope<Http>,
    listener: Option<TcpListener>,
    routes: Arc<Routes>,
    /// A change that leaves it false asks idle connections to close.
    drain: watch::Sender<bool>,
}

impl Server {
    pub(super) fn new(
        scope: &Scope<Http>,
        listener: Option<TcpListener>,
        app: AppState,
        drain: watch::Sender<bool>,
    ) -> Self {
        let routes = Routes { api: api::router(app.clone()), app }.into();
        Server { scope: scope.clone(), listener, routes, drain }
    }
}

/// Asks idle connections to close until `pool` has a permit.
async fn take(pool: &Arc<Semaphore>, shed: &watch::Sender<bool>) -> OwnedSemaphorePermit {
    let mut permit = pool.clone().try_acquire_owned().ok();
    loop {
        if let Some(permit) = permit {
            return permit;
        }
        shed.send_modify(|_| ());
        permit = tokio::time::timeout(limits::SHED_INTERVAL, pool.clone().acquire_owned())
            .await
            .ok()
            .and_then(Result::ok);
    }
}

async fn accept(listener: TcpListener, routes: &Arc<Routes>, shed: watch::Sender<bool>) {
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            // Out of descriptors, say.
            Err(error) => {
                tracing::warn!("a connection was not accepted: {error}");
                shed.send_modify(|_| ());
                tokio::time::sleep(limits::SHED_INTERVAL).await;
                continue;
            }
        };
        let app = &routes.app;
        let permits = [take(&app.descriptors, &shed).await, take(&app.seats, &shed).await];
        app.scope.spawn(
            "connection",
            routes.clone().converse(stream, peer.ip().to_canonical(), permits),
        );
    }
}

impl HttpIo for Server {
    fn serve(&mut self) {
        let (Some(listener), routes, shed) =
            (self.listener.take(), self.routes.clone(), self.drain.clone())
        else {
            return;
        };
        for file in routes.app.config.tls.iter().flat_map(|it| it.files()) {
            if let Err(error) = self.scope.watch(file) {
                tracing::warn!("a change of {} will take a restart: {error}", file.display());
            }
        }
        self.scope.spawn("listener", async move {
            tokio::select! {
                () = accept(listener, &routes, shed) => {}
                () = routes.app.until_draining() => {}
            }
        });
    }

    fn reload(&self) {
        match self.routes.app.config.tls.as_ref().map(|it| it.reload()) {
            Some(Err(why)) => tracing::error!("the old certificate goes on serving: {why}"),
            _ => tracing::info!("the certificate has been read again"),
        }
    }

    fn drain(&self) {
        self.drain.send_replace(true);
        let (room, all) = (self.routes.app.seats.clone(), self.routes.app.config.connections);
        self.scope.spawn_for("drain", async move {
            let _ = room.acquire_many(all as u32).await;
            Drained
        });
    }
}
