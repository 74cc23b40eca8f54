//! `QuotaService`.

use std::collections::BTreeMap;

use raftsman_decisions::AlterQuotas;
use raftsman_metadata::quota::{EntityName, QuotaEntity, QuotaKind, Rates};
use raftsman_rpc::admin::quota_service_server::QuotaService;
use raftsman_rpc::admin::{
    self as api, AlterQuotasRequest, AlterQuotasResponse, EntityQuotas, ListQuotasRequest, ListQuotasResponse,
};
use tonic::{Request, Response, Status};

use crate::admin::Admin;
use crate::grpc::Reply;

#[tonic::async_trait]
impl QuotaService for Admin {
    async fn alter_quotas(&self, request: Request<AlterQuotasRequest>) -> Reply<AlterQuotasResponse> {
        let AlterQuotasRequest { entity, set_quotas, delete_quotas } = request.into_inner();
        // The controller ignores these, as Kafka does, which would hide a typing error.
        if let Some(key) = delete_quotas.iter().find(|key| QuotaKind::of_key(key).is_none()) {
            let keys = QuotaKind::ALL.map(QuotaKind::key).join(", ");
            return Err(Status::invalid_argument(format!("{:?} is none of {keys}", format!("{key:.100}"))));
        }
        let entity = parsed(entity);
        let edits = set_quotas.into_iter().map(|(key, rate)| (key, Some(rate)));
        let edits = edits.chain(delete_quotas.into_iter().map(|key| (key, None))).collect();
        self.submit(AlterQuotas { entity: entity.clone(), edits, validate_only: false }).await?;
        let rates = self.controller.image().quotas().of(&entity).cloned().unwrap_or_default();
        Ok(Response::new(AlterQuotasResponse { result: Some(described((&entity, &rates))) }))
    }

    async fn list_quotas(&self, request: Request<ListQuotasRequest>) -> Reply<ListQuotasResponse> {
        let (filter, image) = (parsed(request.into_inner().filter), self.latest_image().await?);
        let entities = image.quotas().iter().filter(|(entity, _)| entity.includes(&filter)).map(described);
        Ok(Response::new(ListQuotasResponse { entities: entities.collect() }))
    }
}

pub(super) fn parsed(entity: Option<api::QuotaEntity>) -> QuotaEntity {
    let api::QuotaEntity { user, client_id, ip } = entity.unwrap_or_default();
    let part = |name: String| if name.is_empty() { EntityName::Default } else { EntityName::Named(name) };
    QuotaEntity { user: user.map(part), client_id: client_id.map(part), ip: ip.map(part) }.canonical()
}

pub(super) fn described((QuotaEntity { user, client_id, ip }, rates): (&QuotaEntity, &Rates)) -> EntityQuotas {
    let [user, client_id, ip] =
        [user, client_id, ip].map(|part| Some(part.as_ref()?.name().unwrap_or_default().into()));
    EntityQuotas { entity: Some(api::QuotaEntity { user, client_id, ip }), quotas: by_key(rates) }
}

pub(super) fn by_key(rates: &Rates) -> BTreeMap<String, f64> {
    rates.iter().map(|(kind, rate)| (kind.key().to_owned(), *rate)).collect()
}
