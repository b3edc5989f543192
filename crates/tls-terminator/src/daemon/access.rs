//! Who may use the daemon, and so answer as the site. The kernel says who a client is.

use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use nix::sys::socket::{getsockopt, sockopt};
use nix::unistd::{Uid, User};

const MAX_GENERATIONS: usize = 64;

pub(crate) struct Access {
    others: Vec<u32>,
    /// A process whose descendants are permitted, whatever user they have become.
    ancestor: Option<u32>,
    /// Whether the daemon is there for one program, and ends with it.
    pub(super) is_private: bool,
}

impl Access {
    pub(super) fn new(users: &[String], ancestor: Option<u32>) -> Result<Self> {
        let find = |name: &String| match name.parse() {
            Ok(number) => Ok(number),
            Err(_) => Ok(User::from_name(name)?
                .with_context(|| format!("there is no user {name:?}"))?
                .uid
                .as_raw()),
        };
        let others = users.iter().map(find).collect::<Result<_>>()?;
        Ok(Self {
            others,
            ancestor,
            is_private: ancestor.is_some(),
        })
    }

    pub(super) fn private() -> Self {
        Self {
            others: Vec::new(),
            ancestor: None,
            is_private: true,
        }
    }

    /// Where other users may come, `check` alone keeps out the rest.
    pub(super) fn socket_mode(&self) -> u32 {
        let may_change_user = self.ancestor.is_some() && Uid::effective().is_root();
        if may_change_user || !self.others.is_empty() {
            0o666
        } else {
            0o600
        }
    }

    pub(super) fn check(&self, client: &UnixStream) -> Result<(), String> {
        let peer =
            getsockopt(client, sockopt::PeerCredentials).map_err(|error| error.to_string())?;
        let user = peer.uid();
        let line = std::iter::successors(u32::try_from(peer.pid()).ok(), |&child| parent(child));
        let is_descendant = |ancestor| line.take(MAX_GENERATIONS).any(|it| it == ancestor);
        let is_permitted = [0, Uid::effective().as_raw()].contains(&user)
            || self.others.contains(&user)
            || self.ancestor.is_some_and(is_descendant);
        is_permitted.then_some(()).ok_or_else(|| {
            format!("user {user} is not permitted: see `sealion-tls serve --allow-user`")
        })
    }
}

/// A process chooses its own name, which may hold anything but comes before the last bracket.
pub(crate) fn parent(process: u32) -> Option<u32> {
    let stat = std::fs::read(format!("/proc/{process}/stat")).ok()?;
    let stat = String::from_utf8_lossy(&stat);
    stat.rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}
