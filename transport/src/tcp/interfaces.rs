//! Which of a host's addresses to listen on, and in which order to try a peer's.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use ipnet::IpNet;

use crate::filter::Filter;
use crate::{ConnectError, failed_to};

/// The most addresses that a rank listens on.
pub const MOST_ADDRESSES: usize = 8;

/// One address of a network interface.
#[derive(Clone, Debug)]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// The address, with the length of its subnet's prefix.
    pub address: IpNet,
}

impl Interface {
    /// Where it stands in the order of `filter`, unless that leaves it out.
    pub fn place_in(&self, filter: &Filter) -> Option<usize> {
        filter.place(|entry| self.is_named_by(entry))
    }

    /// Whether `entry` is its name, the start of that and a `*`, its address, or a subnet with it.
    fn is_named_by(&self, entry: &str) -> bool {
        let own = self.address.addr();
        entry == self.name
            || entry.strip_suffix('*').is_some_and(|start| self.name.starts_with(start))
            || entry.parse() == Ok(own)
            || entry.parse::<IpNet>().is_ok_and(|subnet| subnet.contains(&own))
    }

    fn is_loopback(&self) -> bool {
        self.address.addr().is_loopback()
    }
}

/// The addresses that a rank of this host would listen on, in order of preference.
pub fn usable(filter: &Filter, spans_hosts: bool) -> Result<Vec<Interface>, ConnectError> {
    choose(all()?, filter, spans_hosts)
}

/// The addresses of this host.
pub fn all() -> Result<Vec<Interface>, ConnectError> {
    let all = if_addrs::get_if_addrs().map_err(failed_to("list the network interfaces"))?;
    // A link-local IPv6 address means nothing without the other host's name for the link.
    let all = all.into_iter().filter(|it| !(it.ip().is_ipv6() && it.is_link_local()));
    let interface = |it: if_addrs::Interface| {
        let prefix = match &it.addr {
            if_addrs::IfAddr::V4(address) => address.prefixlen,
            if_addrs::IfAddr::V6(address) => address.prefixlen,
        };
        Some(Interface { address: IpNet::new(it.ip(), prefix).ok()?, name: it.name })
    };
    Ok(all.filter_map(interface).collect())
}

fn choose(
    all: Vec<Interface>,
    filter: &Filter,
    spans_hosts: bool,
) -> Result<Vec<Interface>, ConnectError> {
    let place = |it: &Interface| it.place_in(filter);
    let mut chosen: Vec<_> = all.iter().filter(|it| place(it).is_some()).cloned().collect();
    chosen.sort_by_key(|it| (place(it), it.address.addr().is_ipv6()));
    chosen.retain(|it| !(spans_hosts && it.is_loopback()));
    if chosen.is_empty() && (spans_hosts || filter.includes()) {
        let all: Vec<_> = all.iter().map(|it| format!("{} {}", it.name, it.address)).collect();
        return Err(ConnectError::Unavailable(format!(
            "no network interface {}is left by RONDEL_IFACE={filter}; set it to one of {}",
            if spans_hosts { "that leads to other hosts " } else { "" },
            all.join(", ")
        )));
    }
    if spans_hosts {
        return Ok(chosen);
    }
    let loopback = chosen.into_iter().find(Interface::is_loopback);
    let usual = || Interface { name: "lo".into(), address: IpAddr::V4(Ipv4Addr::LOCALHOST).into() };
    Ok(vec![loopback.unwrap_or_else(usual)])
}

/// The addresses of a peer that are worth trying, those on a subnet of this host first.
pub fn worth_trying(mut theirs: Vec<SocketAddr>, own: &[Interface]) -> Vec<SocketAddr> {
    // Container bridges have the same address on every host, where it leads nowhere else. A peer
    // that has only such addresses is on this host.
    let is_own = |address: &SocketAddr| own.iter().any(|it| it.address.addr() == address.ip());
    if !theirs.iter().all(is_own) {
        theirs.retain(|address| !is_own(address));
    }
    theirs.sort_by_key(|address| !own.iter().any(|it| it.address.contains(&address.ip())));
    theirs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host() -> Vec<Interface> {
        let all = [
            ("lo", "127.0.0.1/8"),
            ("lo", "::1/128"),
            ("eth0", "fd00::1/64"),
            ("eth0", "10.0.0.1/24"),
            ("ib0", "10.1.0.1/16"),
            ("docker0", "172.17.0.1/16"),
        ];
        all.map(|(name, it)| Interface { name: name.into(), address: it.parse().unwrap() }).into()
    }

    fn chosen(filter: &str, spans_hosts: bool) -> String {
        match choose(host(), &filter.parse().unwrap(), spans_hosts) {
            Ok(all) => all.iter().map(|it| format!("{} ", it.address.addr())).collect(),
            Err(error) => error.to_string(),
        }
    }

    #[test]
    fn interfaces_are_chosen_by_name_prefix_or_subnet() {
        assert_eq!(chosen("", true), "10.0.0.1 10.1.0.1 172.17.0.1 fd00::1 ");
        assert_eq!(chosen("ib0, eth0", true), "10.1.0.1 10.0.0.1 fd00::1 ");
        assert_eq!(chosen("^docker*,10.0.0.0/8", true), "fd00::1 ");
        assert!(chosen("lo", true).contains("RONDEL_IFACE=lo; set it to one of lo 127.0.0.1/8"));
    }

    #[test]
    fn a_job_on_one_host_listens_on_loopback_only() {
        for filter in ["", "eth0", "^lo"] {
            assert_eq!(chosen(filter, false), "127.0.0.1 ");
        }
        assert_eq!(chosen("::1", false), "::1 ");
        assert!(chosen("eht0", false).contains("RONDEL_IFACE=eht0"));
    }

    #[test]
    fn an_address_that_both_hosts_have_is_not_tried() {
        let theirs = ["172.17.0.1:1", "192.168.0.2:2", "10.1.0.2:3"].map(|it| it.parse().unwrap());
        assert_eq!(worth_trying(theirs.into(), &host()), [theirs[2], theirs[1]]);
        assert_eq!(worth_trying(theirs[..1].into(), &host()), [theirs[0]]);
    }
}
