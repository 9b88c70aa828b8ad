//! What `connect` says of a URL that it cannot use.
#![cfg(test)]

use dotroute::ErrorKind;

#[tokio::test]
async fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    let mut cases = vec![
        ("", ErrorKind::InvalidInput, "no scheme"),
        (
            "amqp://guest:hunter2@localhost",
            ErrorKind::InvalidInput,
            "amqp:// is not a known scheme",
        ),
    ];
    if cfg!(feature = "mem") {
        cases.push(("mem://?exchnage=a", ErrorKind::InvalidInput, "exchnage"));
    }
    for (url, kind, cause) in cases {
        let error = dotroute::connect(url).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert!(
            error.to_string().contains(cause) && !format!("{error:?}").contains("hunter2"),
            "{error}"
        );
    }
}
