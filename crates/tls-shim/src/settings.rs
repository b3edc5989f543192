//! What a connection copies from its context, and may then change.

use std::ffi::{c_int, c_long};

use tls_client::suites::{self, GROUPS, Suite};
use tls_link::{TLS_1_2, TLS_1_3};

use crate::credentials::Credentials;
use crate::crypto::{OBJ_txt2nid, VerifyCallback};
use crate::error::{Reason, raise};

pub(crate) mod option {
    pub(crate) const IGNORE_UNEXPECTED_EOF: u64 = 1 << 7;
    pub(crate) const NO_TICKET: u64 = 1 << 14;
    pub(crate) const NO_COMPRESSION: u64 = 1 << 17;
    pub(crate) const MIDDLEBOX_COMPAT: u64 = 1 << 20;
    pub(crate) const SERVER_PREFERENCE: u64 = 1 << 22;
    pub(crate) const NO_TLS_1_2: u64 = 1 << 27;
    pub(crate) const NO_TLS_1_3: u64 = 1 << 29;
}

pub(crate) mod mode {
    pub(crate) const PARTIAL_WRITE: i64 = 1;
    pub(crate) const AUTO_RETRY: i64 = 4;
}

pub(crate) mod verify {
    pub(crate) const PEER: i32 = 1;
    pub(crate) const FAIL_IF_NONE: i32 = 2;
}

#[derive(Clone)]
pub(crate) struct Settings {
    pub(crate) options: u64,
    pub(crate) mode: c_long,
    /// 0 sets no bound.
    pub(crate) min_version: u16,
    pub(crate) max_version: u16,
    pub(crate) old_suites: Vec<&'static Suite>,
    pub(crate) new_suites: Vec<&'static Suite>,
    pub(crate) groups: Vec<u16>,
    /// What a client offers by ALPN.
    pub(crate) protocols: Vec<u8>,
    pub(crate) credentials: Credentials,
    pub(crate) verify_mode: c_int,
    pub(crate) verify_callback: Option<VerifyCallback>,
    pub(crate) verify_depth: c_int,
    pub(crate) security_level: u8,
    pub(crate) session_context: Vec<u8>,
    pub(crate) reads_ahead: bool,
    pub(crate) shuts_down_quietly: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            options: option::NO_COMPRESSION | option::MIDDLEBOX_COMPAT,
            mode: mode::AUTO_RETRY,
            min_version: 0,
            max_version: 0,
            old_suites: suites::OLD.iter().collect(),
            new_suites: suites::NEW.iter().collect(),
            groups: GROUPS.iter().map(|group| group.number).collect(),
            protocols: Vec::new(),
            credentials: Credentials::default(),
            verify_mode: 0,
            verify_callback: None,
            verify_depth: -1,
            // Debian's.
            security_level: 2,
            session_context: Vec::new(),
            reads_ahead: false,
            shuts_down_quietly: false,
        }
    }
}

impl Settings {
    /// The highest first.
    pub(crate) fn versions(&self) -> Vec<u16> {
        let highest = if self.max_version == 0 {
            u16::MAX
        } else {
            self.max_version
        };
        [(TLS_1_3, option::NO_TLS_1_3), (TLS_1_2, option::NO_TLS_1_2)]
            .into_iter()
            .filter(|(v, off)| self.options & off == 0 && (self.min_version..=highest).contains(v))
            .map(|(version, _)| version)
            .collect()
    }

    pub(crate) fn suites(&self) -> impl Iterator<Item = &'static Suite> {
        self.new_suites.iter().chain(&self.old_suites).copied()
    }

    pub(crate) fn set_cipher_list(&mut self, list: &str) -> c_int {
        let selection = suites::select(list);
        if selection.suites.is_empty() {
            return raise(
                Reason::NO_CIPHER_MATCH,
                "sealion-tls has only ECDHE with AES-GCM or ChaCha20",
            );
        }
        self.old_suites = selection.suites;
        self.security_level = selection.security_level.unwrap_or(self.security_level);
        1
    }

    pub(crate) fn set_ciphersuites(&mut self, list: &str) -> c_int {
        let suites = suites::select_new(list);
        if suites.is_empty() && !list.is_empty() {
            return raise(
                Reason::NO_CIPHER_MATCH,
                "sealion-tls has only AES-GCM and ChaCha20",
            );
        }
        self.new_suites = suites;
        1
    }

    /// Groups that the enclave lacks are left out, while one remains.
    pub(crate) fn set_groups(&mut self, nids: &[c_int]) -> c_int {
        let find = |nid: &c_int| GROUPS.iter().find(|group| group.nid == *nid);
        let groups = Vec::from_iter(nids.iter().filter_map(find).map(|group| group.number));
        if groups.is_empty() {
            return raise(
                Reason::BAD_VALUE,
                "sealion-tls has only X25519, P-256 and P-384",
            );
        }
        self.groups = groups;
        1
    }

    pub(crate) fn set_group_list(&mut self, list: &str) -> c_int {
        let mut nids = Vec::new();
        for name in list.split(':').map(str::trim) {
            let is_it = |known: &&str| known.eq_ignore_ascii_case(name);
            let text = std::ffi::CString::new(name).unwrap_or_default();
            // SAFETY: it is a string.
            let is_other = || name.starts_with("P-") || unsafe { OBJ_txt2nid(text.as_ptr()) } != 0;
            match GROUPS.iter().find(|group| group.names.iter().any(is_it)) {
                Some(group) => nids.push(group.nid),
                None if is_other() => {}
                None => {
                    return raise(
                        Reason::BAD_VALUE,
                        format_args!("there is no group {name:?}"),
                    );
                }
            }
        }
        self.set_groups(&nids)
    }

    pub(crate) fn set_session_context(&mut self, context: &[u8]) -> c_int {
        if context.len() > 32 {
            return raise(Reason::BAD_LENGTH, "a session context has at most 32 bytes");
        }
        self.session_context = context.into();
        1
    }

    /// Alone of all, this gives 0 for success.
    pub(crate) fn set_protocols(&mut self, list: &[u8]) -> c_int {
        if tls_client::strings(list).is_none() {
            return 1 + raise(Reason::BAD_VALUE, "the list for ALPN is malformed");
        }
        self.protocols = list.into();
        0
    }
}
