//! A controller's proof: the cookie, a challenge on it, or a password (control-spec §3.5, §3.24).

use std::fmt;
use std::path::{self, PathBuf};

use hmac::{Hmac, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use super::reply::Reply;
use super::request::secret;
use crate::config::options::first_word;
use crate::config::torrc::in_quotes;
use crate::error::Error;
use crate::keys::{COUNT, stretch};
use crate::storage::publish_file;

pub(super) struct Cookie {
    secret: [u8; 32],
    path: PathBuf,
}

/// A salt, a count and a hash.
#[derive(Clone)]
pub(super) struct Password([u8; 29]);

/// The ways in that are configured.
pub(super) struct Locks<'a> {
    pub(super) cookie: Option<&'a Cookie>,
    pub(super) passwords: &'a [Password],
}

/// A value for `HashedControlPassword`, with a new salt.
pub fn hash_password(password: &[u8]) -> String {
    let salt: [u8; 8] = rand::random();
    format!(
        "16:{}",
        hex::encode_upper([&salt[..], &[COUNT], &stretch(&salt, COUNT, password)].concat())
    )
}

impl Cookie {
    pub(super) fn write((path, mode): &(PathBuf, u32)) -> Result<Self, Error> {
        let secret: [u8; 32] = rand::random();
        publish_file(path, &secret, *mode)?;
        Ok(Self {
            secret,
            path: path::absolute(path).unwrap_or_else(|_| path.clone()),
        })
    }

    fn hash(&self, direction: &str, nonces: [&[u8]; 2]) -> [u8; 32] {
        let key = format!("Tor safe cookie authentication {direction} hash");
        let mac = Hmac::<Sha256>::new_from_slice(key.as_bytes()).expect("HMAC takes any key");
        mac.chain_update(self.secret)
            .chain_update(nonces.concat())
            .finalize()
            .into_bytes()
            .into()
    }
}

impl Password {
    pub(super) fn parse(value: &str) -> Result<Self, String> {
        let bytes = value
            .strip_prefix("16:")
            .and_then(|digits| hex::decode(digits).ok()?.try_into().ok());
        bytes
            .map(Self)
            .ok_or_else(|| "the value must be what `sealion --hash-password` prints".into())
    }

    fn is(&self, password: &[u8]) -> bool {
        let [a, b, c, d, e, f, g, h, count, hash @ ..] = self.0;
        stretch(&[a, b, c, d, e, f, g, h], count, password)
            .ct_eq(&hash)
            .into()
    }
}

impl fmt::Debug for Password {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Password")
    }
}

impl Locks<'_> {
    /// The AUTH line of PROTOCOLINFO.
    pub(super) fn describe(&self) -> String {
        let methods = match (self.cookie.is_some(), self.passwords.is_empty()) {
            (true, true) => "COOKIE,SAFECOOKIE",
            (true, false) => "COOKIE,SAFECOOKIE,HASHEDPASSWORD",
            (false, false) => "HASHEDPASSWORD",
            (false, true) => "NULL",
        };
        let path = self
            .cookie
            .map(|cookie| in_quotes(cookie.path.as_os_str().as_encoded_bytes()));
        format!(
            "AUTH METHODS={methods}{}",
            path.map(|path| format!(" COOKIEFILE={path}"))
                .unwrap_or_default()
        )
    }

    /// Gives the answer, and what AUTHENTICATE will have to bring.
    pub(super) fn challenge(&self, arguments: &str) -> Result<(Reply, [u8; 32]), Reply> {
        let (method, nonce) = first_word(arguments);
        if !method.eq_ignore_ascii_case("SAFECOOKIE") {
            return Err(Reply::line(
                513,
                "AUTHCHALLENGE only supports SAFECOOKIE authentication",
            ));
        }
        let cookie = self
            .cookie
            .ok_or(Reply::line(515, "Cookie authentication is disabled"))?;
        let theirs = secret(nonce)
            .filter(|nonce| !nonce.is_empty())
            .ok_or(Reply::line(513, "Invalid client nonce"))?;
        let ours: [u8; 32] = rand::random();
        let hash = hex::encode_upper(cookie.hash("server-to-controller", [&theirs, &ours]));
        let text = format!(
            "AUTHCHALLENGE SERVERHASH={hash} SERVERNONCE={}",
            hex::encode_upper(ours)
        );
        Ok((
            Reply::line(250, text),
            cookie.hash("controller-to-server", [&theirs, &ours]),
        ))
    }

    pub(super) fn open(&self, arguments: &str, challenged: Option<[u8; 32]>) -> Result<(), Reply> {
        let unreadable =
            "Invalid hexadecimal encoding. A password in plain text goes in double quotes.";
        let given = secret(arguments).ok_or(Reply::line(551, unreadable))?;
        let is = |expected: &[u8; 32]| bool::from(given.ct_eq(expected));
        // stem tells the failures apart by these words.
        let cause = match (challenged, self.cookie) {
            (Some(expected), _) if is(&expected) => return Ok(()),
            (Some(_), _) => "Safe cookie response did not match expected value.",
            (None, Some(cookie)) if is(&cookie.secret) => return Ok(()),
            _ if self.passwords.iter().any(|password| password.is(&given)) => return Ok(()),
            (None, None) if self.passwords.is_empty() => return Ok(()),
            (None, None) => "Password did not match HashedControlPassword value from configuration",
            (None, Some(_)) if self.passwords.is_empty() => {
                "Authentication cookie did not match expected value."
            }
            (None, Some(_)) => {
                "Password did not match HashedControlPassword *or* authentication cookie."
            }
        };
        Err(Reply::line(515, format!("Authentication failed: {cause}")))
    }
}
