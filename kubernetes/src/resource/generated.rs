//! Reads what is installed of the values that a chart generates, so that they stay.

use kube::ResourceExt;
use serde_json::{Value, json};
use usher_manifests::{Bundle, Object, Role, Settled};
use x509_parser::extensions::ParsedExtension;
use x509_parser::pem::parse_x509_pem;

use super::refusal::{Attempt, Setback};
use super::session::{OWNER, Session};

/// `None` if nothing is generated. Call it before any write, as hooks are deleted to be made again.
pub(super) async fn settle(session: &Session<'_>, bundle: &Bundle) -> Attempt<Option<Settled>> {
    if !bundle.objects().iter().any(Object::has_generated) {
        return Ok(None);
    }
    let mut live = Vec::new();
    for object in bundle.objects() {
        live.push(installed(session, object).await?);
    }
    let settled =
        bundle.settle(&live, authority_of).map_err(|lost| Setback::Fail(lost.to_string()))?;
    for value in &settled.values {
        session.voice.learn(&json!({"stringData": {"generated": value}}));
    }
    let secrets = settled.bundle.objects().iter().filter(|it| it.reference.is_secret());
    secrets.for_each(|it| session.voice.learn(&it.body));
    Ok(Some(settled))
}

/// The key identifier of a certificate's signer, or else of itself. Names would not do, as two of a chart's
/// authorities may share one.
fn authority_of(text: &str) -> Option<Vec<u8>> {
    let (_, pem) = parse_x509_pem(text.as_bytes()).ok()?;
    let certificate = pem.parse_x509().ok()?;
    let (mut signer, mut own) = (None, None);
    for extension in certificate.extensions() {
        match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(it) => signer = it.key_identifier.as_ref(),
            ParsedExtension::SubjectKeyIdentifier(it) => own = Some(it),
            _ => {}
        }
    }
    Some(signer.or(own).map_or(certificate.public_key().raw, |id| id.0).to_vec())
}

async fn installed(session: &Session<'_>, object: &Object) -> Attempt<Value> {
    let entry = session.entry(&object.reference);
    let lasts = match object.role() {
        Role::Lasting => true,
        Role::Hook(_) => !entry.runs_once(),
        Role::Skipped(_) => false,
    };
    if !lasts || !object.has_generated() {
        return Ok(Value::Null);
    }
    let live = session.find(&entry).await?.map(|(_, live)| live);
    Ok(json!(live.filter(|it| it.annotations().get(OWNER).is_none_or(|it| session.is_of_plan(it)))))
}
