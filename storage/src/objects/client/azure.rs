//! Azure Blob Storage, by the variables that Azure's own command reads.

use opendal::Operator;
use opendal::services::Azblob;

use super::settings::{Service, Variables, parse_endpoint};
use crate::objects::ObjectUrl;
use crate::{Error, Result};

const CONNECTION: &str = "AZURE_STORAGE_CONNECTION_STRING";
const ACCOUNT: &str = "AZURE_STORAGE_ACCOUNT";

pub(super) fn service(root: &ObjectUrl, variables: &Variables) -> Result<Service> {
    let connection = variables.get(CONNECTION);
    // OpenDAL can read a connection string, but does not tell the endpoint and the secrets in it.
    let field = |name: &str| {
        let mut fields = connection.as_deref()?.split(';');
        let value = fields.find_map(|field| field.trim().strip_prefix(name)?.strip_prefix('='));
        value.filter(|value| !value.is_empty()).map(str::to_owned)
    };
    let setting = |name: &str, variable: &str| match connection {
        Some(_) => field(name),
        None => variables.get(variable),
    };
    let account = setting("AccountName", ACCOUNT);
    let key = setting("AccountKey", "AZURE_STORAGE_KEY");
    let token = setting("SharedAccessSignature", "AZURE_STORAGE_SAS_TOKEN");
    let own_endpoint = field("BlobEndpoint");
    let address = own_endpoint.clone().or_else(|| {
        let suffix = field("EndpointSuffix").unwrap_or_else(|| "core.windows.net".into());
        Some(format!("https://{}.blob.{suffix}", account.as_ref()?))
    });
    let address = address.ok_or_else(|| {
        Error::invalid(format!(
            "{root} needs a storage account: set {ACCOUNT}, or {CONNECTION} with an AccountName"
        ))
    })?;
    let endpoint = parse_endpoint(&address, "the BlobEndpoint of a connection string")?;
    let mut service = Azblob::default()
        .container(root.bucket())
        .endpoint(endpoint.as_str());
    // With a token or a key, OpenDAL looks for no other credentials.
    service = match (&token, &account, &key) {
        (Some(token), ..) => service.sas_token(token.trim_start_matches('?')),
        (_, Some(account), Some(key)) => service.account_name(account).account_key(key),
        // The machine's own identity is for Azure alone.
        _ if own_endpoint.is_some() => service.skip_signature(),
        _ => service,
    };
    let signatures = token.iter().flat_map(|token| token.split(['?', '&']));
    let signatures = signatures.filter_map(|field| field.strip_prefix("sig="));
    let signatures = signatures
        .filter(|text| !text.is_empty())
        .map(str::to_owned);
    Ok(Service {
        operator: Operator::new(service),
        endpoint: Some(endpoint),
        secrets: signatures.chain(key).collect(),
    })
}
