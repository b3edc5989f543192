use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use host_link::{Batch, CloseReason, ConnId, SEND_WINDOW, ToEnclave, ToHost};
use socket2::{Domain, SockRef, Socket, Type};

use super::{End, Rig, encode, id, noise, patient};

const WINDOW: usize = SEND_WINDOW as usize;

/// Sends a peer that does not read all that credit allows, and returns those bytes.
fn stall(end: &mut End, conn: ConnId) -> Vec<u8> {
    let source = noise(64 << 20);
    let mut sent = 0;
    loop {
        if WINDOW + end.credited(conn) == sent {
            end.idle();
        }
        let allowed = WINDOW + end.credited(conn);
        if allowed == sent {
            return source[..sent].to_vec();
        }
        end.send(conn, &source[sent..allowed]);
        sent = allowed;
        end.set_timer(Duration::ZERO);
        end.read();
    }
}

/// Keeps the link running until `peer` has read to the end of the stream.
fn read_to_end(end: &mut End, mut peer: TcpStream) -> Vec<u8> {
    let reader = thread::spawn(move || {
        let mut bytes = Vec::new();
        peer.read_to_end(&mut bytes).map(|_| bytes)
    });
    while !reader.is_finished() {
        end.idle();
    }
    reader.join().unwrap().unwrap()
}

fn reset(peer: TcpStream) {
    let socket = SockRef::from(&peer);
    socket.set_linger(Some(Duration::ZERO)).unwrap();
}

#[test]
fn bytes_and_their_end_wait_for_credit() {
    let mut rig = Rig::new();
    let (conn, mut peer) = rig.accept();
    peer.write_all(b"0123456789").unwrap();
    drop(peer);
    rig.relay.idle();
    assert_eq!(rig.relay.received(conn), b"");

    rig.relay.grant(conn, 4);
    rig.relay.read_until(|end| !end.received(conn).is_empty());
    rig.relay.idle();
    assert_eq!(rig.relay.received(conn), b"0123");
    assert!(rig.relay.messages.is_empty());

    rig.relay.grant(conn, 100);
    let closed = ToEnclave::Closed(conn, CloseReason::Finished);
    assert_eq!(rig.relay.message(), closed);
    assert_eq!(rig.relay.received(conn), b"0123456789");

    // The enclave may not have seen that yet.
    rig.relay.send(conn, b"late");
    rig.relay.grant(conn, 1);
    rig.relay.say(ToHost::Close(conn));
    assert_eq!(rig.relay.idle(), 1);
}

#[test]
fn a_buffer_of_any_size_gets_every_byte() {
    for size in [1, 13, 4095, 4096, 5000, 1 << 20] {
        let mut rig = Rig::new();
        rig.relay.read_size = size;
        let (conn, mut peer) = rig.accept();
        rig.relay.grant(conn, u32::MAX);
        let len = (size * 50).clamp(10_000, 4 << 20);
        let writer = thread::spawn(move || peer.write_all(&noise(len)).unwrap());
        assert!(matches!(rig.relay.message(), ToEnclave::Closed(..)));
        assert!(rig.relay.received(conn) == noise(len), "with {size} bytes");
        writer.join().unwrap();
    }
}

#[test]
fn writes_may_be_cut_anywhere_and_need_no_read() {
    let mut rig = Rig::new();
    for step in 1..40 {
        let (conn, mut peer) = rig.accept();
        let mut batch = Batch::default();
        batch.data(conn, b"first, ");
        batch.message(&ToHost::Credit { conn, bytes: 300 });
        batch.data(conn, b"");
        batch.data(conn, b"second");
        batch.message(&ToHost::Close(conn));
        for part in batch.as_bytes().chunks(step) {
            rig.relay.link.write_all(part).unwrap();
        }
        let mut text = String::new();
        peer.read_to_string(&mut text).unwrap();
        assert_eq!(text, "first, second");
    }
}

#[test]
fn a_connection_opens_before_its_bytes_come() {
    let mut rig = Rig::new();
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let (conn, peer) = (id(2), server.local_addr().unwrap());
    rig.control.say(ToHost::Connect {
        conn,
        peer,
        is_exit: true,
    });
    rig.control.grant(conn, 100);
    rig.control.send(conn, b"early");
    let mut socket = patient(server.accept().unwrap().0);
    socket.write_all(b"hello").unwrap();
    socket.shutdown(Shutdown::Write).unwrap();

    assert_eq!(rig.control.message(), ToEnclave::Connected(conn));
    assert!(matches!(rig.control.message(), ToEnclave::Closed(..)));
    assert_eq!(rig.control.received(conn), b"hello");
    assert_eq!(read_to_end(&mut rig.control, socket), b"early");
}

