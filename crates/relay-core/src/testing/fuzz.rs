//! The bodies of the fuzz targets. The tests run them too, on seeded input.

use std::num::NonZeroU16;
use std::sync::LazyLock;
use std::time::Duration;

use tor_cell::chancell::ChanCmd;
use tor_cell::relaycell::RelayCmd;
use tor_cell::relaycell::msg::{Begin, Sendme};

use super::{Bench, Path, WORKER, address, at, config, keys};
use crate::circuit::{Format, Message, Onionskin};
use crate::context::Context;
use crate::directory::{Access, Request};
use crate::limits::{read_history, write_history};
use crate::link::rehearsal;
use crate::{
    Accounting, AccountingStart, Answer, Authority, CloseReason, Command, Config, ConnId,
    DirectoryAction, DirectoryAgent, Event, ExitPolicy, FamilyKey, Identity, LookupError, QueryId,
    WorkingKeys,
};

/// Reads a fuzzer's bytes as choices, and gives zeros once they run out.
struct Script<'a>(&'a [u8]);

impl<'a> Script<'a> {
    fn byte(&mut self) -> u8 {
        self.0.split_off_first().copied().unwrap_or(0)
    }

    fn bytes(&mut self) -> &'a [u8] {
        let len = usize::from(self.byte())
            + if self.0.first() == Some(&0xff) {
                300
            } else {
                0
            };
        self.0
            .split_off(..len.min(self.0.len()))
            .unwrap_or_default()
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.byte()) % choices.len()]
    }
}

/// The cell path: neighbours send any cell, clients any message, and the host any event. Whatever
/// they do, a bystander's circuit has to go on working.
pub fn cells(script: &[u8]) {
    play(Script(script), false, 1);
}

/// The same, with two of the neighbours on DTLS.
pub fn streams(script: &[u8]) {
    play(Script(script), true, 1);
}

/// The same, with the neighbours at different workers.
pub fn workers(script: &[u8]) {
    play(Script(script), script.len() % 8 == 7, 3);
}

