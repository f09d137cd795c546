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

/// A port that refuses connections until it is opened, and that nobody else can take meanwhile.
pub struct Port(TcpSocket, Option<TlsAcceptor>);

/// A service that records what it is sent.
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

    /// `answer` gives what follows `HTTP/1.1 `. A bare status gets an empty body, and `None` hangs.
    pub fn open(
        self,
        answer: impl Fn(&Message) -> Option<String> + Send + Sync + 'static,
    ) -> Subscriber {
        let (listener, tls, answer) = (self.0.listen(1024).unwrap(), self.1, Arc::new(answer));
        let (address, (record, received)) =
            (listener.local_addr().unwrap(), mpsc::unbounded_channel());
        let (connections, mut tasks) = (Arc::new(AtomicUsize::new(0)), JoinSet::new());
        let count = connections.clone();
        tasks.spawn(async move {
            let mut conversations = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                count.fetch_add(1, SeqCst);
                let (tls, answer, record) = (tls.clone(), answer.clone(), record.clone());
                conversations.spawn(async move {
                    match tls {
                        Some(tls) => {
                            converse(tls.accept(stream).await.ok()?, &*answer, record).await
                        }
                        None => converse(stream, &*answer, record).await,
                    }
                });
            }
        });
        Subscriber { address, received, connections, _tasks: tasks }
    }

    pub fn open_healthy(self) -> Subscriber {
        self.open(|_| Some("200".into()))
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: impl Fn(&Message) -> Option<String>,
    record: mpsc::UnboundedSender<Message>,
) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = Message::read(&mut stream).await?;
        let answer = answer(&request);
        record.send(request).ok()?;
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

    pub async fn next(&mut self) -> Message {
        super::soon(self.received.recv()).await.unwrap()
    }

    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}
