//! Google Cloud Storage, by the variables that Google's own libraries read.

use opendal::Operator;
use opendal::services::Gcs;

use super::settings::{Service, Variables, parse_endpoint};
use crate::Result;
use crate::objects::ObjectUrl;

const EMULATOR: &str = "STORAGE_EMULATOR_HOST";

pub(super) fn service(root: &ObjectUrl, variables: &Variables) -> Result<Service> {
    let endpoint = variables
        .get(EMULATOR)
        .map(|host| match host.contains("://") {
            true => parse_endpoint(&host, EMULATOR),
            false => parse_endpoint(&format!("http://{host}"), EMULATOR),
        });
    let endpoint = endpoint.transpose()?;
    let mut service = Gcs::default().bucket(root.bucket());
    if let Some(endpoint) = &endpoint {
        // An emulator needs no credentials, so none is looked for and none is sent to it.
        let address = endpoint.as_str().trim_end_matches('/');
        service = service.endpoint(address).skip_signature();
    }
    if variables.are_substitutes() {
        service = service.disable_config_load();
    }
    if variables.is_true("NO_GCE_CHECK") {
        service = service.disable_vm_metadata();
    }
    Ok(Service {
        operator: Operator::new(service),
        endpoint,
        secrets: Vec::new(),
    })
}
