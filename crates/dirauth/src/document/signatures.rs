//! Signatures on a consensus, and the document that carries them by themselves (dir-spec §3.10).

use std::fmt::{self, Write};

use super::{Fields, Item, Lifetime, Object};
use crate::{Flavor, Id, Result};

#[derive(Clone)]
pub(crate) struct Signature {
    pub(crate) flavor: Flavor,
    pub(crate) identity: Id,
    pub(crate) key: Id,
    pub(crate) bytes: Vec<u8>,
}

impl Signature {
    /// What follows `directory-signature `.
    pub(crate) fn to_item(&self) -> String {
        let algorithm = match self.flavor {
            Flavor::Full => "",
            Flavor::Microdesc => "sha256 ",
        };
        let [identity, key] = [self.identity, self.key].map(hex::encode_upper);
        format!(
            "{algorithm}{identity} {key}\n{}",
            Object("SIGNATURE", &self.bytes)
        )
    }

    /// `None` for other items, and for flavours and algorithms that we do not know.
    fn read(item: &Item<'_>) -> Result<Option<Self>> {
        let words: Vec<_> = item.arguments().take(4).collect();
        let (flavor, identity, key) = match (item.keyword, &words[..]) {
            ("directory-signature", &[identity, key]) => (Flavor::Full, identity, key),
            ("additional-signature", &["microdesc", "sha256", identity, key]) => {
                (Flavor::Microdesc, identity, key)
            }
            _ => return Ok(None),
        };
        Ok(Some(Self {
            flavor,
            identity: item.unhex(identity)?,
            key: item.unhex(key)?,
            bytes: item.object()?,
        }))
    }
}

/// Signatures that have yet to be checked.
pub(crate) struct Detached {
    pub(crate) lifetime: Lifetime,
    /// By [`Flavor`], and empty for one that it lacks.
    pub(crate) digests: [Vec<u8>; 2],
    pub(crate) signatures: Vec<Signature>,
}

impl Detached {
    /// Room for both flavours from each of 64 authorities.
    pub(crate) const LONGEST: usize = 128 << 10;

    pub(crate) fn parse(text: &str) -> Result<Self> {
        let fields = Fields::of(text)?;
        let mut digests = [
            fields.one("consensus-digest")?.hex::<20>()?.into(),
            Vec::new(),
        ];
        for item in fields.all("additional-digest") {
            if let ["microdesc", "sha256", digest] = item.words()? {
                digests[Flavor::Microdesc as usize] = item.unhex::<32>(digest)?.into();
            }
        }
        let signatures = fields
            .0
            .iter()
            .filter_map(|item| Signature::read(item).transpose());
        Ok(Self {
            lifetime: Lifetime::read(&fields)?,
            digests,
            signatures: signatures.collect::<Result<_>>()?,
        })
    }
}

impl fmt::Display for Detached {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [full, microdesc] = self.digests.each_ref().map(hex::encode_upper);
        write!(f, "consensus-digest {full}\n{}", self.lifetime)?;
        writeln!(f, "additional-digest microdesc sha256 {microdesc}")?;
        for (flavor, keyword) in [
            (Flavor::Microdesc, "additional-signature microdesc"),
            (Flavor::Full, "directory-signature"),
        ] {
            for signature in self.signatures.iter().filter(|one| one.flavor == flavor) {
                f.write_str(keyword)?;
                f.write_char(' ')?;
                f.write_str(&signature.to_item())?;
            }
        }
        Ok(())
    }
}
