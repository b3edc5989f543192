use std::net::UdpSocket;

use super::*;

fn peer() -> UdpSocket {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

fn train(peer: SocketAddr, bytes: &[u8]) -> Vec<u8> {
    let mut batch = Batch::default();
    batch.train(Train {
        peer,
        size: 1200,
        bytes,
    });
    batch.as_bytes().into()
}

#[test]
fn a_train_leaves_as_its_datagrams_however_its_frame_is_cut() {
    let (mut rig, peer, bytes) = (Rig::new(), peer(), noise(20_100));
    for piece in [usize::MAX, 997, 7] {
        for part in train(peer.local_addr().unwrap(), &bytes).chunks(piece) {
            rig.relay.link.write_all(part).unwrap();
        }
        for expected in bytes.chunks(1200) {
            let mut buffer = [0; 2000];
            let (len, from) = peer.recv_from(&mut buffer).unwrap();
            assert_eq!((&buffer[..len], from), (expected, rig.dtls_port));
        }
    }
}

#[test]
fn datagrams_come_whole_and_with_their_senders_but_for_those_of_no_use() {
    let (mut rig, peers) = (Rig::new(), [peer(), peer()]);
    let mut expected = Vec::new();
    for (number, len) in [1, 1472, 0, 128, 1501, 1500]
        .repeat(6)
        .into_iter()
        .enumerate()
    {
        let peer = &peers[number % 2];
        peer.send_to(&noise(len), rig.dtls_port).unwrap();
        expected.extend(
            (1..=1500)
                .contains(&len)
                .then(|| (peer.local_addr().unwrap(), noise(len))),
        );
    }
    rig.relay
        .read_until(|end| end.datagrams.len() >= expected.len());
    rig.relay.datagrams.sort();
    expected.sort();
    assert_eq!(rig.relay.datagrams, expected);
}

#[test]
fn a_train_that_the_kernel_keeps_whole_fits_through_small_reads() {
    let (mut rig, bytes) = (Rig::new(), noise(48_000));
    rig.relay.read_size = 4096;
    rig.relay
        .link
        .write_all(&train(rig.dtls_port, &bytes))
        .unwrap();
    rig.relay.read_until(|end| end.datagrams.len() == 40);
    assert!(
        rig.relay
            .datagrams
            .iter()
            .map(|(_, each)| each)
            .eq(bytes.chunks(1200))
    );
}
