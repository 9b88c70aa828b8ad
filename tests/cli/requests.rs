//! `dotroute request`

use dotroute::Message;
use serde_json::json;

use crate::site::Site;

on_every_backend! {
    a_request_prints_its_reply,
    a_request_that_fails_says_why,
}

async fn halve(number: Message<i32>) -> Result<(i32, Option<String>), dotroute::HandlerError> {
    if number.body() % 2 != 0 {
        return Err("it is odd\u{1b}[2J".into());
    }
    Ok((number.body() / 2, number.header("unit").map(str::to_owned)))
}

async fn a_request_prints_its_reply(site: &Site) {
    site.bus().await.subscribe("halve").reply(halve).await.unwrap();
    site.ok("request halve -8 -H unit=kg").await.prints(r#"[-4,"kg"]"#);
    site.pipe("6\n", "request halve --content-type application/msgpack")
        .await
        .ok()
        .prints("[3,null]");
    assert_eq!(site.ok("request halve 2 --json").await.object()["payload"], json!([1, null]));
}

async fn a_request_that_fails_says_why(site: &Site) {
    site.bus().await.subscribe("halve").reply(halve).await.unwrap();
    site.run("request halve 7").await.fails(1, r"it is odd\u{1b}[2J");
    site.run("request halve {}").await.fails(1, "cannot decode");
    site.run("request halv 8").await.fails(1, "dotroute route");
    site.ok("declare unattended slow").await;
    site.run("request slow 8 --timeout 0.2").await.fails(1, "no reply in 200ms");
    site.until("unattended", "expired", 1).await;
}
