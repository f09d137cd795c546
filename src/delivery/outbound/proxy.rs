//! The settings `delivery_proxy` and `delivery_no_proxy`, and the opening of a tunnel through that HTTP proxy.

use std::io;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::HeaderValue;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::tap::status_in;
use crate::model::{AddressBlock, HostName, Invalid, SubscriberUrl, limits};

#[derive(Clone)]
pub(crate) struct DeliveryProxy {
    url: SubscriberUrl,
    /// The value of `Proxy-Authorization`.
    pub(super) authorization: Option<HeaderValue>,
    direct_blocks: Vec<AddressBlock>,
    /// Each also covers the names below it.
    direct_names: Vec<String>,
}

impl DeliveryProxy {
    /// `direct` lists the hosts, domains and address blocks that are reached without the proxy.
    pub(crate) fn parse(text: &str, direct: &[String]) -> Result<Self, Invalid> {
        // The error does not repeat the text, which may hold a password.
        let malformed = || {
            Invalid::new("delivery_proxy", "must be a URL such as http://USER:PASSWORD@proxy:3128")
        };
        let rest = text.strip_prefix("http://").ok_or_else(malformed)?;
        let (login, address) =
            rest.rsplit_once('@').map_or((None, rest), |(login, address)| (Some(login), address));
        let basic = |it: &str| {
            format!("Basic {}", BASE64_STANDARD.encode(Vec::from_iter(percent_decode_str(it))))
        };
        let mut proxy = DeliveryProxy {
            url: format!("http://{address}").parse().map_err(|_| malformed())?,
            authorization: login.and_then(|it| basic(it).try_into().ok()),
            direct_blocks: Vec::new(),
            direct_names: Vec::new(),
        };
        for item in direct {
            match (item.parse(), item.trim_start_matches(['*', '.']).parse::<HostName>()) {
                (Ok(block), _) => proxy.direct_blocks.push(block),
                (_, Ok(name)) => proxy.direct_names.push(name.to_string()),
                _ => {
                    return Err(Invalid::new(
                        "delivery_no_proxy",
                        format!("{item:?} is not a host name, an address or a block"),
                    ));
                }
            }
        }
        Ok(proxy)
    }

    pub(super) fn address(&self) -> (&str, u16) {
        self.url.host_and_port()
    }

    pub(super) fn applies_to(&self, url: &SubscriberUrl) -> bool {
        let host = url.host_and_port().0.to_ascii_lowercase();
        let is_below = |name: &String| {
            host.strip_suffix(name).is_some_and(|it| it.is_empty() || it.ends_with('.'))
        };
        match url.host_ip() {
            Some(address) => !self.direct_blocks.iter().any(|it| it.contains(address)),
            None => !self.direct_names.iter().any(is_below),
        }
    }

    /// Asks the proxy at the other end of `stream` to connect it to `target`, which is a host and a port.
    pub(super) async fn tunnel(
        &self,
        mut stream: TcpStream,
        target: &str,
    ) -> io::Result<TcpStream> {
        let login = self.authorization.as_ref().and_then(|it| it.to_str().ok());
        let login = login.map_or(String::new(), |it| format!("Proxy-Authorization: {it}\r\n"));
        stream
            .write_all(
                format!("CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{login}\r\n").as_bytes(),
            )
            .await?;
        // No byte may be read past the head, because the rest belongs to the tunnel.
        let mut head = Vec::new();
        while !head.ends_with(b"\n\r\n")
            && !head.ends_with(b"\n\n")
            && head.len() < limits::HEAD_BYTES
        {
            head.push(stream.read_u8().await?);
        }
        match status_in(&head) {
            Some(200..300) => Ok(stream),
            Some(status) => {
                Err(io::Error::other(format!("the delivery_proxy answered {status} to CONNECT")))
            }
            None => Err(io::Error::other("the delivery_proxy does not speak HTTP")),
        }
    }
}

#[cfg(test)]
#[test]
fn listed_names_and_blocks_are_reached_without_the_proxy() {
    let direct = [".internal".into(), "localhost".into(), "10.0.0.0/8".into()];
    let proxy = DeliveryProxy::parse("http://u:p%40@proxy:3128/", &direct).unwrap();
    assert_eq!(
        (proxy.address(), proxy.authorization.clone().unwrap()),
        (("proxy", 3128), "Basic dTpwQA==".try_into().unwrap())
    );
    for (host, is_proxied) in [
        ("a.INTERNAL", false),
        ("localhost", false),
        ("10.1.1.1", false),
        ("notinternal", true),
        ("11.1.1.1", true),
    ] {
        assert_eq!(
            proxy.applies_to(&format!("http://{host}").parse().unwrap()),
            is_proxied,
            "{host}"
        );
    }
}
