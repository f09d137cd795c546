//! The port: the states' partner.

use std::sync::Arc;
use std::time::Duration;

use nightdesk_actors::Scope;
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, watch};

use super::connection::Routes;
use super::{Drained, Http, Port, Site, api};

/// Between two calls on idle connections to make room.
const SHED_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Server {
    listener: Option<TcpListener>,
    routes: Arc<Routes>,
    /// A change that leaves it false asks idle connections to close.
    drain: watch::Sender<bool>,
}

impl Server {
    pub(super) fn new(
        scope: &Scope<Http>,
        listener: Option<TcpListener>,
        site: Site,
        drain: watch::Sender<bool>,
    ) -> Self {
        let room = Semaphore::new(site.front.connections).into();
        Server {
            listener,
            routes: Routes { scope: scope.clone(), api: api::router(site.clone()), site, room }
                .into(),
            drain,
        }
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
                tokio::time::sleep(SHED_PAUSE).await;
                continue;
            }
        };
        let mut seat = routes.room.clone().try_acquire_owned().ok();
        while seat.is_none() {
            shed.send_modify(|_| ());
            seat = tokio::time::timeout(SHED_PAUSE, routes.room.clone().acquire_owned())
                .await
                .ok()
                .and_then(Result::ok);
        }
        routes
            .scope
            .spawn("connection", routes.clone().converse(stream, peer.ip().to_canonical(), seat));
    }
}

impl Port for Server {
    fn serve(&mut self) {
        let (Some(listener), routes, shed) =
            (self.listener.take(), self.routes.clone(), self.drain.clone())
        else {
            return;
        };
        for file in routes.site.front.tls.iter().flat_map(|it| it.files()) {
            if let Err(error) = routes.scope.watch(file) {
                tracing::warn!("a change of {} will take a restart: {error}", file.display());
            }
        }
        self.routes.scope.spawn("listener", async move {
            tokio::select! {
                () = accept(listener, &routes, shed) => {}
                () = routes.site.until_draining() => {}
            }
        });
    }

    fn reload(&self) {
        match self.routes.site.front.tls.as_ref().map(|it| it.reload()) {
            Some(Err(why)) => tracing::error!("the old certificate goes on serving: {why}"),
            _ => tracing::info!("the certificate has been read again"),
        }
    }

    fn drain(&self) {
        self.drain.send_replace(true);
        let (room, all) = (self.routes.room.clone(), self.routes.site.front.connections);
        self.routes.scope.spawn_for("drain", async move {
            let _ = room.acquire_many(all as u32).await;
            Drained
        });
    }
}