fn play(mut script: Script<'_>, has_dtls: bool, workers: usize) {
    let mut config = config(0);
    config.dtls_port = NonZeroU16::new(has_dtls.into());
    let mut bench = Bench::with_workers(config, workers);
    let quiet = bench.neighbour(Some(3));
    let mut bystander = bench.circuit(quiet, 1);
    let neighbours = [None, Some(1), Some(2)].map(|relay| bench.neighbour(relay));
    if has_dtls {
        neighbours[1..].iter().for_each(|&conn| bench.upgrade(conn));
    }
    let mut paths: Vec<Path> = [(0, None), (1, None), (1, Some(31)), (2, Some(2))]
        .into_iter()
        .zip(1..)
        .map(|((neighbour, increment), id)| {
            bench.sendme_increment = increment;
            bench.circuit(neighbours[neighbour], id)
        })
        .collect();

    for _ in 0..200 {
        if script.0.is_empty() {
            break;
        }
        let (action, which) = (script.byte() % 28, usize::from(script.byte()));
        let (path, stream) = (&mut paths[which % 4], (which / 4 % 4) as u16);
        let worker = (which / 8 % workers) as u64 * WORKER;
        let dialled = ConnId(worker + 2 * (which as u64 % 8 + 1));
        let neighbour = neighbours[which % 3];
        match action {
            0 => bench.send_plaintext(neighbour, script.bytes()),
            1 => {
                let known = bench.cells(neighbour).last().map_or(path.id, |cell| cell.0);
                let id = script.pick(&[known, path.id, 0, 9, 9 | 1 << 31]);
                bench.send_cell(neighbour, id, (script.byte() % 14).into(), script.bytes());
            }
            2..=4 => {
                let cell = script.pick(&[ChanCmd::RELAY, ChanCmd::RELAY_EARLY]);
                bench.say_raw(
                    path,
                    cell,
                    (script.byte() % 46).into(),
                    stream,
                    script.bytes(),
                );
            }
            5 => drop(bench.say(path, 0, Bench::extend_to(usize::from(script.byte() % 3)))),
            6 => {
                let host = script.pick(&["192.0.2.1", "10.0.0.1", "a.test", "2001:db8::1"]);
                bench.say(
                    path,
                    stream,
                    Begin::new(host, 80, u32::from(script.byte())).unwrap(),
                );
            }
            7 => {
                for _ in 0..script.byte() {
                    bench.say_raw(path, ChanCmd::RELAY, RelayCmd::DATA, stream, &[1; 498]);
                }
            }
            8 => {
                let heard = bench.hear(path);
                if let Some(heard) = heard
                    .iter()
                    .filter(|heard| heard.command == RelayCmd::DATA)
                    .nth(script.pick(&[1, 30, 99]))
                {
                    bench.say(path, 0, Sendme::from(heard.tag));
                }
            }
            9 => bench.event(Event::Connected(dialled)),
            10 => drop(bench.offer(dialled, &mut vec![2; 300 * usize::from(script.byte())])),
            11 => bench.event(Event::Received(
                script.pick(&[neighbour, dialled]),
                &mut script.bytes().to_vec(),
            )),
            12 => bench.event(Event::Closed(
                script.pick(&[neighbour, dialled]),
                CloseReason::Finished,
            )),
            13 => bench.event(Event::Sent(
                script.pick(&[neighbour, dialled]),
                u32::MAX >> (script.byte() % 32),
            )),
            14 => drop(
                bench
                    .stalled
                    .entry(script.pick(&[neighbour, dialled]))
                    .or_default(),
            ),
            15 => bench.unstall(script.pick(&[neighbour, dialled])),
            16 => {
                let answer = match script.byte() % 3 {
                    0 => Ok(Answer::Addresses(
                        script
                            .bytes()
                            .iter()
                            .map(|&first| [first, 0, 2, 1].into())
                            .collect(),
                        9,
                    )),
                    1 => Ok(Answer::Name(
                        String::from_utf8_lossy(script.bytes()).into(),
                        u32::MAX,
                    )),
                    _ => Err(LookupError::Transient),
                };
                bench.event(Event::Resolved(QueryId(worker + which as u64 % 4), answer));
            }
            17 => bench.wait(Duration::from_millis(1 << (script.byte() % 21))),
            18 => bench.event(Event::Accepted(
                script.pick(&[quiet, dialled, ConnId(99)]),
                address(9).into(),
            )),
            19 => {
                // Few nonces and cookies, so that circuits meet.
                let name = [script.byte() % 2; 32];
                let (command, body) = match script.byte() % 3 {
                    0 => (
                        RelayCmd::CONFLUX_LINK,
                        [&[1][..], &name, &[0; 16], &[script.byte() % 5]].concat(),
                    ),
                    1 => (RelayCmd::ESTABLISH_RENDEZVOUS, name[..20].into()),
                    _ => (RelayCmd::RENDEZVOUS1, name.into()),
                };
                bench.say_raw(path, ChanCmd::RELAY, command, 0, &body);
            }
            20 => {
                _ = bench.say_raw(
                    path,
                    ChanCmd::RELAY,
                    RelayCmd::CONFLUX_SWITCH,
                    0,
                    &[0, 0, 0, script.byte()],
                )
            }
            21 => {
                _ = bench.say_raw(
                    path,
                    ChanCmd::RELAY,
                    RelayCmd::PADDING_NEGOTIATE,
                    0,
                    &[0, script.byte() % 3, script.byte() % 3, 0, 0, 0, 0, 1],
                )
            }
            22 => {
                bench.say_raw(path, ChanCmd::RELAY, RelayCmd::BEGIN_DIR, stream, &[]);
                let request = [b"GET /tor/", script.bytes(), b" HTTP/1.0\r\n\r\n"].concat();
                bench.say_raw(path, ChanCmd::RELAY, RelayCmd::DATA, stream, &request);
            }
            23 => {
                bench.event(Event::AcceptedDirectory(ConnId(97), address(9).into()));
                bench.offer(ConnId(97), &mut script.bytes().to_vec());
            }
            24 => {
                let (mut cell, bytes) = ([0; 509], script.bytes());
                cell[16..]
                    .iter_mut()
                    .zip(bytes)
                    .for_each(|(place, byte)| *place = *byte);
                assert!(
                    Message::parse(Format::V1, &cell, false)
                        .iter()
                        .all(|message| message.body.len() <= 490)
                );
            }
            25 => {
                let body = [b"TorDTLS1", script.bytes()].concat();
                bench.send_cell(neighbour, 0, ChanCmd::PADDING, &body);
            }
            26 => {
                if let Some(session) = &mut bench.neighbours.get_mut(&path.conn).unwrap().session
                    && let Some(&stream) = session.streams.get(&path.id)
                {
                    match script.byte() % 4 {
                        0 => session.link.write(stream, script.bytes()),
                        1 => session.link.finish(stream),
                        2 => session.link.reset(stream),
                        _ => session.is_deaf ^= true,
                    }
                }
                bench.converse(Duration::ZERO);
            }
            _ => paths[which % 4] = bench.circuit(neighbour, script.byte().into()),
        }
    }

    bench.commands.clear();
    bench.say(&mut bystander, 1, Begin::new("192.0.2.7", 80, 0).unwrap());
    assert!(
        matches!(bench.dialled()[..], [(_, peer)] if peer.ip() == std::net::IpAddr::from([192, 0, 2, 7]))
    );
    for conn in neighbours.into_iter().chain([quiet]) {
        bench.event(Event::Closed(conn, CloseReason::Reset));
    }
    assert!((0..workers).all(|index| bench.worker(index).has_no_circuits()));
}

