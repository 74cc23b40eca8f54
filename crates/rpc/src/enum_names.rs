//! Serializes enum fields by name. A value from a newer node, which has no name here, stays a number.

use serde::{Serialize, Serializer};

pub(crate) fn one<E: TryFrom<i32> + Serialize, S: Serializer>(number: &i32, to: S) -> Result<S::Ok, S::Error> {
    Value::<E>::of(*number).serialize(to)
}

pub(crate) fn list<E: TryFrom<i32> + Serialize, S: Serializer>(numbers: &[i32], to: S) -> Result<S::Ok, S::Error> {
    to.collect_seq(numbers.iter().copied().map(Value::<E>::of))
}

#[derive(Serialize)]
#[serde(untagged)]
enum Value<E> {
    Named(E),
    Unknown(i32),
}

impl<E: TryFrom<i32>> Value<E> {
    fn of(number: i32) -> Self {
        E::try_from(number).map_or(Self::Unknown(number), Self::Named)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::admin::{Node, NodeRole, NodeState};

    #[test]
    fn json_has_enum_names_and_default_values() {
        let node = Node { roles: vec![NodeRole::Broker.into(), 99], state: NodeState::Up.into(), ..Node::default() };
        let node = serde_json::to_value(node).unwrap();
        assert_eq!(node["roles"], json!(["BROKER", 99]));
        assert_eq!(node["state"], "UP");
        assert_eq!(node["leader_count"], 0);
    }
}
