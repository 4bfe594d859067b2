//! Reads the certificates that a chart generates.

use std::collections::BTreeSet;

use usher_manifests::Certificate;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::pem::parse_x509_pem;

/// Of the PEM block that the text begins with. An authority goes by its key's identifier, as two of a
/// chart's may share a name.
pub(crate) fn read(text: &str) -> Option<Certificate> {
    let (_, pem) = parse_x509_pem(text.as_bytes()).ok()?;
    let certificate = pem.parse_x509().ok()?;
    let (mut signer, mut own, mut names) = (None, None, BTreeSet::new());
    for extension in certificate.extensions() {
        match extension.parsed_extension() {
            ParsedExtension::AuthorityKeyIdentifier(it) => signer = it.key_identifier.as_ref(),
            ParsedExtension::SubjectKeyIdentifier(it) => own = Some(it),
            ParsedExtension::SubjectAlternativeName(all) => {
                names.extend(all.general_names.iter().map(name))
            }
            _ => {}
        }
    }
    let authority = signer.or(own).map_or(certificate.public_key().raw, |id| id.0).to_vec();
    Some(Certificate { authority, names })
}

fn name(name: &GeneralName<'_>) -> String {
    if let GeneralName::DNSName(host) = name { (*host).to_owned() } else { name.to_string() }
}
