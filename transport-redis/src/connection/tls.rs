//! The certificates of a `rediss` URL, and what a failed handshake means.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
};

use dotroute_core::{Error, ErrorKind, Result, transport::Address};
use redis::RedisError;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::{CryptoProvider, ring},
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsConnector;

/// Reading the system's authorities takes long, so it is done once.
static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    for cause in &found.errors {
        tracing::warn!(%cause, "cannot read some of the system's certificate authorities");
    }
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(found.certs);
    Arc::new(roots)
});

/// Several times a bundle of every public authority.
const LARGEST_FILE: u64 = 4 * 1024 * 1024;

pub(crate) struct Tls {
    /// Trusted instead of the system's authorities.
    ca: Option<PathBuf>,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
}

impl Tls {
    pub(crate) const OPTIONS: [&str; 3] = ["ca", "cert", "key"];

    /// `None` if the scheme asks for no TLS.
    pub(crate) fn of(address: &Address) -> Result<Option<Self>> {
        let is_wanted = address.scheme().starts_with("rediss");
        match Self::OPTIONS.map(|name| address.option(name).map(PathBuf::from)) {
            [None, None, None] if !is_wanted => Ok(None),
            _ if !is_wanted => Err(invalid(
                "`ca`, `cert` and `key` are for TLS; start the URL with rediss://, \
                 rediss+sentinel:// or rediss+cluster://",
            )),
            [ca, cert, key] if cert.is_some() == key.is_some() => {
                Ok(Some(Self { ca, identity: cert.zip(key) }))
            }
            _ => Err(invalid("a client certificate takes both `cert` and `key`; set the other")),
        }
    }

    /// Reads the files anew each time, so that a renewed certificate needs no restart.
    pub(crate) fn connector(&self) -> Result<TlsConnector> {
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds anywhere")]
        let provider = CryptoProvider::get_default()
            .cloned()
            .unwrap_or_else(|| ring::default_provider().into());
        let roots = match &self.ca {
            Some(ca) => {
                let mut roots = RootCertStore::empty();
                certificates("ca", ca)?
                    .into_iter()
                    .try_for_each(|it| roots.add(it))
                    .map_err(unusable)?;
                Arc::new(roots)
            }
            None => Arc::clone(&SYSTEM_ROOTS),
        };
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.map_err(unusable)?.with_root_certificates(roots);
        let config = match &self.identity {
            Some((cert, key)) => {
                let chain = certificates("cert", cert)?;
                let key = PrivateKeyDer::from_pem_slice(&read("key", key, "PRIVATE KEY")?)
                    .map_err(unusable)?;
                config.with_client_auth_cert(chain, key).map_err(unusable)?
            }
            None => config.with_no_client_auth(),
        };
        Ok(Arc::new(config).into())
    }

    /// Explains a failure to connect, if using `tls` or going without is its likely cause.
    pub(crate) fn explain(tls: Option<&Self>, error: &RedisError, server: &str) -> Option<Error> {
        use ErrorKind::{Disconnected, Unauthorized};

        let text = error.to_string();
        let hung_up = error.is_connection_dropped() && !error.is_connection_refusal();
        let (kind, advice) = match tls {
            _ if error.code().is_some() => return None,
            Some(_) if text.contains("invalid peer certificate") => (
                Unauthorized,
                "set `ca` to the authority that signed its certificate, and use a host that it names",
            ),
            Some(_) if text.contains("fatal alert") => {
                (Unauthorized, "set `cert` and `key` to a client certificate that it trusts")
            }
            Some(_) if hung_up => (
                Disconnected,
                "check that it runs there with TLS, and that it trusts `cert` and `key`",
            ),
            None if hung_up => {
                (Disconnected, "check that it runs there, and write rediss if it expects TLS")
            }
            _ => return None,
        };
        Some(Error::new(kind, format!("cannot connect to Redis at {server}: {text}; {advice}")))
    }
}

fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let pem = read(option, path, "CERTIFICATE")?;
    CertificateDer::pem_slice_iter(&pem).collect::<Result<_, _>>().map_err(unusable)
}

/// Reads a PEM file that must have a section of this `kind`. Errors leave out the path, in case a
/// key was pasted in its place.
fn read(option: &str, path: &Path, kind: &str) -> Result<Vec<u8>> {
    let mut pem = Vec::new();
    File::open(path)
        .and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut pem))
        .map_err(|error| invalid(format!("cannot read the file that `{option}` names: {error}")))?;
    if !String::from_utf8_lossy(&pem).contains(&format!("{kind}-----")) {
        return Err(invalid(format!("the file that `{option}` names has no {kind} in PEM format")));
    }
    Ok(pem)
}

fn unusable(error: impl std::fmt::Display) -> Error {
    invalid(format!(
        "the TLS files cannot be used ({error}); `key` must belong to `cert`, and be unencrypted"
    ))
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}
