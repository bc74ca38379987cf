//! tonic without generated code, so that the test needs no `protoc`. These are the calls that such code makes.

use crate::{listen, run};
use futures_util::{StreamExt, stream};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use ringloop::compat::SendWrapper;
use ringloop::compat::hyper::{Connector, Executor, serve};
use std::convert::Infallible;
use std::time::Duration;
use tonic::{Request, Response, Status, Streaming};
use tonic_prost::ProstCodec;
use tower::service_fn;

#[derive(Clone, PartialEq, prost::Message)]
struct Number {
    #[prost(int64, tag = "1")]
    value: i64,
}

async fn double(request: Request<Number>) -> Result<Response<Number>, Status> {
    let value = request.get_ref().value.checked_mul(2).ok_or_else(|| Status::out_of_range("too large"))?;
    Ok(Response::new(Number { value }))
}

async fn route(request: hyper::Request<Incoming>) -> Result<hyper::Response<tonic::body::Body>, Infallible> {
    let mut grpc = tonic::server::Grpc::new(ProstCodec::<Number, Number>::default());
    let negate_each = async |request: Request<Streaming<Number>>| {
        let negate = |number: Result<Number, Status>| async move {
            ringloop::spawn(ringloop::time::sleep(Duration::from_micros(10))).await.unwrap();
            Ok(Number { value: -number?.value })
        };
        Ok(Response::new(SendWrapper::new(request.into_inner().then(negate))))
    };
    Ok(match request.uri().path() {
        "/Numbers/Double" => grpc.unary(service_fn(double), request).await,
        _ => grpc.streaming(service_fn(negate_each), request).await,
    })
}

#[test]
fn a_unary_and_a_streaming_call_go_through_tonic() {
    run(async {
        let (listener, addr) = listen().await;
        ringloop::spawn(serve(listener, service_fn(route)).into_future());
        let client = Client::builder(Executor::new()).http2_only(true).build::<_, tonic::body::Body>(Connector::new());
        let mut grpc = tonic::client::Grpc::with_origin(client, format!("http://{addr}").parse().unwrap());
        let codec = ProstCodec::<Number, Number>::default;

        for (value, expected) in [(21, Ok(42)), (i64::MAX, Err(tonic::Code::OutOfRange))] {
            let answer = grpc.unary(Request::new(Number { value }), "/Numbers/Double".parse().unwrap(), codec()).await;
            assert_eq!(answer.map(|answer| answer.get_ref().value).map_err(|status| status.code()), expected);
        }
        let numbers = Request::new(stream::iter(0..500).map(|value| Number { value }));
        let answers =
            grpc.streaming(numbers, "/Numbers/NegateEach".parse().unwrap(), codec()).await.unwrap().into_inner();
        assert!(answers.map(|answer| -answer.unwrap().value).collect::<Vec<_>>().await.into_iter().eq(0..500));
    });
}
