//! The RSA keys in a certificate or a JSON Web Key Set.

use std::error::Error;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use hookmill_connectors::{KeyDocument, RsaKey};
use hookmill_model::Millis;
use openssl::asn1::{Asn1Time, Asn1TimeRef};
use openssl::nid::Nid;
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::{X509, X509StoreContext};
use serde_json::Value;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// Parses the keys in a document. An untrusted certificate yields an empty list.
pub fn read(kind: KeyDocument, document: &[u8]) -> Result<Vec<RsaKey>> {
    if kind == KeyDocument::KeySet {
        let set: Value = serde_json::from_slice(document)?;
        return Ok(set["keys"].as_array().ok_or("its key set has no `keys`")?.iter().filter_map(web_key).collect());
    }
    let chain = X509::stack_from_pem(document)?;
    let (own, issuers) = chain.split_first().ok_or("its answer holds no certificate")?;
    if let KeyDocument::Chain { domain } = kind
        && !(is_under(own, domain) && leads_to_an_authority(own, issuers)?)
    {
        return Ok(Vec::new());
    }
    let key = own.public_key()?.rsa()?;
    let valid = millis(own.not_before())?..millis(own.not_after())?;
    Ok(vec![RsaKey { id: String::new(), modulus: key.n().to_vec(), exponent: key.e().to_vec(), valid }])
}

fn web_key(key: &Value) -> Option<RsaKey> {
    let number = |name| BASE64_URL_SAFE_NO_PAD.decode(key[name].as_str()?.trim_end_matches('=')).ok();
    Some(RsaKey {
        id: key["kid"].as_str()?.into(),
        modulus: number("n")?,
        exponent: number("e")?,
        valid: 0..Millis::MAX,
    })
}

fn millis(time: &Asn1TimeRef) -> Result<Millis> {
    let since = Asn1Time::from_unix(0)?.diff(time)?;
    Ok((Millis::from(since.days) * 86_400 + Millis::from(since.secs)) * 1000)
}

fn is_under(certificate: &X509, domain: &str) -> bool {
    certificate
        .subject_name()
        .entries_by_nid(Nid::COMMONNAME)
        .any(|name| name.data().as_slice().ends_with(domain.as_bytes()))
}

fn leads_to_an_authority(certificate: &X509, issuers: &[X509]) -> Result<bool> {
    let (mut authorities, mut chain) = (X509StoreBuilder::new()?, Stack::new()?);
    let file = openssl_probe::probe().cert_file.ok_or("this machine has no certificates of authorities")?;
    X509::stack_from_pem(&std::fs::read(file)?)?
        .into_iter()
        .try_for_each(|authority| authorities.add_cert(authority))?;
    issuers.iter().try_for_each(|issuer| chain.push(issuer.clone()))?;
    Ok(X509StoreContext::new()?.init(&authorities.build(), certificate, &chain, |context| context.verify_cert())?)
}
