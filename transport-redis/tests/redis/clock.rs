//! A server whose clock jumps. Moving every stored time the other way comes to the same.

use anyhow::Result;
use dotroute_redis::transport::{Transport, Window};
use dotroute_testkit::{eventually, in_time};
use futures::FutureExt;

use crate::site::{JOB, JOBS, Site, batch, bound, consume_jobs, jobs};

const JUMP: &str = "for _, set in ipairs({ 'sessions', 'records' }) do \
        for _, client in ipairs(redis.call('ZRANGE', ARGV[1] .. set, 0, -1)) do \
            redis.call('ZINCRBY', ARGV[1] .. set, -ARGV[2], client) \
        end \
    end \
    redis.call('HINCRBY', ARGV[1] .. 'meta', 'clock', -ARGV[2])";

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_jump_lapses_no_live_session_and_saves_no_dead_one() -> Result<()> {
    for (millis, newcomer_is_first) in [("600000", false), ("600000", true), ("-600000", false)] {
        let site = Site::start(&[])?;
        let (live, dead) =
            (site.transport("liveness=4s").await?, site.transport("liveness=2s").await?);
        live.declare(&bound(JOBS, JOB)?).await?;
        live.publish(&batch(1, 0..2)?).await?;
        let mut kept = consume_jobs(&live).await?;
        kept.trade(&[], Window::of(1)).await?;
        consume_jobs(&dead).await?.trade(&[], Window::of(1)).await?;
        drop(dead);

        site.tell(&["EVAL", JUMP, "0", "dotroute:{default:0}:", millis])?;
        if newcomer_is_first {
            in_time("a newcomer", site.transport("")).await??;
        }
        eventually("the dead one to lapse", async || Ok(jobs(&live).await?.ready == 1)).await?;
        assert_eq!(jobs(&live).await?.in_flight, 1);
        assert!(live.disconnected().now_or_never().is_none(), "after a jump of {millis} ms");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs Redis: run `cargo xtask integration redis`"]
async fn a_silent_client_that_still_listens_is_excused_only_once() -> Result<()> {
    let site = Site::start(&[])?;
    let (frozen, proxy) = site.proxied("liveness=60s").await?;
    frozen.declare(&bound(JOBS, JOB)?).await?;
    frozen.publish(&batch(1, 0..1)?).await?;
    let mut holder = consume_jobs(&frozen).await?;
    holder.trade(&[], Window::of(1)).await?;
    proxy.silence();

    for in_flight in [1, 0] {
        site.tell(&["EVAL", JUMP, "0", "dotroute:{default:0}:", "600000"])?;
        let newcomer = site.transport("").await?;
        eventually("its message", async || Ok(jobs(&newcomer).await?.in_flight == in_flight))
            .await?;
        newcomer.close().await?;
    }
    Ok(())
}
