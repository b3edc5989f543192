//! One controller's connection.

use std::future::pending;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::broadcast::Receiver;
use tokio::time::{Instant, sleep_until};

use super::auth::Locks;
use super::events::{self, Event};
use super::reply::Reply;
use super::{Desk, conf, info};
use crate::config::options::first_word;
use crate::config::shorten;
use crate::service::Order;

/// Controllers choose features by C tor's version, and crash on any other form.
pub(super) const VERSION: &str = concat!("0.4.9.11 (Sealion-", env!("CARGO_PKG_VERSION"), ")");
pub(super) const HIDDEN: &str = "Sealion neither shows its circuits, streams and users to the operator, nor lets them be steered";
const LONGEST_LINE: usize = 64 * 1024;
const TIME_TO_AUTHENTICATE: Duration = Duration::from_secs(30);

const BY_CONTROLLER: &str = "a controller's signal";
pub(super) const SIGNALS: [(&str, Order); 11] = [
    ("RELOAD", Order::Reload),
    ("HUP", Order::Reload),
    ("SHUTDOWN", Order::Drain(BY_CONTROLLER)),
    ("INT", Order::Drain(BY_CONTROLLER)),
    ("HALT", Order::Halt(BY_CONTROLLER)),
    ("TERM", Order::Halt(BY_CONTROLLER)),
    ("HEARTBEAT", Order::Heartbeat),
    ("DUMP", Order::Heartbeat),
    ("USR1", Order::Heartbeat),
    ("DEBUG", Order::Debug),
    ("USR2", Order::Debug),
];
const REFUSED_COMMANDS: &str = "ADD_ONION ATTACHSTREAM CLOSECIRCUIT CLOSESTREAM DEL_ONION DROPGUARDS DROPTIMEOUTS \
    EXTENDCIRCUIT HSFETCH +HSPOST MAPADDRESS +POSTDESCRIPTOR REDIRECTSTREAM RESOLVE SETCIRCUITPURPOSE";
const REFUSED_EVENTS: &str = "ADDRMAP BUILDTIMEOUT_SET CELL_STATS CIRC CIRC_BW CIRC_MINOR CLIENTS_SEEN CONN_BW GUARD \
    HS_DESC HS_DESC_CONTENT ORCONN STREAM STREAM_BW";

#[derive(Default)]
struct Session {
    is_authenticated: bool,
    has_asked_protocol: bool,
    /// What answers our challenge.
    expected: Option<[u8; 32]>,
    wanted: Vec<&'static str>,
    events: Option<Receiver<Event>>,
    /// The answer to a command with a block, which is given at the block's end.
    deferred: Option<Reply>,
    order: Option<Order>,
    is_owner: bool,
    is_over: bool,
}

pub(super) async fn run(stream: impl AsyncRead + AsyncWrite + Unpin, desk: Arc<Desk>) {
    let mut session = Session::default();
    // A broken connection concerns only its controller.
    let _ = session.converse(BufReader::new(stream), &desk).await;
    if session.is_owner {
        let _ = desk
            .service
            .orders
            .send(Order::Halt("the end of the owning controller's connection"))
            .await;
    }
}

impl Session {
    async fn converse(
        &mut self,
        mut stream: BufReader<impl AsyncRead + AsyncWrite + Unpin>,
        desk: &Desk,
    ) -> io::Result<()> {
        let (deadline, mut line) = (Instant::now() + TIME_TO_AUTHENTICATE, Vec::new());
        while !self.is_over {
            let mut rest_of_line = (&mut stream).take((LONGEST_LINE - line.len()) as u64);
            let reply = tokio::select! {
                read = rest_of_line.read_until(b'\n', &mut line) => match (read?, line.last()) {
                    (_, Some(b'\n')) => self.take_line(desk, &String::from_utf8_lossy(&std::mem::take(&mut line))).into(),
                    _ if line.len() < LONGEST_LINE => return Ok(()),
                    _ => self.close(Reply::line(500, "Line too long.")).into(),
                },
                reply = next_event(&mut self.events, &self.wanted) => reply,
                () = sleep_until(deadline), if !self.is_authenticated => return Ok(()),
            };
            stream.write_all(reply.as_bytes()).await?;
            if let Some(order) = self.order.take() {
                let _ = desk.service.orders.send(order).await;
            }
        }
        stream.shutdown().await
    }

    fn take_line(&mut self, desk: &Desk, line: &str) -> Reply {
        if self.deferred.is_some() {
            return self
                .deferred
                .take_if(|_| line.trim_end() == ".")
                .unwrap_or_default();
        }
        let (command, arguments) = first_word(line);
        let command = command.to_ascii_uppercase();
        match self.obey(desk, &command, arguments) {
            Ok(reply) => reply,
            Err(refusal) if !self.is_authenticated => self.close(refusal),
            Err(refusal) if command.starts_with('+') => {
                self.deferred = Some(refusal);
                Reply::default()
            }
            Err(refusal) => refusal,
        }
    }

