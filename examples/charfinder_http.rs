//! Finds Unicode characters by name, as a web page on axum. Try <http://127.0.0.1:8000/?query=chess+black>.

#![forbid(unsafe_code)]

#[path = "support/char_index.rs"]
mod char_index;
#[path = "support/cli.rs"]
mod cli;

use axum::extract::{RawQuery, State};
use axum::response::Html;
use axum::{Router, routing::get};
use char_index::CharIndex;
use html_escape::encode_quoted_attribute as escape;
use ringloop::net::TcpListener;
use ringloop::{compat, signal};
use std::io;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

const PAGE_SIZE: usize = 100;
const STYLE: &str = include_str!("support/charfinder.css");
/// How long the requests in progress get to finish after SIGINT or SIGTERM.
const GRACE: Duration = Duration::from_secs(1);

/// Serves a page that lists the characters whose names have all the words of a query.
#[derive(clap::Parser)]
#[command(name = "charfinder_http")]
struct Args {
    /// Where to listen; port 0 picks a free port
    #[arg(default_value = "127.0.0.1:8000")]
    addr: String,
}

fn row(&character: &char) -> String {
    let (code, name) = (u32::from(character), char_index::name(character));
    format!("<tr><td>U+{code:04X}</td><td>{}</td><td>{name}</td></tr>\n", escape(character.encode_utf8(&mut [0; 4])))
}

fn pager(query: &str, page: usize, pages: usize) -> String {
    let query: String = form_urlencoded::byte_serialize(query.as_bytes()).collect();
    let link = |to: usize, relation, text| match (1..=pages).contains(&to) {
        true => format!(r#"<a rel="{relation}" href="/?query={query}&amp;page={to}">{text}</a>"#),
        false => String::new(),
    };
    format!(
        "<nav>{}<span>Page {page} of {pages}</span>{}</nav>",
        link(page - 1, "prev", "Previous"),
        link(page + 1, "next", "Next")
    )
}

fn results(index: &CharIndex, query: &str, page: usize) -> String {
    if query.is_empty() {
        return r#"<p>Try <a href="/?query=chess+black">chess black</a> or <a href="/?query=cat+face">cat face</a>.</p>"#.into();
    }
    let found = index.search(query);
    let pages = found.len().div_ceil(PAGE_SIZE).max(1);
    let page = page.clamp(1, pages);
    let mut html = format!("<p>{} for “{}”</p>\n", char_index::count_of(&found), escape(query));
    if let Some(shown) = found.chunks(PAGE_SIZE).nth(page - 1) {
        let rows: String = shown.iter().map(row).collect();
        html += &format!("<table>\n<tr><th>Code</th><th>Character</th><th>Name</th></tr>\n{rows}</table>\n");
    }
    html + &if pages > 1 { pager(query, page, pages) } else { String::new() }
}

async fn search_page(State(index): State<Arc<CharIndex>>, RawQuery(fields): RawQuery) -> Html<String> {
    let fields = form_urlencoded::parse(fields.as_deref().unwrap_or_default().as_bytes());
    let field = |name| {
        fields.clone().find(|(key, _)| key == name).map(|(_, value)| value.trim().to_owned()).unwrap_or_default()
    };
    let (query, page) = (field("query"), field("page").parse().unwrap_or(1));
    let (results, query) = (results(&index, &query, page), escape(&query));
    Html(format!(
        r#"<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>Character finder</title>
<style>{STYLE}</style>
<h1>Character finder</h1>
<p>Find Unicode characters by the words of their names.</p>
<form action="/" role="search">
<input type="search" name="query" value="{query}" aria-label="Words of the name" autofocus>
<button>Find</button>
</form>
{results}
</html>
"#
    ))
}

async fn serve(addr: &str) -> io::Result<()> {
    let listener = TcpListener::bind(addr).await.map_err(cli::cannot_listen(addr))?;
    let app = Router::new().route("/", get(search_page)).with_state(Arc::new(CharIndex::build()));
    let exit = signal::interrupt_or_terminate();
    cli::announce(listener.local_addr()?)?;
    match compat::hyper::serve(listener, app).with_graceful_shutdown(exit).shutdown_timeout(GRACE).await {
        Err(error) if error.kind() == io::ErrorKind::TimedOut => Ok(()),
        result => result,
    }
}

fn main() -> ExitCode {
    cli::main(|args: Args| ringloop::run(serve(args.addr.trim()))?)
}
