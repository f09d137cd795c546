//! Sets of IP networks, and the test of whether an address is public.
//!
//! The subscription of a user who is not an admin may deliver only to public addresses and to
//! networks that the operator allows. This prevents server-side request forgery (SSRF).

use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, LazyLock};

use ipnet::IpNet;

use super::Invalid;
use super::ids::as_text;

/// The networks that are not the public internet: IANA's special-purpose blocks, multicast and
/// reserved ranges. In IPv6, that includes everything outside `2000::/3`.
static NON_PUBLIC: LazyLock<AllowedNetworks> = LazyLock::new(|| {
    let blocks = "0.0.0.0/8 10.0.0.0/8 100.64.0.0/10 127.0.0.0/8 169.254.0.0/16 172.16.0.0/12 192.0.0.0/24 \
        192.0.2.0/24 192.88.99.0/24 192.168.0.0/16 198.18.0.0/15 198.51.100.0/24 203.0.113.0/24 224.0.0.0/3 \
        168.63.129.16 ::/3 4000::/2 8000::/1 2001::/23 2001:db8::/32 2002::/16 3fff::/20";
    AllowedNetworks::parse("", blocks.split_whitespace()).expect("our own blocks are valid")
});

/// A CIDR block or a single address.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct AddressBlock(IpNet);

impl AddressBlock {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.0.contains(&address.to_canonical())
    }
}

impl std::str::FromStr for AddressBlock {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let block = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from));
        block
            .map(AddressBlock)
            .ok_or_else(|| format!("{text:?} is not an address, or a block such as 10.0.0.0/8"))
    }
}

impl std::fmt::Display for AddressBlock {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

as_text!(AddressBlock);

/// A set of IP networks.
#[derive(Clone, Debug, Default)]
pub(crate) struct AllowedNetworks(Arc<[AddressBlock]>);

impl AllowedNetworks {
    /// Parses CIDR blocks and single addresses. `field` names the setting in an error.
    pub(crate) fn parse<'a>(
        field: &str,
        texts: impl IntoIterator<Item = &'a str>,
    ) -> Result<Self, Invalid> {
        let parse =
            |text: &str| text.parse().map_err(|problem: String| Invalid::new(field, problem));
        texts.into_iter().map(parse).collect::<Result<_, _>>().map(AllowedNetworks)
    }

    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.0.iter().any(|block| block.contains(address))
    }

    /// Whether `address` is public or is in one of these networks.
    pub(crate) fn is_public_or_allowed(&self, address: IpAddr) -> bool {
        let address = match address {
            // A NAT64 address is routed to the IPv4 address in its last four bytes.
            IpAddr::V6(it) if it.segments()[..6] == [0x64, 0xff9b, 0, 0, 0, 0] => {
                Ipv4Addr::from(it.to_bits() as u32).into()
            }
            other => other,
        };
        !NON_PUBLIC.contains(address) || self.contains(address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_and_allowed_networks_pass() {
        let passes = |allowed: &[&str], text: &str| {
            AllowedNetworks::parse("", allowed.iter().copied())
                .unwrap()
                .is_public_or_allowed(text.parse().unwrap())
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
