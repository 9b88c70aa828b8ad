//! A throwaway certificate authority, and servers that speak only TLS.

use std::{fs, path::PathBuf};

use anyhow::{Result, ensure};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::{
    RedisNode, RedisSentinel,
    redis_node::{free_address, with_retries},
};

/// An authority with a certificate for servers at `127.0.0.1`, and one for clients. The servers
/// that it starts demand the latter, so [`RedisNode::call`] does not reach them. Dropping it removes
/// the files. Its methods block the thread.
#[derive(Debug)]
pub struct RedisTls {
    directory: TempDir,
}

impl RedisTls {
    /// Makes `ca.pem`, `server.pem`, `server.key`, `client.pem` and `client.key`.
    pub fn issue() -> Result<Self> {
        let this = Self { directory: tempfile::Builder::new().prefix("dotroute-tls-").tempdir()? };
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, this.file("ca").to_string_lossy());
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        fs::write(this.file("ca.pem"), authority.pem())?;
        for (holder, name) in [("server", "127.0.0.1"), ("client", "client")] {
            let key = KeyPair::generate()?;
            let signed = CertificateParams::new([name.to_owned()])?.signed_by(&key, &authority)?;
            fs::write(this.file(&format!("{holder}.pem")), signed.pem())?;
            fs::write(this.file(&format!("{holder}.key")), key.serialize_pem())?;
        }
        Ok(this)
    }

    /// Where one of its files is.
    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// The URL options of a client that its servers accept.
    pub fn options(&self) -> String {
        let [ca, cert, key] = ["ca.pem", "client.pem", "client.key"].map(|name| self.file(name));
        format!("ca={}&cert={}&key={}", ca.display(), cert.display(), key.display())
    }

    /// The arguments that have any server take its clients on `port` too.
    pub fn arguments(&self, port: u16) -> Vec<String> {
        let files = [("ca-cert", "ca.pem"), ("cert", "server.pem"), ("key", "server.key")];
        let files = files.map(|(kind, name)| {
            [format!("--tls-{kind}-file"), self.file(name).display().to_string()]
        });
        ["--tls-port".to_owned(), port.to_string()]
            .into_iter()
            .chain(files.into_iter().flatten())
            .collect()
    }

    /// Starts a standalone server, which saves nothing.
    pub fn server(&self, arguments: &[&str]) -> Result<RedisNode> {
        self.start(arguments, "save \"\"\n")
    }

    /// Starts one sentinel, which knows `master` as [`RedisSentinel::MASTER_NAME`].
    pub fn sentinel(&self, master: &RedisNode, password: &str) -> Result<RedisNode> {
        let (name, ip, port) =
            (RedisSentinel::MASTER_NAME, master.address().ip(), master.address().port());
        let lines = format!("requirepass {password}\nsentinel monitor {name} {ip} {port} 1\n");
        self.start(&["--sentinel"], &lines)
    }

    /// Starts a cluster of one node, which has every slot.
    pub fn cluster(&self) -> Result<RedisNode> {
        let lines = format!(
            "save \"\"\ncluster-enabled yes\ntls-cluster yes\ncluster-port {}\nunixsocket redis.sock\n",
            free_address()?.port()
        );
        let node = self.start(&[], &lines)?;
        let socket = format!("redis+unix://{}", node.directory().join("redis.sock").display());
        let mut socket = redis::Client::open(socket)?.get_connection()?;
        redis::cmd("CLUSTER").arg(&["ADDSLOTSRANGE", "0", "16383"]).exec(&mut socket)?;
        with_retries("the cluster to come up", || {
            let info: String = redis::cmd("CLUSTER").arg("INFO").query(&mut socket)?;
            ensure!(info.contains("cluster_state:ok"), "it says {info}");
            Ok(())
        })?;
        Ok(node)
    }

    fn start(&self, arguments: &[&str], lines: &str) -> Result<RedisNode> {
        let [ca, cert, key] = ["ca.pem", "server.pem", "server.key"].map(|name| self.file(name));
        RedisNode::start(arguments, &mut Ok, |at, _| {
            Ok(format!(
                "port 0\ntls-port {}\ntls-replication yes\n\
                 tls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\n{lines}",
                at.port()
            ))
        })
    }
}
