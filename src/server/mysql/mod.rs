//! The MySQL protocol.

use std::sync::Arc;

use tokio::net::TcpListener;

use super::Shared;

pub(super) async fn serve(_listener: TcpListener, shared: Arc<Shared>) {
    shared.shutdown.begun().await;
}
