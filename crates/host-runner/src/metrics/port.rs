//! The MetricsPort, and who may use it.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use host_link::Severity;
use ipnet::IpNet;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use super::page;
use crate::config::Listing;
use crate::config::options::{first_word, local_port};
use crate::error::Error;
use crate::link::listen_locally;
use crate::log::Log;
use crate::service::Service;

const CONNECTIONS: usize = 16;
const TIMEOUT: Duration = Duration::from_secs(10);
const LONGEST_REQUEST: usize = 8192;

#[derive(Clone, Debug, Default)]
pub(crate) struct MetricsOptions {
    pub(crate) address: Option<SocketAddr>,
    /// Whether to accept, and whom. The first rule that fits decides, and otherwise it is no.
    policy: Vec<(bool, IpNet)>,
}

impl MetricsOptions {
    pub(crate) fn read(listing: &Listing) -> Result<Self, Error> {
        let address = |value: &str| match first_word(value) {
            (word, format) if format.is_empty() || format.eq_ignore_ascii_case("prometheus") => {
                local_port(word)
            }
            _ => Err("the only format is prometheus".into()),
        };
        let addresses = Vec::from_iter(listing.all("MetricsPort", address)?.into_iter().flatten());
        if addresses.len() > 1 {
            return Err(listing.blame("MetricsPort", "there can be only one"));
        }
        Ok(Self {
            address: addresses.first().copied(),
            policy: listing.all("MetricsPortPolicy", parse_policy)?.concat(),
        })
    }

    fn accepts(&self, peer: IpAddr) -> bool {
        let rule = self
            .policy
            .iter()
            .find(|(_, network)| network.contains(&peer));
        rule.is_some_and(|(accepts, _)| *accepts)
    }
}

fn parse_policy(value: &str) -> Result<Vec<(bool, IpNet)>, String> {
    let rules = value
        .split(',')
        .map(str::trim)
        .filter(|rule| !rule.is_empty());
    let rules: Option<Vec<_>> = rules
        .map(|rule| parse_rule(&rule.to_ascii_lowercase()))
        .collect();
    Ok(rules
        .ok_or("each rule must be accept or reject, and then an address, a network or *")?
        .concat())
}

fn parse_rule(rule: &str) -> Option<Vec<(bool, IpNet)>> {
    let (verb, pattern) = rule.split_once([' ', '\t'])?;
    let accepts = [("accept", true), ("reject", false)]
        .into_iter()
        .find(|(word, _)| *word == verb.trim_end_matches('6'))?
        .1;
    let pattern = pattern
        .trim()
        .trim_end_matches(":*")
        .replace(['[', ']'], "");
    let networks: &[&str] = match &*pattern {
        "*" => &["0.0.0.0/0", "::/0"],
        "*4" => &["0.0.0.0/0"],
        "*6" => &["::/0"],
        other => &[other],
    };
    let parse = |text: &&str| {
        text.parse()
            .ok()
            .or_else(|| Some(text.parse::<IpAddr>().ok()?.into()))
    };
    networks
        .iter()
        .map(|text| Some((accepts, parse(text)?)))
        .collect()
}

pub(crate) struct MetricsPort(TcpListener);

impl MetricsPort {
    pub(crate) fn open(options: &MetricsOptions, log: &Log) -> Result<Option<Self>, Error> {
        let listener = options
            .address
            .map(|address| listen_locally(address, "Metrics", log))
            .transpose()?;
        if listener.is_some() && options.policy.is_empty() {
            log.write(
                Severity::Warn,
                "Nobody can read the MetricsPort until MetricsPortPolicy accepts them.",
            );
        }
        Ok(listener.map(|(listener, _)| Self(listener)))
    }

    pub(crate) async fn serve(self, service: Arc<Service>) {
        let places = Arc::new(Semaphore::new(CONNECTIONS));
        while let Ok(place) = Arc::clone(&places).acquire_owned().await {
            match self.0.accept().await {
                Ok((stream, peer)) if service.config().host.metrics.accepts(peer.ip()) => {
                    let answer = timeout(TIMEOUT, answer(stream, Arc::clone(&service)));
                    service
                        .host
                        .lifetime
                        .task(async { drop((answer.await, place)) });
                }
                Ok(_) => {}
                Err(_) => sleep(Duration::from_secs(1)).await,
            }
        }
    }
}

async fn answer(mut stream: TcpStream, service: Arc<Service>) -> io::Result<()> {
    let (mut bytes, mut len) = (vec![0; LONGEST_REQUEST], 0);
    let (status, body) = loop {
        let read = stream.read(&mut bytes[len..]).await?;
        len += read;
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut request = httparse::Request::new(&mut headers);
        match (
            request
                .parse(&bytes[..len])
                .map(|status| status.is_complete()),
            request.method,
            request.path,
        ) {
            (Ok(false), ..) if read > 0 => {}
            (Ok(true), Some("GET"), Some("/metrics")) => {
                break ("200 OK", page::render(&service.host, &service.config()));
            }
            (Ok(true), ..) => break ("404 Not Found", "The metrics are at GET /metrics.\n".into()),
            _ => break ("400 Bad Request", String::new()),
        }
    };
    let head = format!(
        "HTTP/1.0 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    stream.write_all((head + &body).as_bytes()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_rule_that_fits_decides_and_with_none_it_is_no() {
        let policy =
            parse_policy("reject 10.0.0.9, Accept 10.0.0.0/8:*, accept6 [::1], reject *6").unwrap();
        let options = MetricsOptions {
            address: None,
            policy,
        };
        let verdicts = ["10.0.0.9", "10.1.2.3", "::1", "::2", "127.0.0.1"]
            .map(|peer| options.accepts(peer.parse().unwrap()));
        assert_eq!(verdicts, [false, true, true, false, false]);
        for bad in ["allow *", "accept", "accept 10.0.0.0/33", "accept host"] {
            assert!(parse_policy(bad).is_err(), "{bad}");
        }
    }
}
