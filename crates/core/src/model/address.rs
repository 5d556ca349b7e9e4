//! Which addresses a service may be reached at.

use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;

/// What one service's manifest entry permits.
#[derive(Clone, Debug, Default)]
pub struct Reach {
    /// Ranges that the operator opened although they are not public.
    pub allow_networks: Vec<IpNet>,
    pub plain_http: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocked {
    #[error("the address is not public, and `allow_networks` does not cover it")]
    NotPublic,
    #[error("plain HTTP is allowed only to a loopback address that `allow_networks` covers")]
    PlainHttp,
    #[error("the address is link-local or that of a cloud's metadata service, which nothing opens")]
    Metadata,
}

impl Reach {
    pub fn admits(&self, address: IpAddr) -> Result<(), Blocked> {
        if is_metadata(address) {
            return Err(Blocked::Metadata);
        }
        if self.plain_http && !address.is_loopback() {
            return Err(Blocked::PlainHttp);
        }
        let opened = || self.allow_networks.iter().any(|network| network.contains(&address));
        if is_public(address) || opened() { Ok(()) } else { Err(Blocked::NotPublic) }
    }

    /// Those of a name's addresses that may be dialled, or why none may.
    pub fn vet(&self, found: impl IntoIterator<Item = IpAddr>) -> Result<Vec<IpAddr>, Blocked> {
        let mut reason = Blocked::NotPublic;
        let admitted =
            |address: &IpAddr| self.admits(*address).map_err(|blocked| reason = blocked).is_ok();
        let vetted: Vec<IpAddr> = found.into_iter().filter(admitted).collect();
        if vetted.is_empty() { Err(reason) } else { Ok(vetted) }
    }
}

/// IANA's special-purpose ranges, and multicast. Of IPv6 only 2000::/3 is ever public, which also
/// rules out the mapped and translated forms of IPv4 addresses.
const SPECIAL: [&str; 22] = [
    "0.0.0.0/8",
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "169.254.0.0/16",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "224.0.0.0/4",
    "240.0.0.0/4",
    "::/3",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
    "4000::/2",
    "8000::/1",
];

/// After the link-local ranges come those of Alibaba, Azure, Oracle, AWS and Google.
const METADATA: [&str; 7] = [
    "169.254.0.0/16",
    "fe80::/10",
    "100.100.100.200/32",
    "168.63.129.16/32",
    "192.0.0.192/32",
    "fd00:ec2::/32",
    "fd20:ce::254/128",
];

fn is_metadata(address: IpAddr) -> bool {
    static RANGES: LazyLock<[IpNet; 7]> =
        LazyLock::new(|| METADATA.map(|range| range.parse().expect("the table holds ranges")));
    RANGES.iter().any(|range| range.contains(&address.to_canonical()))
}

fn is_public(address: IpAddr) -> bool {
    static RANGES: LazyLock<[IpNet; 22]> =
        LazyLock::new(|| SPECIAL.map(|range| range.parse().expect("the table holds ranges")));
    !RANGES.iter().any(|range| range.contains(&address))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(list: &str) -> Vec<IpAddr> {
        list.split_whitespace().map(|address| address.parse().unwrap()).collect()
    }

    fn reach(network: &str, plain_http: bool) -> Reach {
        Reach { allow_networks: vec![network.parse().unwrap()], plain_http }
    }

    #[test]
    fn special_addresses_are_refused() {
        let special = "0.0.0.0 10.255.255.255 100.64.0.0 100.127.255.255 127.0.0.1
            172.16.0.0 172.31.255.255 192.0.0.8 192.0.2.1 192.88.99.1 192.168.0.1 198.19.255.255
            198.51.100.1 203.0.113.1 224.0.0.1 255.255.255.255 :: ::1 ::ffff:8.8.8.8 64:ff9b::a00:1
            2001::1 2001:1ff::1 2001:db8::1 2002:7f00:1:: 3fff::1 5f00::1 fd00::1 fec0::1 ff02::1";
        for address in addresses(special) {
            assert_eq!(Reach::default().admits(address), Err(Blocked::NotPublic), "{address}");
        }
    }

    #[test]
    fn the_neighbours_of_special_ranges_are_public() {
        let public = "9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0
            192.0.1.0 198.20.0.0 223.255.255.255 2001:200::1 2003::1 2606:4700::1 3fff:1000::1";
        for address in addresses(public) {
            assert_eq!(Reach::default().admits(address), Ok(()), "{address}");
        }
    }

    #[test]
    fn only_the_admitted_addresses_of_a_name_are_kept() {
        let found = addresses("169.254.169.254 10.1.2.3 10.2.0.1 11.0.0.1");
        assert_eq!(reach("10.1.0.0/16", false).vet(found), Ok(addresses("10.1.2.3 11.0.0.1")));
        assert_eq!(Reach::default().vet(addresses("10.0.0.1 ::1")), Err(Blocked::NotPublic));
    }

    #[test]
    fn no_opening_reaches_a_metadata_service() {
        let all = "169.254.169.254 169.254.170.2 ::ffff:169.254.169.254 100.100.100.200 168.63.129.16 fd00:ec2::254 fd20:ce::254 fe80::1";
        for address in addresses(all) {
            let open = reach(if address.is_ipv4() { "0.0.0.0/0" } else { "::/0" }, false);
            assert_eq!(open.admits(address), Err(Blocked::Metadata), "{address}");
        }
    }

    #[test]
    fn plain_http_needs_loopback_and_an_opening() {
        assert!(reach("127.0.0.1/32", true).vet(addresses("127.0.0.1")).is_ok());
        assert_eq!(reach("127.0.0.1/32", true).vet(addresses("::1")), Err(Blocked::NotPublic));
        assert_eq!(reach("10.0.0.0/8", true).vet(addresses("10.0.0.1")), Err(Blocked::PlainHttp));
        assert_eq!(reach("0.0.0.0/0", true).vet(addresses("11.0.0.1")), Err(Blocked::PlainHttp));
    }
}
