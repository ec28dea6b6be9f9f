//! TLS from a given certificate, for both ports.

use std::path::Path;
use std::sync::Arc;

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use upfuse_storage::Result;

use crate::hints::unusable_path;

pub(super) fn acceptor(chain_path: &Path, key_path: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(chain_path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .map_err(|error| unusable_path("tls_cert", chain_path, &error))?;
    if chain.is_empty() {
        let cause = "it holds no certificate in PEM form";
        return Err(unusable_path("tls_cert", chain_path, &cause));
    }
    let key_text =
        std::fs::read(key_path).map_err(|error| unusable_path("tls_key", key_path, &error))?;
    // The parser's own message may quote a line of the key.
    let key = PrivateKeyDer::from_pem_slice(&key_text).map_err(|_| {
        let cause = "it holds no unencrypted private key in PEM form";
        unusable_path("tls_key", key_path, &cause)
    })?;
    #[allow(deprecated, reason = "the other provider needs a large C library")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
        .map_err(|error| {
            let cause = format!("{error}; it must be the key of {}", chain_path.display());
            unusable_path("tls_key", key_path, &cause)
        })?;
    Ok(TlsAcceptor::from(Arc::new(config)))
}
