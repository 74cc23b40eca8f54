//! Client quotas (KIP-546): whom they can be set for, and which of them binds a client.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;

/// What a quota limits. Each is a rate a second, on one broker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum QuotaKind {
    ProducerByteRate,
    ConsumerByteRate,
    /// A share of one thread's time, in hundredths (KIP-124).
    RequestPercentage,
    /// Partitions created or deleted (KIP-599).
    ControllerMutationRate,
    /// New connections from one address (KIP-612).
    ConnectionCreationRate,
}

/// Whom a quota is for: a user, a client id, both together, or an address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct QuotaEntity {
    pub user: Option<EntityName>,
    pub client_id: Option<EntityName>,
    pub ip: Option<EntityName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum EntityName {
    /// Each one that has no quota of its own. They do not share it.
    Default,
    Named(String),
}

/// One entity's quotas.
pub type Rates = BTreeMap<QuotaKind, f64>;

/// All of a cluster's quotas.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Quotas(OrdMap<QuotaEntity, Rates>);

/// One quota of one entity.
#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    pub entity: QuotaEntity,
    pub kind: QuotaKind,
    pub rate: f64,
}

/// The quota that binds a client, and who else draws on it.
#[derive(Clone, Debug, PartialEq)]
pub struct Binding<'a> {
    pub quota: Quota,
    /// The client's user, unless clients of every user share the quota.
    pub user: Option<&'a str>,
    /// The client's id, unless clients of every id share the quota.
    pub client_id: Option<&'a str>,
}

impl Quotas {
    /// Finds the most particular quota of a kind, in Kafka's order: by user first, and then by client id. For each, a
    /// name beats the default, and the default beats an entity that leaves that part out.
    pub fn binding<'a>(&self, kind: QuotaKind, user: &'a str, client_id: &'a str) -> Option<Binding<'a>> {
        if self.is_empty() {
            return None;
        }
        let choices = |name: &str| [Some(EntityName::Named(name.to_owned())), Some(EntityName::Default), None];
        let mut entities = choices(user).into_iter().flat_map(|user| {
            choices(client_id).map(|client_id| QuotaEntity { user: user.clone(), client_id, ip: None })
        });
        entities.find_map(|entity| {
            let (user, client_id) =
                (entity.user.as_ref().and(Some(user)), entity.client_id.as_ref().and(Some(client_id)));
            Some(Binding { quota: self.quota(entity, kind)?, user, client_id })
        })
    }

    /// The quota on an address's new connections.
    pub fn of_address(&self, address: IpAddr) -> Option<Quota> {
        if self.is_empty() {
            return None;
        }
        [EntityName::Named(address.to_canonical().to_string()), EntityName::Default].into_iter().find_map(|name| {
            self.quota(QuotaEntity { ip: Some(name), ..QuotaEntity::default() }, QuotaKind::ConnectionCreationRate)
        })
    }

    fn quota(&self, entity: QuotaEntity, kind: QuotaKind) -> Option<Quota> {
        Some(Quota { rate: *self.of(&entity)?.get(&kind)?, entity, kind })
    }

    /// The quotas of `earlier` that have since been removed, or been given another rate.
    pub fn ended_since(&self, earlier: &Self) -> Vec<Quota> {
        let changed = earlier.0.diff(&self.0).filter_map(|item| match item {
            DiffItem::Remove(entity, rates) | DiffItem::Update { old: (entity, rates), .. } => Some((entity, rates)),
            DiffItem::Add(..) => None,
        });
        let all = changed.flat_map(|(entity, rates)| {
            rates.iter().map(|(&kind, &rate)| Quota { entity: entity.clone(), kind, rate })
        });
        all.filter(|old| self.quota(old.entity.clone(), old.kind).as_ref() != Some(old)).collect()
    }

    pub fn of(&self, entity: &QuotaEntity) -> Option<&Rates> {
        self.0.get(entity)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&QuotaEntity, &Rates)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the two are known, at no cost, to be the same. Images share their quotas until those change.
    pub fn is_shared_with(&self, other: &Self) -> bool {
        self.0.ptr_eq(&other.0) || self.is_empty() && other.is_empty()
    }

    pub(crate) fn put(&mut self, entity: &QuotaEntity, rates: &Rates) {
        if rates.is_empty() {
            self.0.remove(entity);
        } else {
            self.0.insert(entity.clone(), rates.clone());
        }
    }
}

impl FromIterator<(QuotaEntity, Rates)> for Quotas {
    fn from_iter<I: IntoIterator<Item = (QuotaEntity, Rates)>>(entities: I) -> Self {
        Self(entities.into_iter().collect())
    }
}

impl QuotaKind {
    pub const ALL: [Self; 5] = [
        Self::ProducerByteRate,
        Self::ConsumerByteRate,
        Self::RequestPercentage,
        Self::ControllerMutationRate,
        Self::ConnectionCreationRate,
    ];