#[test]
fn a_refused_connection_is_reported() {
    let mut rig = Rig::new();
    // Bound and not listening, so that nothing else can take the port.
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    let any_port: std::net::SocketAddr = "127.0.0.1:0".parse().unwrap();
    socket.bind(&any_port.into()).unwrap();
    let peer = socket.local_addr().unwrap().as_socket().unwrap();
    rig.relay.say(ToHost::Connect {
        conn: id(2),
        peer,
        is_exit: true,
    });
    let closed = ToEnclave::Closed(id(2), CloseReason::Refused);
    assert_eq!(rig.relay.message(), closed);
}

#[test]
fn only_a_quarter_window_of_credit_ends_a_read() {
    let mut rig = Rig::new();
    let (conn, _peer) = rig.accept();
    rig.relay.send(conn, &noise(WINDOW / 4 - 1));
    assert_eq!(rig.relay.idle(), 1);
    assert_eq!(rig.relay.credited(conn), WINDOW / 4 - 1);

    rig.relay.send(conn, &noise(WINDOW / 4));
    rig.relay
        .read_until(|end| end.credited(conn) == WINDOW / 2 - 1);
}

#[test]
fn a_stalled_socket_holds_up_no_other_and_loses_nothing() {
    let mut rig = Rig::new();
    let (stalled, mut slow_peer) = rig.accept();
    let (live, mut peer) = rig.accept();
    let sent = stall(&mut rig.relay, stalled);

    rig.relay.grant(live, 4);
    peer.write_all(b"ping").unwrap();
    rig.relay.read_until(|end| end.received(live) == b"ping");
    rig.relay.send(live, b"pong");
    let mut reply = [0; 4];
    peer.read_exact(&mut reply).unwrap();
    assert_eq!(&reply, b"pong");

    let len = sent.len();
    let reader = thread::spawn(move || {
        let mut bytes = vec![0; len];
        slow_peer.read_exact(&mut bytes).unwrap();
        (bytes, slow_peer)
    });
    while !reader.is_finished() {
        rig.relay.idle();
    }
    assert!(reader.join().unwrap().0 == sent);
    // A channel whose bytes have waited is left with a smaller window.
    let withheld = len - rig.relay.credited(stalled);
    assert!((1..WINDOW).contains(&withheld), "{withheld}");
}

#[test]
fn closing_sends_the_rest_although_the_peers_bytes_are_unread() {
    let mut rig = Rig::new();
    let (conn, mut peer) = rig.accept();
    peer.write_all(b"never read").unwrap();
    let sent = stall(&mut rig.relay, conn);
    rig.relay.say(ToHost::Close(conn));
    peer.write_all(b"nor this").unwrap();
    assert!(read_to_end(&mut rig.relay, peer) == sent);
    assert!(rig.relay.messages.is_empty());
}

#[test]
fn a_peer_that_has_finished_still_gets_the_rest() {
    let mut rig = Rig::new();
    let (conn, peer) = rig.accept();
    let sent = stall(&mut rig.relay, conn);
    rig.relay.grant(conn, 1);
    peer.shutdown(Shutdown::Write).unwrap();
    let closed = ToEnclave::Closed(conn, CloseReason::Finished);
    assert_eq!(rig.relay.message(), closed);
    assert!(read_to_end(&mut rig.relay, peer) == sent);
}

#[test]
fn a_failed_write_loses_no_readable_bytes() {
    let mut rig = Rig::new();
    let (conn, mut peer) = rig.accept();
    peer.write_all(b"last words").unwrap();
    reset(peer);
    rig.relay.idle();
    rig.relay.send(conn, &noise(WINDOW));
    rig.relay.read_until(|end| end.credited(conn) == WINDOW);
    assert!(rig.relay.messages.is_empty());

    rig.relay.grant(conn, 100);
    let closed = ToEnclave::Closed(conn, CloseReason::Reset);
    assert_eq!(rig.relay.message(), closed);
    assert_eq!(rig.relay.received(conn), b"last words");
}

#[test]
fn a_busy_connection_does_not_hide_a_quiet_one() {
    let mut rig = Rig::new();
    let (busy, mut busy_peer) = rig.accept();
    let (quiet, mut quiet_peer) = rig.accept();
    rig.relay.read_size = 4096;
    rig.relay.grant(busy, u32::MAX);
    rig.relay.grant(quiet, 1);
    let flood = noise(60_000);
    busy_peer.write_all(&flood).unwrap();
    rig.relay.read_until(|end| !end.received(busy).is_empty());

    quiet_peer.write_all(b"!").unwrap();
    rig.relay.read_until(|end| end.received(quiet) == b"!");
    assert!(rig.relay.received(busy).len() < flood.len() / 2);
}

