//! Setting and removing quotas.

use std::collections::BTreeSet;
use std::net::IpAddr;

use raftsman_metadata::quota::{QuotaEntity, QuotaKind};
use raftsman_metadata::{Change, Feature};

use super::{Cause, Draft, Operation, Refusal};

/// The most entities with quotas, which every node keeps in memory.
const MAX_ENTITIES: usize = 50_000;
const MAX_NAME_BYTES: usize = 512;
/// Kafka counts a value this near to a whole number as whole.
const ROUNDING: f64 = 1e-6;

#[derive(Debug)]
pub struct AlterQuotas {
    pub entity: QuotaEntity,
    /// Each key with its new rate, or with `None` to remove that quota.
    pub edits: Vec<(String, Option<f64>)>,
    pub validate_only: bool,
}

impl Operation for AlterQuotas {
    type Reply = ();

    fn decide(&self, draft: &mut Draft<'_>) -> Result<(), Refusal> {
        check_entity(&self.entity).map_err(invalid)?;
        let entity = self.entity.clone().canonical();
        let before = draft.image.quotas().of(&entity).cloned().unwrap_or_default();
        let (mut rates, mut named) = (before.clone(), BTreeSet::new());
        for (key, rate) in &self.edits {
            if !named.insert(key) {
                return Err(invalid(format!("{key:.100} is given twice")));
            }
            match *rate {
                Some(rate) => _ = rates.insert(check_rate(&entity, key, rate).map_err(invalid)?, rate),
                // Kafka lets a key that it does not know be removed.
                None => rates.retain(|kind, _| kind.key() != key),
            }
        }
        if before.is_empty() && !rates.is_empty() && draft.image.quotas().iter().len() >= MAX_ENTITIES {
            return Err(invalid(format!(
                "at most {MAX_ENTITIES} entities can have quotas; a default covers any number"
            )));
        }
        if rates != before && !self.validate_only {
            draft.push(Change::PutQuotas(entity, rates));
        }
        Ok(())
    }

    fn reason(&self) -> String {
        "quotas were changed".to_owned()
    }

    fn feature(&self) -> Option<Feature> {
        Some(Feature::QUOTAS)
    }
}

fn check_entity(entity: &QuotaEntity) -> Result<(), String> {
    match (entity.parts().count(), &entity.ip) {
        (0, _) => return Err("a quota is for a user, a client id or an ip, and none is named".into()),
        (2.., Some(_)) => return Err("a quota for an ip cannot name a user or a client id too".into()),
        _ => {}
    }
    for (part, name) in entity.parts().filter_map(|(part, name)| Some((part, name.name()?))) {
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) {
            return Err(format!("the name of a {part} has 1 to {MAX_NAME_BYTES} bytes"));
        }
        if part == QuotaEntity::IP && name.parse::<IpAddr>().is_err() {
            return Err(format!("{name:?} is not an IP address, and host names are not looked up"));
        }
    }
    Ok(())
}

fn check_rate(entity: &QuotaEntity, key: &str, rate: f64) -> Result<QuotaKind, String> {
    let fits = |kind: &QuotaKind| (*kind == QuotaKind::ConnectionCreationRate) == entity.ip.is_some();
    let Some(kind) = QuotaKind::of_key(key).filter(fits) else {
        let keys = Vec::from_iter(QuotaKind::ALL.into_iter().filter(fits).map(QuotaKind::key)).join(", ");
        return Err(format!("{:?} is no quota of {entity}, which can have: {keys}", format!("{key:.100}")));
    };
    let largest_whole = match kind {
        QuotaKind::ProducerByteRate | QuotaKind::ConsumerByteRate => Some(i64::MAX),
        QuotaKind::ConnectionCreationRate => Some(i32::MAX.into()),
        QuotaKind::RequestPercentage | QuotaKind::ControllerMutationRate => None,
    };
    match largest_whole {
        _ if !(rate > 0.0 && rate.is_finite()) => Err(format!("{key} must be a number above 0")),
        Some(largest) if !(1.0..=largest as f64).contains(&rate) || rate.fract() > ROUNDING => {
            Err(format!("{key} must be a whole number, from 1 to {largest}"))
        }
        _ => Ok(kind),
    }
}

fn invalid(message: String) -> Refusal {
    Cause::InvalidRequest.because(message)
}
