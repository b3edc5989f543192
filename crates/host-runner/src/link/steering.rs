//! One UDP port with a socket for each worker. A datagram's first byte says whose it is.

use std::io;
use std::net::SocketAddr;

use socket2::Socket;

/// Opens the sockets in the workers' order.
#[cfg(target_os = "linux")]
#[allow(unsafe_code, reason = "socket2 cannot set this option")]
pub(super) fn share(address: SocketAddr, workers: u8) -> io::Result<Vec<Socket>> {
    use std::os::fd::AsRawFd;

    let open = |_| {
        let socket = super::listeners::unbound(address, socket2::Type::DGRAM)?;
        socket.set_reuse_port(true)?;
        socket.bind(&address.into()).map(|()| socket)
    };
    let sockets = (0..workers).map(open).collect::<io::Result<Vec<_>>>()?;
    let mut steps = [
        (libc::BPF_LD | libc::BPF_B | libc::BPF_ABS, 0),
        (libc::BPF_ALU | libc::BPF_MOD | libc::BPF_K, workers.into()),
        (libc::BPF_RET | libc::BPF_A, 0),
    ]
    .map(|(code, k)| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: 0,
        k,
    });
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    // SAFETY: the descriptor is open, and the kernel copies the program before this returns.
    let outcome = unsafe {
        libc::setsockopt(
            sockets[0].as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_REUSEPORT_CBPF,
            (&raw const program).cast(),
            size_of_val(&program) as _,
        )
    };
    match outcome {
        0 => Ok(sockets),
        _ => Err(io::Error::last_os_error()),
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn share(_: SocketAddr, _: u8) -> io::Result<Vec<Socket>> {
    Err(io::Error::other("on this system DTLSPort needs NumCPUs 1"))
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::UdpSocket;
    use std::time::Duration;

    use host_link::Door;

    use super::super::listeners::open_door;

    #[test]
    fn each_worker_gets_its_own_datagrams_and_no_other_relay_gets_the_port() {
        let bind = || UdpSocket::bind("127.0.0.1:0").unwrap();
        let (sender, address) = (bind(), bind().local_addr().unwrap());
        let sockets = open_door(address, Door::Dtls, 3).unwrap();
        assert!(open_door(address, Door::Dtls, 3).is_err());
        for first in [5, 4, 255] {
            sender.send_to(&[first, 1], address).unwrap();
        }
        for (socket, first) in sockets.into_iter().zip([255, 4, 5]) {
            let (socket, mut datagram) = (UdpSocket::from(socket), [0; 2]);
            socket.set_nonblocking(false).unwrap();
            socket
                .set_read_timeout(Some(Duration::from_secs(60)))
                .unwrap();
            socket.recv(&mut datagram).unwrap();
            assert_eq!(datagram, [first, 1]);
        }
    }
}
