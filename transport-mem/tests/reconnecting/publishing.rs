//! Batches that are sent again, cut short, held back or timed out.

use std::time::Duration;

use anyhow::Result;
use dotroute_mem::{ErrorKind, Overflow, limits::RECONNECT_PERIOD};
use tokio::time::{Instant, sleep};

use crate::scripted::{Call, Fault, Scripted, Sent, TIMEOUT, publish, reconnected, settle};

fn sent(sequence: u64, numbers: &[u32]) -> Sent {
    Sent { sequence, numbers: numbers.to_vec() }
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_sent_again_unchanged_and_later_messages_wait() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.script(Call::Publish, [Fault::LoseRequest, Fault::LoseReply]);
    let later = async {
        settle().await;
        publish(&bus, &[3]).await
    };
    tokio::try_join!(publish(&bus, &[1, 2]), later)?;

    let first = || sent(1, &[1, 2]);
    assert_eq!(wire.take_sent(), [first(), first(), first(), sent(2, &[3])]);
    assert_eq!(wire.backlog("jobs").await?, [1, 2, 3]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_batch_keeps_its_sequence_across_a_lapse() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.script(Call::Publish, [Fault::LoseReply]);
    let lapse = async {
        settle().await;
        wire.lapse().await
    };
    tokio::try_join!(publish(&bus, &[1]), lapse)?;
    publish(&bus, &[2]).await?;
    assert_eq!(wire.take_sent(), [sent(1, &[1]), sent(1, &[1]), sent(2, &[2])]);
    assert_eq!(wire.backlog("jobs").await?, [1, 2]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn what_an_answer_leaves_out_comes_first_in_a_new_batch() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.answer_at_most(2);
    wire.script(Call::Publish, [Fault::LoseReply]);
    let later = async {
        settle().await;
        publish(&bus, &[4, 5]).await
    };
    let reached = tokio::try_join!(publish(&bus, &[1, 2, 3]), later)?;

    assert_eq!(reached, (vec![1; 3], vec![1; 2]));
    let first = || sent(1, &[1, 2, 3]);
    assert_eq!(wire.take_sent(), [first(), first(), sent(2, &[3, 4, 5]), sent(3, &[5])]);
    assert_eq!(wire.backlog("jobs").await?, [1, 2, 3, 4, 5]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn an_offer_to_a_full_queue_survives_a_lost_reply() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    bus.queue("small").bind("job").capacity(2).overflow(Overflow::Wait).declare().await?;
    publish(&bus, &[1, 2]).await?;
    let make_room = async {
        sleep(Duration::from_secs(1)).await;
        wire.script(Call::Publish, [Fault::LoseReply]);
        wire.operator()?.purge("small").await
    };
    let (reached, _) = tokio::try_join!(publish(&bus, &[3]), make_room)?;

    assert_eq!((reached, wire.times(Call::Reconnect).len()), (vec![2], 1));
    assert_eq!(wire.backlog("small").await?, [3]);
    assert_eq!(wire.backlog("jobs").await?, [1, 2, 3]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn publishes_are_held_after_lost_state_even_through_another_reconnect() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let mut events = bus.events();
    wire.script(Call::Publish, [Fault::Hang]);
    let outages = async {
        settle().await;
        wire.lose_state()?;
        reconnected(&mut events).await;
        let back = Instant::now();
        wire.cut();
        sleep(RECONNECT_PERIOD).await;
        wire.operator()?.queue("theirs").bind("job").declare().await?;
        publish(&bus, &[2]).await.map(|_| back)
    };
    let (reached, back) = tokio::try_join!(publish(&bus, &[1]), outages)?;

    assert_eq!(wire.times(Call::Publish)[1], back + 2 * RECONNECT_PERIOD);
    assert_eq!((reached, wire.backlog("theirs").await?), (vec![2], vec![1, 2]));
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_lapse_holds_no_publish() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.lapse().await?;
    reconnected(&mut bus.events()).await;
    let back = Instant::now();
    publish(&bus, &[1]).await?;
    assert_eq!(back.elapsed(), Duration::ZERO);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_publish_that_times_out_offline_names_the_cause_and_is_never_sent() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.unplug().await;
    let began = Instant::now();
    let error = publish(&bus, &[1]).await.unwrap_err();
    assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::Timeout, false));
    assert!(error.to_string().contains("the cable is unplugged"), "{error}");
    assert_eq!(began.elapsed(), TIMEOUT);

    wire.plug_in();
    publish(&bus, &[2]).await?;
    assert_eq!(wire.take_sent(), [sent(1, &[2])]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_publish_that_times_out_while_held_is_never_sent() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.unplug().await;
    wire.lose_state()?;
    let return_late = async {
        sleep(TIMEOUT - 3 * RECONNECT_PERIOD / 2).await;
        wire.plug_in();
    };
    let error = tokio::join!(publish(&bus, &[1]), return_late).0.unwrap_err();
    assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::Timeout, false));

    publish(&bus, &[2]).await?;
    assert_eq!(wire.take_sent(), [sent(1, &[2])]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_timeout_says_may_be_stored_only_of_what_was_sent() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.script(Call::Publish, [Fault::Hang]);
    let behind = async {
        settle().await;
        wire.unplug().await;
        publish(&bus, &[2]).await
    };
    let (sent_once, unsent) = tokio::join!(publish(&bus, &[1]), behind);
    assert!(sent_once.unwrap_err().may_be_stored());
    assert!(!unsent.unwrap_err().may_be_stored());

    // The backend may have the first sequence, and would take its reuse for a repeat.
    wire.plug_in();
    publish(&bus, &[3]).await?;
    assert_eq!(wire.take_sent(), [sent(1, &[1]), sent(2, &[3])]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_certain_only_on_the_first_try() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    let full = Fault::Refuse(ErrorKind::BackendFull);
    wire.script(Call::Publish, [full, Fault::LoseReply, full]);
    for may_be_stored in [false, true] {
        let error = publish(&bus, &[1]).await.unwrap_err();
        assert_eq!((error.kind(), error.may_be_stored()), (ErrorKind::BackendFull, may_be_stored));
    }
    assert_eq!(wire.backlog("jobs").await?, [1]);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_flushes_over_a_connection_that_returns_in_time() -> Result<()> {
    let (bus, wire) = Scripted::start().await?;
    wire.unplug().await;
    let plug_in = async {
        sleep(TIMEOUT / 2).await;
        wire.plug_in();
        Ok(())
    };
    let (_, report, ()) =
        tokio::try_join!(biased; publish(&bus, &[1]), bus.shutdown(TIMEOUT), plug_in)?;
    assert!(report.is_clean(), "{report:?}");
    assert_eq!(wire.backlog("jobs").await?, [1]);
    Ok(())
}
