//! A whole private network in this process, on loopback: for tests, and for `sealion testnet`.

mod command;
mod layout;
mod page;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fmt, fs, io};

use tempfile::TempDir;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

#[doc(hidden)]
pub use self::command::Plan;
use self::layout::{Layout, Node, Role};
use crate::config::{ConfigBuilder, EnclaveMode};
use crate::embedded::Relay;
use crate::error::Error;
use crate::lifetime::aside;

const AUTHORITIES: usize = 3;
const TICK: Duration = Duration::from_millis(100);

/// Three authorities, some exits and a client. In an enclave, all are attested and demand it.
///
/// Its nodes reach only loopback, and know only the name `localhost`. A round of voting takes ten
/// seconds. `examples/embedded.rs` adds relays of its own to one.
pub struct Network {
    layout: Layout,
    nodes: Vec<(Node, Relay)>,
    socks: SocketAddr,
    page: SocketAddr,
    page_server: JoinSet<()>,
    _scratch: Option<TempDir>,
}

/// What kind of [`Network`] to start.
#[derive(Clone, Debug)]
#[must_use]
pub struct NetworkBuilder {
    exits: usize,
    mode: Option<EnclaveMode>,
    folder: Option<PathBuf>,
    has_open_exits: bool,
}

/// Hears of each step, and is asked with `None` whether to go on.
type Progress<'a> = &'a (dyn Fn(Option<&str>) -> Result<(), Error> + Sync);

impl NetworkBuilder {
    /// Five by default. With none, no stream works until an exit has joined.
    pub fn exits(self, exits: usize) -> Self {
        Self { exits, ..self }
    }

    /// By default the best that this machine and this build have.
    pub fn enclave_mode(self, mode: EnclaveMode) -> Self {
        let mode = Some(mode);
        Self { mode, ..self }
    }

    /// Leaves each node's `torrc`, `log` and `data` in this new folder.
    pub fn keep(self, folder: impl Into<PathBuf>) -> Self {
        let folder = Some(folder.into());
        Self { folder, ..self }
    }

    /// Returns when a page has come through, or with no exits when the client has a directory.
    pub async fn start(self) -> Result<Network, Error> {
        self.start_with(&|_| Ok(())).await
    }

    fn mode(&self) -> EnclaveMode {
        self.mode.unwrap_or_else(crate::enclave::best_mode)
    }

    async fn start_with(&self, progress: Progress<'_>) -> Result<Network, Error> {
        let (root, scratch) = match &self.folder {
            Some(folder) => (empty_folder(folder)?, None),
            None => {
                let scratch = tempfile::Builder::new()
                    .prefix("sealion-testnet-")
                    .tempdir();
                let failed = |error| Error::file("make a folder in", &env::temp_dir(), &error);
                let scratch = scratch.map_err(failed)?;
                (scratch.path().into(), Some(scratch))
            }
        };
        let failed = |error| Error::new(format!("Cannot serve a page on 127.0.0.1: {error}."));
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
            .await
            .map_err(failed)?;
        let layout = Layout::new(root, self.mode(), self.has_open_exits);
        let client = layout.node("client".into(), Role::Client)?;
        let mut network = Network {
            layout,
            nodes: Vec::new(),
            socks: client.door,
            page: listener.local_addr().map_err(failed)?,
            page_server: JoinSet::new(),
            _scratch: scratch,
        };
        network.page_server.spawn(page::serve(listener));
        match network.raise(self.exits, client, progress).await {
            Ok(()) => Ok(network),
            // A node's own failure says more.
            Err(error) => network.shutdown().await.and(Err(error)),
        }
    }
}

impl Network {
    /// With five exits.
    pub fn builder() -> NetworkBuilder {
        NetworkBuilder {
            exits: 5,
            mode: None,
            folder: None,
            has_open_exits: false,
        }
    }

    /// The client's SocksPort.
    pub fn socks(&self) -> SocketAddr {
        self.socks
    }

    /// The values for `DirAuthority`.
    pub fn authorities(&self) -> &[String] {
        &self.layout.authorities
    }