/// A stranger's bytes on the ORPort, and a stranger's cells during the link handshake.
pub fn link(bytes: &[u8]) {
    let Some((&choice, bytes)) = bytes.split_first() else {
        return;
    };
    if choice % 4 == 0 {
        let mut bench = Bench::new(config(0));
        bench.event(Event::Accepted(ConnId(1), address(9).into()));
        for piece in bytes.chunks(usize::from(choice) + 1) {
            bench.offer(ConnId(1), &mut piece.to_vec());
        }
        assert!(
            bench
                .commands
                .iter()
                .all(|command| matches!(command, Command::Close(_)))
        );
    } else {
        // The bytes overwrite part of one true flight, so that the deep checks are reached.
        let mut script = Script(bytes);
        let offset = usize::from(u16::from_be_bytes([script.byte(), script.byte()]));
        let outcome = rehearsal::run(usize::from(choice % 4), |flight| {
            let start = offset % flight.len();
            flight.splice(
                start..flight.len().min(start + script.0.len()),
                script.0.iter().copied(),
            );
        });
        for (peer, other) in outcome.iter().zip([1, 0]) {
            let proven = peer.as_ref().ok().and_then(|peer| peer.as_ref()?.id);
            assert!(proven.is_none_or(|id| id == keys(other).credentials().id));
        }
    }
}

/// A CREATE2 cell's body, which may start with the relay's true identity and onion key.
pub fn onionskin(bytes: &[u8]) {
    let (mut script, keys) = (Script(bytes), keys(0));
    let (id, onion) = (keys.credentials().id, keys.onion().ntor_public);
    let (kind, prefix) = match script.byte() % 3 {
        0 => (2, [id.rsa.as_bytes(), onion.as_bytes()].concat()),
        1 => (3, [id.ed25519.as_bytes(), onion.as_bytes()].concat()),
        _ => (script.byte(), Vec::new()),
    };
    let request =
        tor_cell::chancell::msg::Create2::new(u16::from(kind).into(), [&prefix, script.0].concat());
    let answer = Onionskin::new(&Context::new(config(0), keys, at(0)), request).answer();
    // ntor-v3 has a MAC that cannot be guessed.
    assert!(answer.is_none() || kind == 2);
}

