//! The OTLP client.

use std::fmt::Display;
use std::path::Path;

use hyper_rustls::HttpsConnectorBuilder;
use opentelemetry::KeyValue;
use opentelemetry_http::hyper::HyperClient;
use opentelemetry_otlp::{SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::resource::{EnvResourceDetector, TelemetryResourceDetector};
use opentelemetry_sdk::trace::SpanExporter as _;
use percent_encoding::percent_decode_str;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tonic::metadata::MetadataMap;
use tonic::transport::{Certificate, ClientTlsConfig, Identity};

use super::Error;
use super::settings::{Protocol, Settings, TlsFiles};

/// Connects only when there is something to send. Must be called within a runtime.
pub(super) fn exporter(settings: &Settings, service: &str) -> Result<SpanExporter, Error> {
    let (builder, timeout) = (SpanExporter::builder(), settings.request_timeout);
    let headers = settings.hidden_headers.iter().flat_map(|list| list.split(','));
    let headers = headers.filter_map(|pair| pair.split_once('='));
    let headers = headers.map(|(name, value)| (name.trim(), value.trim()));
    let mut exporter = match settings.protocol {
        Protocol::Grpc => {
            let metadata = headers.filter_map(|(name, value)| {
                let value: Vec<u8> = percent_decode_str(value).collect();
                Some((name.parse().ok()?, value.try_into().ok()?))
            });
            let metadata = MetadataMap::from_headers(metadata.collect());
            let builder = builder.with_tonic().with_timeout(timeout).with_metadata(metadata);
            match &settings.tls {
                Some(tls) => builder.with_tls_config(grpc_tls(tls)?).build()?,
                None => builder.build()?,
            }
        }
        Protocol::Http => {
            let builder = builder
                .with_http()
                .with_protocol(opentelemetry_otlp::Protocol::HttpBinary)
                .with_timeout(timeout)
                .with_headers(headers.map(|(name, value)| (name.into(), value.into())).collect());
            match &settings.tls {
                Some(tls) => {
                    let https = HttpsConnectorBuilder::new().with_tls_config(http_tls(tls)?);
                    let https = https.https_only().enable_http1().build();
                    builder.with_http_client(HyperClient::new(https, timeout, None)).build()?
                }
                None => builder.build()?,
            }
        }
    };
    exporter.set_resource(&resource(service));
    Ok(exporter)
}

fn grpc_tls(files: &TlsFiles) -> Result<ClientTlsConfig, Error> {
    let read = |path: &Path| std::fs::read(path).map_err(|error| unusable(path, error));
    let config =
        ClientTlsConfig::new().ca_certificate(Certificate::from_pem(read(&files.authorities)?));
    Ok(match &files.identity {
        Some((certificate, key)) => {
            config.identity(Identity::from_pem(read(certificate)?, read(key)?))
        }
        None => config,
    })
}

fn http_tls(files: &TlsFiles) -> Result<ClientConfig, Error> {
    let certificates = |path: &Path| {
        let all =
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        all.map_err(|error| unusable(path, error))
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates(&files.authorities)?);
    #[allow(deprecated, reason = "ring is the only provider that is built in")]
    let config = ClientConfig::builder().with_root_certificates(roots);
    let Some((certificate, key)) = &files.identity else { return Ok(config.with_no_client_auth()) };
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unusable(key, error))?;
    Ok(config.with_client_auth_cert(certificates(certificate)?, secret)?)
}

fn unusable(path: &Path, why: impl Display) -> Error {
    Error::Certificate { path: path.to_owned(), why: why.to_string() }
}

/// Describes this process. Later attributes override earlier ones.
fn resource(service: &str) -> Resource {
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    let named = std::env::var("OTEL_SERVICE_NAME").ok().filter(|name| !name.is_empty());
    Resource::builder_empty()
        .with_service_name(service.to_owned())
        .with_attributes([
            KeyValue::new("service.version", env!("CARGO_PKG_VERSION")),
            KeyValue::new("host.name", host),
            KeyValue::new("process.pid", i64::from(std::process::id())),
        ])
        .with_detector(Box::new(TelemetryResourceDetector))
        .with_detector(Box::new(EnvResourceDetector::new()))
        .with_attributes(named.map(|name| KeyValue::new("service.name", name)))
        .build()
}
