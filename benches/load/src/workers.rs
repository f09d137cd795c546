//! Workers that pull events, from Nightdesk's subscription `s` of `t0` or from the NATS consumer `s`.

use std::time::Instant;

use crate::{Connection, NATS_CONNECT, Recorder, Result};

const BATCH: usize = 100;

/// Receives a batch, acknowledges it with the next call, and repeats.
pub(crate) async fn pull(port: u16, recorder: Recorder) -> Result {
    let (mut connection, mut leases) = (Connection::open(port).await?, Vec::<String>::new());
    loop {
        let body = format!(r#"{{"max":{BATCH},"wait":"5s","ack":[{}]}}"#, leases.join(","));
        let head = "POST /api/v1/topics/t0/subscriptions/s/receive HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer bench";
        connection.send(format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len())).await?;
        connection.http("HTTP/1.1 200").await?;
        let answer = str::from_utf8(&connection.body)?;
        leases = answer
            .split(r#""lease":"#)
            .skip(1)
            .filter_map(|it| Some(it.split_once(',')?.0.into()))
            .collect();
        leases.iter().for_each(|_| _ = recorder.record(Instant::now()));
    }
}

/// The same for NATS. A batch's last acknowledgement asks for a reply, because Nightdesk confirms its own.
pub(crate) async fn pull_from_nats(port: u16, number: usize, recorder: Recorder) -> Result {
    let (mut connection, mut acks) = (Connection::open(port).await?, String::new());
    connection.send(format!("{NATS_CONNECT}SUB w{number} 1\r\nSUB a{number} 2\r\n")).await?;
    loop {
        let mut expected = BATCH + usize::from(!acks.is_empty());
        acks += &format!("PUB $JS.API.CONSUMER.MSG.NEXT.t.s w{number} 3\r\n{BATCH}\r\n");
        connection.send(std::mem::take(&mut acks)).await?;
        let mut subjects = Vec::new();
        while expected > 0 {
            connection.nats().await?;
            expected -= 1;
            if let Some(subject) =
                connection.line.split(' ').nth(3).filter(|it| it.starts_with("$JS.ACK"))
            {
                subjects.push(subject.to_owned());
                recorder.record(Instant::now());
            }
        }
        let last = subjects.pop().ok_or("an empty batch")?;
        acks.extend(subjects.iter().map(|it| format!("PUB {it} 0\r\n\r\n")));
        acks += &format!("PUB {last} a{number} 0\r\n\r\n");
    }
}
