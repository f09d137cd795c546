//! Does the I/O for the HTTP subsystem's states: accepts connections, reloads the TLS certificate,
//! and waits for connections to end when the node stops (draining).

use std::sync::Arc;

use nightdesk_actors::Scope;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use super::connection::ConnectionHandler;
use super::{AppState, Drained, Http, HttpIo, api};
use crate::model::limits;

pub(super) struct Server {
    /// A panic in one of this scope's tasks stops the node, because nothing would accept
    /// connections afterwards.
    scope: Scope<Http>,
    /// `None` once the accept loop has taken it.
    listener: Option<TcpListener>,
    routes: Arc<ConnectionHandler>,
    /// Set to true when the node stops. A change notification while it is still false asks idle
    /// connections to close.
    drain: watch::Sender<bool>,
}

impl Server {
    pub(super) fn new(
        scope: &Scope<Http>,
        listener: Option<TcpListener>,
        app: AppState,
        drain: watch::Sender<bool>,
    ) -> Self {
        let routes = ConnectionHandler { api: api::router(app.clone()), app }.into();
        Server { scope: scope.clone(), listener, routes, drain }
    }
}

/// Takes a permit from `pool`. While there is none, it repeatedly asks idle connections to close.
async fn acquire_permit(
    pool: &Arc<Semaphore>,
    close_idle: &watch::Sender<bool>,
) -> OwnedSemaphorePermit {
    let mut permit = pool.clone().try_acquire_owned().ok();
    loop {
        if let Some(permit) = permit {
            return permit;
        }
        close_idle.send_modify(|_| ());
        permit = tokio::time::timeout(limits::SHED_INTERVAL, pool.clone().acquire_owned())
            .await
            .ok()
            .and_then(Result::ok);
    }
}

/// Accepts connections for ever, and spawns a task for each.
async fn accept_loop(
    listener: TcpListener,
    routes: &Arc<ConnectionHandler>,
    close_idle: watch::Sender<bool>,
) {
    loop {
        let (stream, peer) = match listener.accept().await {
            Ok(accepted) => accepted,
            // The process may be out of file descriptors, so ask idle connections to close.
            Err(error) => {
                tracing::warn!("a connection was not accepted: {error}");
                close_idle.send_modify(|_| ());
                tokio::time::sleep(limits::SHED_INTERVAL).await;
                continue;
            }
        };
        let app = &routes.app;
        let permits = [
            acquire_permit(&app.descriptors, &close_idle).await,
            acquire_permit(&app.slots, &close_idle).await,
        ];
        app.scope.spawn(
            "connection",
            routes.clone().serve_connection(stream, peer.ip().to_canonical(), permits),
        );
    }
}

impl HttpIo for Server {
    fn serve(&mut self) {
        let (Some(listener), routes, close_idle) =
            (self.listener.take(), self.routes.clone(), self.drain.clone())
        else {
            return;
        };
        for file in routes.app.config.tls.iter().flat_map(|it| it.files()) {
            if let Err(error) = self.scope.watch(file) {
                tracing::warn!(
                    "cannot watch {}, so a change to it needs a restart: {error}",
                    file.display()
                );
            }
        }
        self.scope.spawn("listener", async move {
            tokio::select! {
                () = accept_loop(listener, &routes, close_idle) => {}
                () = routes.app.until_draining() => {}
            }
        });
    }

    fn reload_certificate(&self) {
        match self.routes.app.config.tls.as_ref().map(|it| it.reload()) {
            Some(Err(why)) => tracing::error!("the old certificate goes on serving: {why}"),
            _ => tracing::info!("the TLS certificate has been reloaded"),
        }
    }

    fn drain(&self) {
        self.drain.send_replace(true);
        let slots = self.routes.app.slots.clone();
        let slot_count = self.routes.app.config.max_connections;
        self.scope.spawn_for("drain", async move {
            // All slots are free only when every connection and request has ended.
            let _ = slots.acquire_many(slot_count as u32).await;
            Drained
        });
    }
}
