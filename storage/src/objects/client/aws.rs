//! S3, by the standard `AWS_*` variables.

use opendal::Operator;
use opendal::services::S3;

use super::settings::{Service, Variables, parse_endpoint};
use crate::Result;
use crate::objects::ObjectUrl;

pub(super) fn service(root: &ObjectUrl, variables: &Variables) -> Result<Service> {
    let endpoint = variables.first_of(&["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"]);
    let endpoint = endpoint.map(|text| parse_endpoint(&text, "AWS_ENDPOINT_URL"));
    let endpoint = endpoint.transpose()?;
    let region = variables.first_of(&["AWS_REGION", "AWS_DEFAULT_REGION"]);
    let mut service = S3::default()
        .bucket(root.bucket())
        .root(&format!("/{}", root.key()))
        .region(region.as_deref().unwrap_or("us-east-1"));
    if let Some(endpoint) = &endpoint {
        service = service.endpoint(endpoint.as_str());
    }
    let secret = variables.get("AWS_SECRET_ACCESS_KEY");
    let token = variables.get("AWS_SESSION_TOKEN");
    if let (Some(id), Some(secret)) = (variables.get("AWS_ACCESS_KEY_ID"), &secret) {
        service = service.access_key_id(&id).secret_access_key(secret);
        if let Some(token) = &token {
            service = service.session_token(token);
        }
    }
    if variables.are_substitutes() {
        service = service.disable_config_load();
    }
    if variables.is_true("AWS_EC2_METADATA_DISABLED") {
        service = service.disable_ec2_metadata();
    }
    Ok(Service {
        operator: Operator::new(service),
        endpoint,
        secrets: token.into_iter().chain(secret).collect(),
    })
}
