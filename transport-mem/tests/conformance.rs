//! The conformance suite, in memory.

use dotroute_mem::{
    MemTransport, Result,
    conformance::Backend,
    conformance_suite,
    transport::{Transport, async_trait},
};

struct Memory;

#[async_trait]
impl Backend for Memory {
    async fn connect(&self, options: &str) -> Result<Box<dyn Transport>> {
        Ok(Box::new(MemTransport::connect(&format!("mem://conformance?{options}"))?))
    }
}

conformance_suite!(async { Memory });
