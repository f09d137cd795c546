//! Which addresses a member's subscription may reach.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};

use ipnet::IpNet;

use super::Invalid;

/// IANA's special-purpose blocks that are not the public internet, with multicast and what is
/// reserved. In IPv6, all outside `2000::/3` is special too.
static SPECIAL: LazyLock<AllowedNetworks> = LazyLock::new(|| {
    let blocks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        168.63.129.16 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    AllowedNetworks::parse("", blocks.split_whitespace()).expect("our own blocks are valid")
});

#[derive(Clone, Debug, Default)]
pub(crate) struct AllowedNetworks(Arc<[IpNet]>);

impl AllowedNetworks {
    /// Each is a block, or one address.
    pub(crate) fn parse<'a>(
        field: &str,
        all: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, Invalid> {
        let parse = |text: &str| {
            let block = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
            block.ok_or_else(|| {
                Invalid::new(
                    field,
                    format!("{text:?} is not an address, or a block such as 10.0.0.0/8"),
                )
            })
        };
        all.into_iter().map(parse).collect::<Result<_, _>>().map(AllowedNetworks)
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|block| block.contains(&address.to_canonical()))
    }

    /// Whether `address` is public, or among these.
    pub(crate) fn let_through(&self, address: IpAddr) -> bool {
        let address = match address {
            // NAT64 leads to the IPv4 address in its last bytes.
            IpAddr::V6(it) if it.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                Ipv4Addr::from(it.to_bits() as u32).into()
            }
            other => other,
        };
        !SPECIAL.contains(address) || self.contains(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_pass_unless_a_setting_says_more() {
        let passes = |allowed: &[&str], text: &str| {
            AllowedNetworks::parse("", allowed.iter().copied())
                .unwrap()
                .let_through(text.parse().unwrap())
        };
        let special = "0.0.0.0 127.0.0.1 10.1.2.3 172.31.255.255 192.168.0.1 169.254.169.254 100.100.100.200 198.19.0.1 \
            224.0.0.1 255.255.255.255 :: ::1 ::7f00:1 ::ffff:127.0.0.1 64:ff9b::a00:1 2002:7f00:1:: fe80::1 fd00:ec2::254 ff02::1";
        for address in special.split_whitespace() {
            assert!(!passes(&[], address), "{address}");
        }
        for address in [
            "1.1.1.1",
            "172.32.0.0",
            "100.128.0.0",
            "2606:4700::1",
            "::ffff:8.8.8.8",
            "64:ff9b::808:808",
        ] {
            assert!(passes(&[], address), "{address}");
        }
        assert!(
            passes(&["10.1.0.0/16"], "::ffff:10.1.2.3") && !passes(&["10.1.0.0/16"], "10.2.0.0")
        );
    }
}