    /// Kafka's key for the quota.
    pub fn key(self) -> &'static str {
        match self {
            Self::ProducerByteRate => "producer_byte_rate",
            Self::ConsumerByteRate => "consumer_byte_rate",
            Self::RequestPercentage => "request_percentage",
            Self::ControllerMutationRate => "controller_mutation_rate",
            Self::ConnectionCreationRate => "connection_creation_rate",
        }
    }

    pub fn of_key(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.key() == key)
    }
}

impl QuotaEntity {
    pub const USER: &str = "user";
    pub const CLIENT_ID: &str = "client-id";
    pub const IP: &str = "ip";

    /// The parts that the entity has, each after Kafka's name for its type.
    pub fn parts(&self) -> impl Iterator<Item = (&'static str, &EntityName)> {
        let parts = [(Self::USER, &self.user), (Self::CLIENT_ID, &self.client_id), (Self::IP, &self.ip)];
        parts.into_iter().filter_map(|(part, name)| Some((part, name.as_ref()?)))
    }

    /// Whether the entity has each part of `other`, under the same name.
    pub fn includes(&self, other: &Self) -> bool {
        other.parts().all(|wanted| self.parts().any(|part| part == wanted))
    }

    pub fn part_mut(&mut self, part: &str) -> Option<&mut Option<EntityName>> {
        match part {
            Self::USER => Some(&mut self.user),
            Self::CLIENT_ID => Some(&mut self.client_id),
            Self::IP => Some(&mut self.ip),
            _ => None,
        }
    }

    /// The same entity with its address in the one spelling that is stored, if it is an address at all.
    pub fn canonical(mut self) -> Self {
        if let Some(EntityName::Named(ip)) = &mut self.ip
            && let Ok(address) = ip.parse::<IpAddr>()
        {
            *ip = address.to_canonical().to_string();
        }
        self
    }
}

impl EntityName {
    /// Kafka's protocol writes the default as no name.
    pub fn new(name: Option<&str>) -> Self {
        name.map_or(Self::Default, |name| Self::Named(name.to_owned()))
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Default => None,
            Self::Named(name) => Some(name),
        }
    }
}

impl fmt::Display for QuotaEntity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = self.parts().map(|(part, name)| match name {
            EntityName::Default => format!("the default {part}"),
            EntityName::Named(name) => format!("{part} {name:?}"),
        });
        f.write_str(&Vec::from_iter(parts).join(" with "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIND: QuotaKind = QuotaKind::ProducerByteRate;

    /// `*` stands for the default, and an empty name for a part that is left out.
    fn entity(user: &str, client_id: &str) -> QuotaEntity {
        let part = |name: &str| (!name.is_empty()).then(|| EntityName::new((name != "*").then_some(name)));
        QuotaEntity { user: part(user), client_id: part(client_id), ip: None }
    }

    #[test]
    fn the_most_particular_quota_binds_and_says_who_shares_it() {
        let order =
            [("ann", "app"), ("ann", "*"), ("ann", ""), ("*", "app"), ("*", "*"), ("*", ""), ("", "app"), ("", "*")];
        let rated =
            (1..).zip(order).map(|(rate, (user, id))| (entity(user, id), Rates::from([(KIND, f64::from(rate))])));
        let mut quotas = Quotas::from_iter(rated);
        quotas.put(&entity("bob", "app"), &Rates::from([(KIND, 99.0)]));
        for (rate, (user, id)) in (1..).zip(order) {
            let (by_user, by_id) = ((!user.is_empty()).then_some("ann"), (!id.is_empty()).then_some("app"));
            let (quota, earlier) =
                (Quota { entity: entity(user, id), kind: KIND, rate: f64::from(rate) }, quotas.clone());
            let expected = Binding { quota: quota.clone(), user: by_user, client_id: by_id };
            assert_eq!(quotas.binding(KIND, "ann", "app"), Some(expected));
            // An entity that has only other kinds of quota hides nothing.
            quotas.put(&entity(user, id), &Rates::from([(QuotaKind::ConsumerByteRate, 1.0)]));
            assert_eq!(quotas.ended_since(&earlier), [quota]);
        }
        assert_eq!(quotas.binding(KIND, "ann", "app"), None);
    }

    #[test]
    fn an_address_is_one_entity_however_it_is_written() {
        let of = |name, rate| {
            let entity = QuotaEntity { ip: Some(EntityName::new(name)), ..QuotaEntity::default() };
            (entity.canonical(), Rates::from([(QuotaKind::ConnectionCreationRate, rate)]))
        };
        let quotas = Quotas::from_iter([of(Some("::FFFF:10.0.0.1"), 1.0), of(Some("0:0::1"), 2.0), of(None, 3.0)]);
        let rates =
            ["10.0.0.1", "::1", "10.0.0.2"].map(|address| quotas.of_address(address.parse().unwrap()).unwrap().rate);
        assert_eq!(rates, [1.0, 2.0, 3.0]);
    }
}
