//! Who is at the other end of a connection within this machine.

use std::{
    fs::File,
    io::{BufRead, BufReader},
    net::{IpAddr, SocketAddr},
};

const ESTABLISHED: &str = "01";
/// The kernel's table can skip a line while others come and go.
const TRIES: usize = 3;

/// The uid that opened the socket at `peer`. It blocks.
pub fn owner(peer: SocketAddr, own: SocketAddr) -> Option<u32> {
    let table = if peer.ip().to_canonical().is_ipv4() { "/proc/net/tcp" } else { "/proc/net/tcp6" };
    let wanted = [spelled(peer), spelled(own), ESTABLISHED.into()];
    (0..TRIES).find_map(|_| {
        BufReader::new(File::open(table).ok()?).lines().map_while(Result::ok).find_map(|line| {
            let fields: Vec<_> = line.split_whitespace().collect();
            fields.get(7).filter(|_| fields[1..4] == wanted)?.parse().ok()
        })
    })
}

fn spelled(address: SocketAddr) -> String {
    let octets = match address.ip().to_canonical() {
        IpAddr::V4(ip) => ip.octets().to_vec(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    };
    let words =
        octets.as_chunks().0.iter().map(|word| format!("{:08X}", u32::from_ne_bytes(*word)));
    format!("{}:{:04X}", words.collect::<String>(), address.port())
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn only_a_socket_that_is_still_open_has_an_owner() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let own = listener.local_addr().unwrap();
        let client = TcpStream::connect(own).unwrap();
        let (_server, peer) = listener.accept().unwrap();
        assert_eq!(owner(peer, own), Some(nix::unistd::geteuid().as_raw()));
        client.shutdown(std::net::Shutdown::Both).unwrap();
        assert_eq!(owner(peer, own), None);
    }
}
