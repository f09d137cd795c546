//! A mock subscriber: an HTTP server on loopback that records a node's deliveries and answers them
//! as the test chooses. It starts as a closed `Port`, so that a test can simulate an outage first.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpSocket;
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::Message;

/// A port that is bound but not listening. It refuses connections until it is opened, and no other
/// test can take it meanwhile.
pub struct Port(TcpSocket, Option<TlsAcceptor>);

/// A running server that records the requests that it receives. It stops when dropped.
pub struct Subscriber {
    address: SocketAddr,
    received: mpsc::UnboundedReceiver<Message>,
    connections: Arc<AtomicUsize>,
    _tasks: JoinSet<()>,
}

impl Port {
    pub fn closed() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        Port(socket, None)
    }

    pub fn with_tls(self, tls: TlsAcceptor) -> Self {
        Port(self.0, Some(tls))
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.local_addr().unwrap())
    }

    /// Starts listening. For each request, `answer` returns the response's text after `HTTP/1.1 `.
    /// A bare status such as `"200"` gets an empty body, and `None` leaves the request unanswered.
    pub fn open(
        self,
        answer: impl Fn(&Message) -> Option<String> + Send + Sync + 'static,
    ) -> Subscriber {
        let listener = self.0.listen(1024).unwrap();
        let tls = self.1;
        let answer = Arc::new(answer);
        let address = listener.local_addr().unwrap();
        let (received_sender, received) = mpsc::unbounded_channel();
        let connections = Arc::new(AtomicUsize::new(0));
        let mut tasks = JoinSet::new();
        let count = connections.clone();
        tasks.spawn(async move {
            let mut connection_tasks = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                let tls = tls.clone();
                let answer = answer.clone();
                let received_sender = received_sender.clone();
                connection_tasks.spawn(async move {
                    match tls {
                        Some(tls) => {
                            serve_connection(
                                tls.accept(stream).await.ok()?,
                                &*answer,
                                received_sender,
                            )
                            .await
                        }
                        None => serve_connection(stream, &*answer, received_sender).await,
                    }
                });
            }
        });
        Subscriber { address, received, connections, _tasks: tasks }
    }

    /// Starts listening, and answers every request with 200.
    pub fn open_healthy(self) -> Subscriber {
        self.open(|_| Some("200".into()))
    }
}

async fn serve_connection(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(&Message) -> Option<String>,
    received_sender: mpsc::UnboundedSender<Message>,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = Message::read(&mut stream).await?;
        let answer = answer(&request);
        received_sender.send(request).ok()?;
        if let Some(answer) = answer {
            let rest =
                if answer.len() == 3 { " Whatever\r\nContent-Length: 0\r\n\r\n" } else { "" };
            stream.write_all(format!("HTTP/1.1 {answer}{rest}").as_bytes()).await.ok()?;
        }
    }
}

impl Subscriber {
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// Waits for the next request.
    pub async fn next(&mut self) -> Message {
        super::with_timeout(self.received.recv()).await.unwrap()
    }

    /// How many connections have been accepted in total.
    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}
