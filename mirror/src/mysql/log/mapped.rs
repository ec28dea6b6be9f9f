//! What the table ids of row events stand for.

use std::sync::Arc;

use super::event::Event;
use super::rows::Decoder;
use super::table_map::{layouts, mapped_name};
use crate::mysql::catalog::Catalog;
use crate::mysql::schema::TableName;
use crate::source::{Action, Result, RowKind};

pub(super) struct Mapped {
    /// The event that told, so that the same one need not be read again.
    pub event: Vec<u8>,
    pub name: TableName,
    /// `None` if the table is not followed.
    pub decoder: Option<Arc<Decoder>>,
    /// Whether deleting its rows, and updating them, can change followed tables through foreign keys.
    acts_on_delete: bool,
    acts_on_update: bool,
}

impl Mapped {
    pub fn new(event: &Event, catalog: &mut Catalog) -> Result<Self> {
        let name = mapped_name(event)?;
        let mut decoder = None;
        if let Some(followed) = catalog.get(&name) {
            match layouts(event, &followed.definition) {
                Some(layouts) => decoder = Some(Arc::new(Decoder::new(followed, layouts)?)),
                None => catalog.invalidate(&name, "its columns changed without a logged statement"),
            }
        }
        let keys: Vec<_> = catalog
            .keys_to(&name)
            .map(|(_, key)| (key.on_delete, key.on_update))
            .collect();
        Ok(Self {
            event: event.body().to_vec(),
            acts_on_delete: keys.iter().any(|key| key.0 != Action::Nothing),
            acts_on_update: keys.iter().any(|key| key.1 != Action::Nothing),
            name,
            decoder,
        })
    }

    #[inline]
    pub fn acts_on(&self, kind: RowKind) -> bool {
        match kind {
            RowKind::Delete => self.acts_on_delete,
            RowKind::Before => self.acts_on_update,
            RowKind::Insert | RowKind::After => false,
        }
    }
}
