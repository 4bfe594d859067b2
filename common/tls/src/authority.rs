//! A small certificate authority: `usher tls init` and `usher tls issue`.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue,
    ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};

use crate::identity::expiry;
use crate::identity::{ISSUED, SERIAL_NUMBER};
use crate::{CA, CA_KEY, CERTIFICATE, Certificate, Error, Identity, KEY, Role, private};

/// A certificate is valid from this long ago, so that a host whose clock is behind accepts it.
const SKEW: Duration = Duration::from_secs(3600);

/// Not P-384, which is rcgen's default: that is many times slower, and a new leader shakes hands
/// with every agent.
static KEYS: &rcgen::SignatureAlgorithm = &rcgen::PKCS_ECDSA_P256_SHA256;

/// A folder with [`CA`] and [`CA_KEY`].
pub struct Authority {
    issuer: Issuer<'static, KeyPair>,
    /// All of [`CA`]. The first certificate signs; others are there while authorities change over.
    bundle: Vec<u8>,
    expires: SystemTime,
}

impl Authority {
    /// Makes a new authority. Never replaces one.
    pub fn init(dir: &Path, expires: SystemTime) -> Result<Self, Error> {
        if let Some(path) = [CA_KEY, CA].map(|name| dir.join(name)).into_iter().find(|p| p.exists())
        {
            return Err(Error::AuthorityExists(path));
        }
        let key = KeyPair::generate_for(KEYS)?;
        let mut params = params(Vec::new(), expires)?;
        // Two fleets' authorities get different names, so that errors say "unknown issuer".
        let id: String =
            params.key_identifier(&key).iter().take(4).map(|byte| format!("{byte:02x}")).collect();
        params.distinguished_name.push(DnType::CommonName, format!("usher CA {id}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let certificate = params.self_signed(&key)?;

        private::create_dir(dir).map_err(unwritable(dir.into()))?;
        for (name, content) in [(CA_KEY, key.serialize_pem()), (CA, certificate.pem())] {
            let path = dir.join(name);
            private::write_new(&path, content.as_bytes()).map_err(unwritable(path))?;
        }
        Self::open(dir)
    }

    pub fn open(dir: &Path) -> Result<Self, Error> {
        let (ca, ca_key) = (dir.join(CA), dir.join(CA_KEY));
        let read = |path: &Path| {
            fs::read(path).map_err(|cause| Error::NoAuthority { path: path.into(), cause })
        };
        let key = KeyPair::from_pem(&String::from_utf8_lossy(&read(&ca_key)?))
            .map_err(|why| Error::invalid(&ca_key, format!("{why}; it must be PKCS #8 in PEM")))?;
        let bundle = read(&ca)?;
        let der =
            CertificateDer::from_pem_slice(&bundle).map_err(|why| Error::invalid(&ca, why))?;
        let public = key.public_key_raw();
        if !der.windows(public.len()).any(|bytes| bytes == public) {
            return Err(Error::invalid(&ca, "its first certificate is not the one for ca.key"));
        }
        let expires = expiry(&der).map_err(|why| Error::invalid(&ca, why))?;
        if expires < SystemTime::now() {
            return Err(Error::invalid(&ca, "it has expired; make another with `usher tls init`"));
        }
        let issuer = Issuer::from_ca_cert_der(&der, key).map_err(|why| Error::invalid(&ca, why))?;
        Ok(Self { issuer, bundle, expires })
    }

    pub fn expires(&self) -> SystemTime {
        self.expires
    }

    /// Fills `out` for use as a `--tls-dir`, or renews the same holder's certificate there.
    ///
    /// A coordinator's is valid for `hosts`, for its name and for loopback. Another can be a
    /// server's only if it has `hosts`. None outlasts the authority.
    pub fn issue(
        &self,
        identity: &Identity,
        hosts: &[String],
        expires: SystemTime,
        out: &Path,
    ) -> Result<Certificate, Error> {
        if let Some(holder) = holder(out).filter(|holder| holder != identity) {
            return Err(Error::Occupied { dir: out.into(), holder });
        }
        let mut params = params(alternative_names(identity, hosts)?, expires.min(self.expires))?;
        params.distinguished_name.push(DnType::OrganizationalUnitName, identity.role().as_str());
        params.distinguished_name.push(DnType::CommonName, identity.name());
        let issued = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros();
        let issued = DnValue::PrintableString(format!("{ISSUED}{issued}").try_into()?);
        params.distinguished_name.push(DnType::CustomDnType(SERIAL_NUMBER.into()), issued);
        params.is_ca = IsCa::ExplicitNoCa;
        params.use_authority_key_identifier_extension = true;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if identity.role() == Role::Coordinator || !hosts.is_empty() {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let key = KeyPair::generate_for(KEYS)?;
        let certificate = params.signed_by(&key, &self.issuer)?;

        private::create_dir(out).map_err(unwritable(out.into()))?;
        let (key, pem) = (key.serialize_pem(), certificate.pem());
        let files = [(CA, &self.bundle[..]), (KEY, key.as_bytes()), (CERTIFICATE, pem.as_bytes())];
        for (name, content) in files {
            let path = out.join(name);
            private::write(&path, content).map_err(unwritable(path))?;
        }
        Certificate::parse(certificate.der())
            .map_err(|why| Error::invalid(&out.join(CERTIFICATE), why))
    }
}

fn params(hosts: Vec<String>, expires: SystemTime) -> Result<CertificateParams, Error> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.not_before = (SystemTime::now().min(expires) - SKEW).into();
    params.not_after = expires.into();
    Ok(params)
}

fn alternative_names(identity: &Identity, hosts: &[String]) -> Result<Vec<String>, Error> {
    let valid = |host: &str| ServerName::try_from(host.strip_prefix("*.").unwrap_or(host)).is_ok();
    if let Some(bad) = hosts.iter().find(|host| !valid(host)) {
        return Err(Error::BadHost(bad.clone()));
    }
    let mut names = hosts.to_vec();
    if identity.role() == Role::Coordinator {
        let usual = [identity.name(), "localhost", "127.0.0.1", "::1"];
        names.extend(usual.into_iter().filter(|host| valid(host)).map(String::from));
    }
    names.sort();
    names.dedup();
    Ok(names)
}

fn holder(dir: &Path) -> Option<Identity> {
    let der = CertificateDer::from_pem_file(dir.join(CERTIFICATE)).ok()?;
    Some(Certificate::parse(&der).ok()?.identity)
}

fn unwritable(path: PathBuf) -> impl FnOnce(io::Error) -> Error {
    |cause| Error::Write { path, cause }
}