#[test]
fn a_backlog_leaves_without_waiting_for_a_turn() {
    let mut rig = Rig::new();
    let mut peers: Vec<_> = (0..9).map(|_| rig.accept()).collect();
    let end = &mut rig.relay;
    // A long read makes each of them busy.
    for (conn, peer) in &mut peers {
        peer.write_all(&noise(30_000)).unwrap();
        end.grant(*conn, u32::MAX);
        end.read_until(|end| end.received(*conn).len() == 30_000);
    }
    let (stalled, mut reader) = peers.pop().unwrap();
    stall(end, stalled);
    for (_, peer) in &mut peers {
        peer.write_all(&noise(30_000)).unwrap();
    }
    end.read_size = 4096;
    end.read();

    let credited = end.credited(stalled);
    reader.read_exact(&mut vec![0; credited]).unwrap();
    end.read_until(|end| end.credited(stalled) > credited);
    let is_read = |(conn, _): &&(ConnId, _)| end.received(*conn).len() == 60_000;
    assert!(peers.iter().filter(is_read).count() < 4);
}

/// `quiet` connections with one cell each, which queue up behind `busy` ones that have much more.
/// Gives the bytes that the next batch, a small one, brings for either kind.
fn contend(quiet: usize, busy: usize) -> [usize; 2] {
    let mut rig = Rig::new();
    let kinds = [(quiet, 514), (busy, 60_000)].map(|(count, len)| {
        let mut peers: Vec<_> = (0..count).map(|_| rig.accept()).collect();
        for (_, peer) in &mut peers {
            peer.write_all(&noise(len)).unwrap();
        }
        peers.into_iter().unzip::<_, _, Vec<_>, Vec<_>>()
    });
    let [(quiet, _), (busy, _)] = &kinds;
    let end = &mut rig.relay;
    // The host learns that all have bytes, so that credit alone puts them in the queue.
    end.idle();
    end.read_size = 4096;
    busy.iter().for_each(|&conn| end.grant(conn, u32::MAX));
    end.read_until(|end| busy.iter().all(|&conn| !end.received(conn).is_empty()));
    quiet.iter().for_each(|&conn| end.grant(conn, u32::MAX));

    let totals = |end: &End| {
        [quiet, busy].map(|conns| conns.iter().map(|&conn| end.received(conn).len()).sum())
    };
    let [_, before]: [usize; 2] = totals(end);
    end.read();
    let [quiet, after] = totals(end);
    [quiet, after - before]
}

#[test]
fn a_quiet_connection_passes_busy_ones() {
    assert_eq!(contend(1, 8)[0], 514);
}

#[test]
fn a_crowd_of_quiet_connections_shares_a_batch_with_a_busy_one() {
    let shares = contend(30, 1);
    assert!(shares.iter().all(|&bytes| bytes > 1024), "{shares:?}");
}

#[test]
fn one_batch_serves_hundreds_of_connections() {
    let mut rig = Rig::new();
    let mut connections: Vec<_> = (0..200).map(|_| rig.accept()).collect();
    for (conn, peer) in &mut connections {
        rig.relay.grant(*conn, 1000);
        peer.write_all(&noise(514)).unwrap();
    }
    thread::sleep(super::MOMENT);
    rig.relay.read();
    for (conn, _) in connections {
        assert_eq!(rig.relay.received(conn), noise(514));
    }
}

#[test]
fn a_crowd_at_the_orport_is_accepted_in_full() {
    let mut rig = Rig::new();
    let connect = |_| TcpStream::connect(rig.orport).unwrap();
    let crowd: Vec<_> = (0..100).map(connect).collect();
    rig.relay
        .read_until(|end| end.messages.len() == crowd.len());
}

#[test]
fn breaking_the_links_rules_stops_the_relay() {
    let stops = |bytes: fn(&Rig, ConnId) -> Vec<u8>, cause: &str| {
        let mut rig = Rig::new();
        let (conn, _peer) = rig.accept();
        let bytes = bytes(&rig, conn);
        assert!(rig.relay.link.write_all(&bytes).is_err());
        assert!(rig.failure().contains(cause));
    };
    let too_much = |_: &Rig, conn| {
        let mut batch = Batch::default();
        batch.data(conn, &noise(WINDOW + 1));
        batch.as_bytes().to_vec()
    };
    stops(too_much, "more than its credit");
    let hosts_id = |rig: &Rig, conn| {
        let peer = rig.orport;
        encode(&ToHost::Connect {
            conn,
            peer,
            is_exit: true,
        })
    };
    stops(hosts_id, "not free");
    stops(|_, _| vec![0; 12], "malformed");
    stops(
        |_, _| [[0xff; 4], [0; 4], [0; 4]].concat(),
        "over the limit",
    );
}