    /// Opens a stream through the client and three relays.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        page::connect(self.socks, host, port).await
    }

    /// The options of one more exit, with a free port and a folder, for the caller to start. The
    /// client may use it some 20 seconds later.
    pub fn relay_options(&self, nickname: &str) -> Result<ConfigBuilder, Error> {
        Ok(self
            .layout
            .options(&self.layout.node(nickname.into(), Role::Relay)?))
    }

    /// Stops every node, and removes the files. It gives the failure of any node that had failed.
    pub async fn shutdown(mut self) -> Result<(), Error> {
        self.page_server.shutdown().await;
        let mut outcome = Ok(());
        for (node, relay) in self.nodes.drain(..) {
            let blame = |error| Error::new(format!("{} has stopped: {error}", node.name));
            outcome = outcome.and(relay.shutdown().await.map_err(blame));
        }
        outcome
    }

    async fn raise(
        &mut self,
        exits: usize,
        client: Node,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        let numbered = |name, role, count| {
            let node = |number| self.layout.node(format!("{name}{number}"), role);
            (1..=count).map(node).collect::<Result<Vec<_>, _>>()
        };
        let authorities = numbered("auth", Role::Authority, AUTHORITIES)?;
        let mut others = numbered("relay", Role::Relay, exits)?;
        others.push(client);

        progress(Some("Making the authorities' keys."))?;
        let layout = self.layout.clone();
        let signed = aside(move || layout.sign_image());
        let identities = self
            .for_each(&authorities, |layout, node, _| layout.make_identity(node))
            .await;
        let identities = signed.await.and(identities)?;
        progress(None)?;
        let line = move |layout: &Layout, node: &Node, at: usize| {
            layout.authority_line(node, &identities[at])
        };
        self.layout.authorities = self.for_each(&authorities, line).await?;
        self.start_nodes(others).await?;
        progress(None)?;
        self.for_each(&authorities, |layout, node, _| layout.certify(node))
            .await?;
        self.start_nodes(authorities).await?;
        self.nodes.rotate_right(AUTHORITIES);

        progress(Some(&format!(
            "Started 3 authorities, {exits} relays and a client. Waiting for their vote."
        )))?;
        let patience = Duration::from_secs(150 + 5 * exits as u64);
        let (first, client) = (&self.nodes[0].1, &self.nodes[AUTHORITIES + exits].1);
        let deadline = Instant::now() + patience;
        while first.standing().listed_relays() < AUTHORITIES + exits {
            self.pause("a consensus with every relay", Some(deadline), progress)
                .await?;
        }
        progress(Some(
            "The consensus lists them all. Waiting for the client.",
        ))?;
        let deadline = Instant::now() + patience;
        while !client.status().has_directory
            || (exits > 0 && !page::comes_through(self.socks, self.page).await)
        {
            self.pause("a page through the client", Some(deadline), progress)
                .await?;
        }
        Ok(())
    }

    /// Does slow work for several nodes side by side, and waits for all of it even if some fails.
    async fn for_each<T: Send + 'static>(
        &self,
        nodes: &[Node],
        work: impl Fn(&Layout, &Node, usize) -> Result<T, Error> + Clone + Send + 'static,
    ) -> Result<Vec<T>, Error> {
        let jobs = Vec::from_iter(nodes.iter().cloned().enumerate().map(|(at, node)| {
            let (layout, work) = (self.layout.clone(), work.clone());
            aside(move || work(&layout, &node, at))
        }));
        let mut outcomes = Vec::new();
        for job in jobs {
            outcomes.push(job.await);
        }
        outcomes.into_iter().collect()
    }

    async fn start_nodes(&mut self, nodes: Vec<Node>) -> Result<(), Error> {
        let now = SystemTime::now();
        let configs = self
            .for_each(&nodes, move |layout, node, _| layout.config(node, now))
            .await?;
        let starts = Vec::from_iter(configs.into_iter().map(Relay::start).map(tokio::spawn));
        let mut outcome = Ok(());
        for (node, start) in nodes.into_iter().zip(starts) {
            match start.await.unwrap_or_else(|_| Err(Error::vanished())) {
                Ok(relay) => self.nodes.push((node, relay)),
                Err(error) => {
                    outcome = Err(Error::new(format!("{} cannot start: {error}", node.name)))
                }
            }
        }
        outcome
    }

    /// Sleeps a little, unless there is a reason to stop waiting for `what`.
    async fn pause(
        &self,
        what: &str,
        deadline: Option<Instant>,
        progress: Progress<'_>,
    ) -> Result<(), Error> {
        progress(None)?;
        if let Some((node, _)) = self.nodes.iter().find(|(_, relay)| relay.has_stopped()) {
            return Err(Error::new(format!("{} has stopped.", node.name)));
        } else if deadline.is_some_and(|deadline| Instant::now() > deadline) {
            let last_warning = |(node, _): &(Node, Relay)| {
                self.log(node)
                    .lines()
                    .rfind(|line| line.contains("[warn]"))
                    .map(String::from)
            };
            let warning = self
                .nodes
                .iter()
                .rev()
                .find_map(last_warning)
                .unwrap_or_default();
            return Err(Error::new(format!(
                "Gave up waiting for {what}. Keep the network's folder to see all logs. A warning: {warning}"
            )));
        }
        tokio::time::sleep(TICK).await;
        Ok(())
    }

    fn log(&self, node: &Node) -> String {
        fs::read_to_string(self.layout.file(node, "log")).unwrap_or_default()
    }
}

impl fmt::Debug for Network {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Network").field(&self.layout.root).finish()
    }
}

fn empty_folder(path: &Path) -> Result<PathBuf, Error> {
    let made = fs::create_dir_all(path)
        .and_then(|()| Ok((fs::read_dir(path)?.count(), path.canonicalize()?)));
    match made.map_err(|error| Error::file("make", path, &error))? {
        (0, whole) => Ok(whole),
        _ => Err(Error::new(format!(
            "{} is not empty, and was left alone. A network needs a new folder.",
            path.display()
        ))),
    }
}