/// A directory request from a client, and a response from an authority.
pub fn directory(bytes: &[u8]) {
    static CONTEXT: LazyLock<Context> = LazyLock::new(|| {
        let mut cx = Context::new(config(0), keys(0), at(0));
        cx.directory = super::sample_agent().directory().clone();
        cx
    });
    let post = format!(
        "POST /tor/hs/3/publish HTTP/1.0\r\nContent-Length: {}\r\n\r\n",
        bytes.len()
    );
    for start in [&b"GET /tor/"[..], post.as_bytes()] {
        let (request, mut head) = ([start, bytes].concat(), Vec::new());
        Request::new(&CONTEXT, request, Access::Anonymous)
            .answer()
            .take(9, &mut head);
        assert_eq!(head, b"HTTP/1.0 ");
    }

    let Some((&choice, body)) = bytes.split_first().filter(|(choice, _)| **choice >= 0xf0) else {
        return;
    };
    let mut agent = DirectoryAgent::new(config(0), keys(0), at(0)).unwrap();
    agent.restore(at(0), [body.to_vec()]);
    agent.handle_timeout(at(0)).unwrap();
    let head: &[u8] = if choice % 2 == 0 {
        b"HTTP/1.0 200 OK\r\n\r\n"
    } else {
        b""
    };
    for _ in 0..100 {
        if let Some(DirectoryAction::Request(id, ..)) = agent.poll_action() {
            agent.handle_response(at(0), id, Ok(&[head, body].concat()));
        }
    }
}

/// Exit policies, authority lines, stored keys and the stored history.
pub fn stored(bytes: &[u8]) {
    if let Ok(identity) = Identity::from_bytes(bytes) {
        Identity::from_bytes(&identity.to_bytes().unwrap()).unwrap();
    }
    if let Ok(working) = WorkingKeys::from_bytes(bytes) {
        WorkingKeys::from_bytes(&working.to_bytes().unwrap()).unwrap();
    }
    if let Ok((history, ledger)) = read_history(bytes) {
        assert_eq!(write_history(&history, &ledger), bytes);
        let quota = Some(Accounting::new(bytes.len() as u64));
        let mut bench = Bench::new(Config {
            accounting: quota,
            ..config(0)
        });
        bench.relay.restore(bytes).unwrap();
        bench.wait(Duration::from_secs(40 * 86_400));
    }
    let _ = FamilyKey::from_bytes(bytes);
    let text = String::from_utf8_lossy(bytes);
    let _ = text.parse::<AccountingStart>();
    let _ = crate::QuotedRelay::from_descriptor(&text, at(0).wall());
    if let Some((secret, certificate)) = bytes.split_first_chunk() {
        let _ = crate::OfflineKey::new(secret, certificate);
    }
    let _ = text.parse::<Authority>();
    if let Ok(policy) = text.parse::<ExitPolicy>() {
        let items = policy
            .descriptor_items()
            .into_iter()
            .filter(|(keyword, _)| *keyword != "ipv6-policy");
        let published: Vec<_> = items
            .map(|(keyword, rule)| format!("{keyword} {rule}"))
            .collect();
        // The last rule that is published can be the one over the limit.
        if let Ok(again) = published.join(",").parse::<ExitPolicy>() {
            for target in
                ["10.0.0.1:80", "192.0.2.1:1", "0.0.0.0:65535"].map(|text| text.parse().unwrap())
            {
                assert_eq!(again.allows(target), policy.allows(target));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    fn run_seeded(target: fn(&[u8]), rounds: usize, longest: usize) {
        let mut rng = fastrand::Rng::with_seed(8);
        for _ in 0..rounds {
            let highest = rng.choice([28, 255]).unwrap();
            let bytes: Vec<_> = (0..rng.usize(..longest))
                .map(|_| rng.u8(..=highest))
                .collect();
            target(&bytes);
        }
    }

    #[test]
    fn no_script_harms_a_bystander() {
        run_seeded(super::cells, 150, 500);
        run_seeded(super::streams, 40, 500);
        run_seeded(super::workers, 150, 500);
    }

    #[test]
    fn no_bytes_pass_for_another_relay() {
        run_seeded(super::link, 100, 30);
    }

    #[test]
    fn random_handshakes_requests_and_records_are_survived() {
        run_seeded(super::onionskin, 100, 200);
        run_seeded(super::directory, 300, 200);
        run_seeded(super::stored, 300, 200);
    }
}
