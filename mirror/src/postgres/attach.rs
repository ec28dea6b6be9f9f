//! Attaches a mirror to a server, checks that it is still the same one, and detaches it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use upfuse_storage::util::lock;

use super::attachment::{Attachment, Publication};
use super::connection::{Connection, Purpose};
use super::slot::BorrowedSlot;
use super::{Server, publication, slot};
use crate::source::{Message, Result, invalid, stop};

/// What is stored, to know the source again.
#[derive(Serialize, Deserialize)]
struct Identity {
    system: u64,
    timeline: u32,
    database: u32,
    /// The id of the publication, which changes if it is dropped and made again.
    publication: Option<u32>,
    /// The name of a publication that is not the mirror's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    given: Option<String>,
}

fn recalled(mirror_id: u64, stored: &str) -> Attachment {
    let identity = serde_json::from_str::<Identity>(stored).ok();
    let given = identity.and_then(|identity| identity.given);
    Attachment {
        name: name_of(mirror_id),
        publication: Some(given.map_or(Publication::Own, Publication::Given)),
        epoch: fastrand::u64(..),
        ..Attachment::default()
    }
}

fn name_of(mirror_id: u64) -> String {
    format!("upfuse_{mirror_id:016x}")
}

/// Lets an inspection judge the tables by the publication that the mirror uses.
pub(super) fn recall(server: &Server, mirror_id: u64, stored: &str) {
    *lock(&server.attachment) = recalled(mirror_id, stored);
}

pub(super) fn attach(server: &Arc<Server>, mirror_id: u64, stored: Option<&str>) -> Result<String> {
    let name = name_of(mirror_id);
    let mut connection = Connection::open(server, Purpose::Replication)?;
    // A killed mirror's process may still be waiting to make a temporary slot.
    connection.query(&format!(
        "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots
         WHERE starts_with(slot_name, '{name}_copy_')
           AND NOT starts_with(slot_name, '{name}_copy_{:08x}')",
        server.run_id
    ))?;
    let mut attachment = match stored {
        Some(stored) => check(server, &mut connection, mirror_id, stored)?,
        None => create(server, &mut connection, name)?,
    };
    let mut identity = identify(&mut connection, &attachment)?;
    // Whether the new timeline continues the mirror is not known yet.
    if let Some((then, _)) = attachment.timelines {
        identity.timeline = then;
    }
    attachment.is_owner = true;
    *lock(&server.attachment) = attachment;
    Ok(serde_json::json!(identity).to_string())
}

fn create(server: &Arc<Server>, connection: &mut Connection, name: String) -> Result<Attachment> {
    let attachment = Attachment {
        name,
        publication: Some(publication::choose(server, connection)?),
        epoch: fastrand::u64(..),
        ..Attachment::default()
    };
    let name = &attachment.name;
    let has_publication = identify(connection, &attachment)?.publication.is_some();
    if has_publication && slot::is_whole(connection, name)? {
        return Ok(attachment);
    }
    slot::remove(server, connection, name)?;
    // The log is read by the catalog of its time, so the publication must be the older of the two.
    if !has_publication && attachment.has_own_publication() {
        let options = publication::options(connection.version);
        connection.query(&format!("CREATE PUBLICATION {name}{options}"))?;
    }
    let command = format!("{name} LOGICAL pgoutput (SNAPSHOT 'nothing')");
    slot::create(server, connection, &command)?;
    Ok(attachment)
}

fn identify(connection: &mut Connection, attachment: &Attachment) -> Result<Identity> {
    let (system, name) = (
        connection.row("IDENTIFY_SYSTEM")?,
        attachment.publication_name(),
    );
    let ids = connection.row(&format!(
        "SELECT oid, (SELECT oid FROM pg_publication WHERE pubname = {})
         FROM pg_database WHERE datname = current_database()",
        postgres_protocol::escape::escape_literal(name)
    ))?;
    Ok(Identity {
        system: system.get(0)?,
        timeline: system.get(1)?,
        database: ids.get(0)?,
        publication: ids.get(1).ok(),
        given: (!attachment.has_own_publication()).then(|| name.to_owned()),
    })
}

/// Whether the server's history is the mirror's too is left to `proof`.
fn check(
    server: &Server,
    connection: &mut Connection,
    mirror_id: u64,
    stored: &str,
) -> Result<Attachment> {
    let (source, mut attachment) = (&server.endpoint, recalled(mirror_id, stored));
    connection.refuse_standby()?;
    let now = identify(connection, &attachment)?;
    let is_same = |then: &Identity| (then.system, then.database) == (now.system, now.database);
    let Some(then) = serde_json::from_str(stored).ok().filter(is_same) else {
        return Err(stop(format!(
            "{source} is not the server and database that this mirror was copied from"
        )));
    };
    let used = attachment.publication_name();
    if let Some(asked) = source.publication.as_ref().filter(|asked| *asked != used) {
        let what = format!(
            "the mirror reads the publication {used}, and the log since then may not fit \
             {asked}: change to it with "
        );
        return Err(invalid(Message::from(what).with_option("resync", "*")));
    }
    if then.publication != now.publication {
        return Err(attachment.publication_is_gone());
    }
    attachment.timelines = (then.timeline != now.timeline).then_some((then.timeline, now.timeline));
    slot::usable(connection, &attachment.name, attachment.timelines)?;
    Ok(attachment)
}

pub(super) fn detach(server: &Arc<Server>, mirror_id: u64) -> Result<Vec<String>> {
    let name = name_of(mirror_id);
    let mut connection = server.connect()?;
    let mut removed = Vec::new();
    if slot::remove(server, &mut connection, &name)? {
        removed.push(format!("replication slot {name}"));
    }
    let sql = format!("SELECT FROM pg_publication WHERE pubname = '{name}'");
    if !connection.query(&sql)?.is_empty() {
        connection.query(&format!("DROP PUBLICATION {name}"))?;
        removed.push(format!("publication {name}"));
    }
    *lock(&server.attachment) = Attachment::default();
    Ok(removed)
}

pub(super) fn borrow(server: &Arc<Server>, mirror_id: u64, stored: &str) -> Result<BorrowedSlot> {
    let mut connection = Connection::open(server, Purpose::Replication)?;
    *lock(&server.attachment) = check(server, &mut connection, mirror_id, stored)?;
    Ok(BorrowedSlot {
        name: slot::copy(server, &mut connection, &name_of(mirror_id))?,
        _holder: connection,
    })
}

/// What stays on the server when the mirror exits.
pub(super) fn leftovers(attachment: &Attachment) -> Message {
    let name = &attachment.name;
    let what = format!(
        "The replication slot {name} stays on the source, and keeps its WAL until the mirror \
         runs again. To remove it, run the mirror with "
    );
    let mut by_hand = format!(", or on the source: SELECT pg_drop_replication_slot('{name}');");
    if attachment.has_own_publication() {
        by_hand += &format!(" DROP PUBLICATION {name};");
    }
    Message::from(what)
        .then(Message::option_name("detach"))
        .then(by_hand)
}
