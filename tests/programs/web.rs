use crate::servers::start;
use crate::support::*;
use http_body_util::{BodyExt, Full};
use hyper::body::Bytes;
use hyper_util::client::legacy::Client;
use ringloop::compat::hyper::{Connector, Executor};

fn request(server: &Server, http2: bool, method: &str, path: &str, body: &[u8]) -> (u16, Vec<u8>) {
    run(async {
        let client = Client::builder(Executor::new()).http2_only(http2).build(Connector::new());
        let request = hyper::Request::builder().method(method).uri(format!("http://{}{path}", server.addr));
        let response = client.request(request.body(Full::new(Bytes::copy_from_slice(body))).unwrap()).await.unwrap();
        (response.status().as_u16(), response.into_body().collect().await.unwrap().to_bytes().to_vec())
    })
}

#[test]
fn the_http_server_greets_and_echoes_over_both_versions() {
    let server = start("http_server", &["--threads", "2"]);
    for http2 in [false, true] {
        assert_eq!(request(&server, http2, "GET", "/", b""), (200, b"Hello, World!".to_vec()));
        assert!(request(&server, http2, "POST", "/echo", &pattern(2 << 20)) == (200, pattern(2 << 20)));
        assert_eq!(
            (request(&server, http2, "GET", "/echo", b"").0, request(&server, http2, "GET", "/x", b"").0),
            (405, 404)
        );
    }
}

#[test]
fn the_search_page_comes_in_pages_and_keeps_the_query_as_text() {
    let server = start("charfinder_http", &[]);
    let page = |query: &str| String::from_utf8(request(&server, false, "GET", &format!("/?{query}"), b"").1).unwrap();
    assert!(page("query=CHESS++black").contains("<td>U+265A</td><td>♚</td><td>BLACK CHESS KING</td>"));
    assert!(page("query=less-than+sign").contains("<td>&lt;</td>"));
    let hostile = page("query=%22%3E%3Cscript%3E%27%FF");
    assert!(!hostile.contains("<script") && hostile.matches("&quot;&gt;&lt;script&gt;&#x27;").count() == 2);
    let second = page("query=latin+letter&page=2");
    assert!(second.matches("<td>U+").count() == 100 && second.contains("?query=latin+letter&amp;page=3"));
    assert!(
        !page("query=latin+letter&page=99999").contains("Next") && page("query=latin&page=x").contains("Page 1 of")
    );
}
