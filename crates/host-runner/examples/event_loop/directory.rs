//! Does what the `DirectoryAgent` asks, over the authorities' DirPorts and with records in memory.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use relay_core::{Authority, DirectoryAction, DirectoryAgent, Event, Now, Relay, Server};

use crate::Outcome;

const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_RESPONSE: u64 = 16 << 20;

pub(crate) struct Directory {
    pub(crate) agent: DirectoryAgent,
    authorities: Vec<Authority>,
    records: HashMap<Vec<u8>, Vec<u8>>,
}

impl Directory {
    pub(crate) fn new(agent: DirectoryAgent, authorities: Vec<Authority>) -> Self {
        let records = HashMap::new();
        Self {
            agent,
            authorities,
            records,
        }
    }

    pub(crate) fn work(&mut self, now: Now, relay: &mut Relay) -> Outcome {
        loop {
            self.agent.handle_timeout(now)?;
            match self.agent.poll_action() {
                Some(DirectoryAction::Request(id, server, request)) => {
                    let response = self
                        .ask(&server, &request)
                        .map_err(|error| error.to_string());
                    self.agent.handle_response(
                        now,
                        id,
                        response.as_deref().map_err(String::as_str),
                    );
                }
                Some(DirectoryAction::Serve(new)) => relay.handle(now, Event::Directory(new)),
                Some(DirectoryAction::Store(name, record)) => _ = self.records.insert(name, record),
                Some(DirectoryAction::Forget(name)) => _ = self.records.remove(&name),
                Some(DirectoryAction::Load(name)) => {
                    self.agent
                        .handle_loaded(self.records.get(&name).map(Vec::as_slice));
                }
                Some(_) => {}
                None => return Ok(()),
            }
        }
    }

    pub(crate) fn load(&self, names: &[Vec<u8>]) -> Vec<Vec<u8>> {
        names
            .iter()
            .filter_map(|name| self.records.get(name).cloned())
            .collect()
    }

    fn ask(&self, server: &Server, request: &[u8]) -> io::Result<Vec<u8>> {
        let is_meant = |authority: &&Authority| authority.relay_identity() == server.identity;
        let authority = self
            .authorities
            .iter()
            .find(is_meant)
            .unwrap_or(&self.authorities[0]);
        let mut stream = TcpStream::connect_timeout(&authority.dirport(), PATIENCE)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(request)?;
        let mut response = Vec::new();
        stream.take(LONGEST_RESPONSE).read_to_end(&mut response)?;
        Ok(response)
    }
}
