//! tonic's own transport, without generated code, so that the test needs no `protoc`.

use crate::run;
use crate::support::*;
use futures_util::{StreamExt, TryStreamExt, stream};
use ringloop::compat::hyper::serve;
use std::convert::Infallible;
use tonic::transport::{Channel, Server, server::TcpIncoming};
use tonic::{Request, Response, Status, Streaming, body::Body};
use tonic_prost::ProstCodec;
use tower::service_fn;

#[derive(Clone, PartialEq, prost::Message)]
struct Number {
    #[prost(int64, tag = "1")]
    value: i64,
}

async fn negate_each(request: hyper::Request<Body>) -> Result<hyper::Response<Body>, Infallible> {
    let negate = async |request: Request<Streaming<Number>>| {
        Ok::<_, Status>(Response::new(request.into_inner().map_ok(|number| Number { value: -number.value })))
    };
    Ok(tonic::server::Grpc::new(ProstCodec::<Number, Number>::default()).streaming(service_fn(negate), request).await)
}

#[test]
fn tonics_channel_streams_to_tonics_server_and_to_ours() {
    run(async {
        let incoming = TcpIncoming::bind("127.0.0.1:0".parse().unwrap()).unwrap();
        let (theirs, (listener, ours)) = (incoming.local_addr().unwrap(), listen().await);
        tokio::spawn(Server::builder().serve_with_incoming(service_fn(negate_each), incoming));
        let service = service_fn(|request: hyper::Request<hyper::body::Incoming>| negate_each(request.map(Body::new)));
        ringloop::spawn(serve(listener, service).into_future());

        for addr in [theirs, ours] {
            let channel = Channel::from_shared(format!("http://{addr}")).unwrap().connect().await.unwrap();
            let mut grpc = tonic::client::Grpc::new(channel);
            grpc.ready().await.unwrap();
            let numbers = Request::new(stream::iter(0..500).map(|value| Number { value }));
            let path = "/Numbers/NegateEach".parse().unwrap();
            let answers = grpc.streaming(numbers, path, ProstCodec::<Number, Number>::default()).await.unwrap();
            let answers: Vec<_> = answers.into_inner().map(|answer| -answer.unwrap().value).collect().await;
            assert!(answers.into_iter().eq(0..500));
        }
    });
}
