//! Which mirror a source serves, and by which slot and publication.

use postgres_protocol::escape::escape_identifier;

use crate::source::{Fault, stop};

/// The mirror that the source is attached to.
#[derive(Clone, Default)]
pub(super) struct Attachment {
    /// Of its slot, and of a publication of its own. Empty until it is known.
    pub name: String,
    /// `None` until it is chosen.
    pub publication: Option<Publication>,
    /// False for `verify`, which changes neither.
    pub is_owner: bool,
    /// The stored timeline and the present one, if there was a failover or a recovery between.
    pub timelines: Option<(u32, u32)>,
    /// Differs for each connection to the source that follows a failure.
    pub epoch: u64,
}

#[derive(Clone, PartialEq)]
pub(super) enum Publication {
    /// Made and kept up by the mirror, whose role must own the tables.
    Own,
    /// Made by someone else.
    Given(String),
}

impl Attachment {
    pub fn publication_name(&self) -> &str {
        match &self.publication {
            Some(Publication::Given(name)) => name,
            _ => &self.name,
        }
    }

    pub fn has_own_publication(&self) -> bool {
        !matches!(self.publication, Some(Publication::Given(_)))
    }

    /// The value of pgoutput's `publication_names`.
    pub fn publication_list(&self) -> String {
        escape_identifier(self.publication_name())
    }

    pub fn publication_is_gone(&self) -> Fault {
        let name = self.publication_name();
        stop(format!(
            "the publication {name} was dropped or renamed on the source"
        ))
    }
}
