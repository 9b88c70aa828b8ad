//! The certificate of an `amqps` gateway.

use std::{fmt::Display, path::Path, sync::Arc};

use dotroute_core::{Error, ErrorKind, Result};
use rustls::{
    ServerConfig,
    crypto::ring,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsAcceptor;

pub(super) fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
    let chain: Vec<_> = chain.map_err(|cause| unusable("certificate", cause))?;
    if chain.is_empty() {
        return Err(unusable("certificate", "its file has none"));
    }
    let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable("key", cause))?;
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
    let config = ServerConfig::builder_with_provider(ring::default_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, key));
    Ok(Arc::new(config.map_err(|cause| unusable("certificate and key", cause))?).into())
}

/// It leaves out the path, in case a key was pasted in its place.
fn unusable(what: &str, cause: impl Display) -> Error {
    let message = format!(
        "cannot use the TLS {what}: {cause}; give PEM files, with an unencrypted key that belongs to the certificate"
    );
    Error::new(ErrorKind::InvalidInput, message)
}