    fn close(&mut self, reply: Reply) -> Reply {
        self.is_over = true;
        reply
    }

    fn obey(&mut self, desk: &Desk, command: &str, arguments: &str) -> Result<Reply, Reply> {
        let (service, config) = (&desk.service, desk.service.config());
        let locks = Locks {
            cookie: desk.cookie.as_ref(),
            passwords: &config.host.control.passwords,
        };
        match command {
            "QUIT" => return Ok(self.close(Reply::line(250, "closing connection"))),
            "PROTOCOLINFO"
                if self.is_authenticated || !self.has_asked_protocol && self.expected.is_none() =>
            {
                self.has_asked_protocol = true;
                let mut reply = Reply::default();
                for line in [
                    "PROTOCOLINFO 1",
                    &locks.describe(),
                    &format!("VERSION Tor=\"{VERSION}\""),
                ] {
                    reply.add(250, line);
                }
                return Ok(reply.end(250, "OK"));
            }
            "AUTHCHALLENGE" if !self.is_authenticated && self.expected.is_none() => {
                let (reply, expected) = locks.challenge(arguments)?;
                self.expected = Some(expected);
                return Ok(reply);
            }
            "AUTHENTICATE" if !self.is_authenticated => {
                locks.open(arguments, self.expected)?;
                self.is_authenticated = true;
            }
            _ if !self.is_authenticated => {
                return Err(Reply::line(514, "Authentication required."));
            }
            "GETINFO" => return info::get(desk, arguments),
            "GETCONF" => return conf::get(&config.listing, arguments),
            "SETCONF" | "RESETCONF" => {
                return conf::set(service, arguments, command == "RESETCONF");
            }
            "SAVECONF" => return conf::save(service, arguments),
            "SETEVENTS" => {
                self.wanted = event_names(arguments)?;
                let kept = self
                    .events
                    .take()
                    .unwrap_or_else(|| service.events.subscribe());
                self.events = Some(kept).filter(|_| !self.wanted.is_empty());
            }
            "SIGNAL" => self.order = Some(order(arguments)?),
            "TAKEOWNERSHIP" | "DROPOWNERSHIP" => self.is_owner = command == "TAKEOWNERSHIP",
            "USEFEATURE" => {
                let is_known = |name: &&str| is_among(name, "VERBOSE_NAMES EXTENDED_EVENTS");
                if let Some(name) = arguments
                    .split_ascii_whitespace()
                    .find(|name| !is_known(name))
                {
                    return Err(Reply::line(
                        552,
                        format!("Unrecognized feature \"{}\"", shorten(name)),
                    ));
                }
            }
            _ if is_among(command, REFUSED_COMMANDS) => {
                return Err(Reply::line(551, format!("{command} is refused: {HIDDEN}")));
            }
            _ => {
                return Err(Reply::line(
                    510,
                    format!("Unrecognized command \"{}\"", shorten(command)),
                ));
            }
        }
        Ok(Reply::ok())
    }
}

async fn next_event(events: &mut Option<Receiver<Event>>, wanted: &[&str]) -> Arc<Reply> {
    let Some(events) = events else {
        return pending().await;
    };
    loop {
        // The sender outlives every session, so an error only says that some were missed.
        if let Ok((name, reply)) = events.recv().await
            && wanted.contains(&name)
        {
            return reply;
        }
    }
}

fn event_names(arguments: &str) -> Result<Vec<&'static str>, Reply> {
    let mut wanted = Vec::new();
    for written in arguments
        .split_ascii_whitespace()
        .filter(|word| !is_among(word, "EXTENDED"))
    {
        match events::NAMES
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(written))
        {
            Some(name) if wanted.contains(&name) => {}
            Some(name) => wanted.push(name),
            None if is_among(written, REFUSED_EVENTS) => {
                return Err(Reply::line(552, format!("{written} is refused: {HIDDEN}")));
            }
            None => {
                return Err(Reply::line(
                    552,
                    format!("Unrecognized event \"{}\"", shorten(written)),
                ));
            }
        }
    }
    Ok(wanted)
}

fn order(name: &str) -> Result<Order, Reply> {
    match SIGNALS
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name))
    {
        Some((_, order)) => Ok(*order),
        None if is_among(name, "NEWNYM CLEARDNSCACHE") => {
            Err(Reply::line(552, format!("{name} is refused: {HIDDEN}")))
        }
        None => Err(Reply::line(
            552,
            format!("Unrecognized signal code \"{}\"", shorten(name)),
        )),
    }
}

fn is_among(word: &str, words: &str) -> bool {
    words
        .split(' ')
        .any(|known| known.eq_ignore_ascii_case(word))
}
