//! The conformance suite, with a directory for each scenario.

use dotroute_file::{
    FileTransport, Result,
    conformance::Backend,
    conformance_suite,
    transport::{Transport, async_trait},
};

use crate::site::Site;

#[async_trait]
impl Backend for Site {
    async fn connect(&self, options: &str) -> Result<Box<dyn Transport>> {
        Ok(Box::new(FileTransport::connect(&self.url(options)).await?))
    }
}

conformance_suite!(async { Site::new().unwrap() });
