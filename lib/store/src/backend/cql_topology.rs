//! Rules about a CQL cluster's datacenters, replicas and tablets.

use std::collections::{BTreeMap, HashMap};

use super::PartitionChanges;

const MAX_PROBES: usize = 32;

/// Returns the local datacenter's name and number of nodes. `of_nodes` yields the datacenter of each node.
pub fn local_datacenter<'a>(
    of_nodes: impl Iterator<Item = &'a str>,
    chosen: Option<&str>,
) -> Result<(String, usize), String> {
    let mut counts = BTreeMap::<&str, usize>::new();
    of_nodes.for_each(|name| *counts.entry(name).or_default() += 1);
    let names = Vec::from_iter(counts.keys().copied());
    match chosen.or(names.first().copied().filter(|_| names.len() == 1)).and_then(|name| counts.get_key_value(name)) {
        Some((name, nodes)) => Ok(((*name).to_owned(), *nodes)),
        None => Err(format!("--scylla-datacenter has to name the local one of its datacenters: {}", names.join(", "))),
    }
}

/// Reads a datacenter's replication factor from a keyspace's replication options. ScyllaDB may list racks in place of a
/// number, as `DATACENTER:0` and so on.
pub fn replicas(options: &HashMap<String, String>, datacenter: &str) -> usize {
    let racks =
        || options.keys().filter(|name| name.split_once(':').is_some_and(|(name, _)| name == datacenter)).count();
    let factor = options.get(datacenter).or(options.get("replication_factor"));
    factor.and_then(|factor| factor.parse().ok()).unwrap_or_else(racks)
}

/// Picks partitions to query so that the driver learns where their tablets are: some whose replicas are unknown, and
/// now and then a random one, since tablets move.
pub fn tablet_probes(
    partitions: &[PartitionChanges],
    is_known: impl Fn(&PartitionChanges) -> bool,
) -> Vec<&PartitionChanges> {
    const WRITES_PER_CHECK: usize = 8;
    let by_chance = partitions.get(rand::random_range(0..=partitions.len() * WRITES_PER_CHECK));
    partitions.iter().filter(|partition| !is_known(partition)).take(MAX_PROBES).chain(by_chance).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn among_several_datacenters_one_has_to_be_named() {
        let local = |nodes: &[&'static str], chosen| local_datacenter(nodes.iter().copied(), chosen);
        assert_eq!(local(&["a", "a"], None), Ok(("a".into(), 2)));
        assert_eq!(local(&["a", "b", "a"], Some("b")), Ok(("b".into(), 1)));
        for chosen in [None, Some("c")] {
            assert!(local(&["a", "b"], chosen).unwrap_err().ends_with("a, b"));
        }
    }

    #[test]
    fn replicas_are_read_from_each_form() {
        let of = |options: &[(&str, &str)]| {
            replicas(&options.iter().map(|(a, b)| ((*a).into(), (*b).into())).collect(), "eu")
        };
        assert_eq!(
            [
                of(&[("us", "1"), ("eu", "3")]),
                of(&[("replication_factor", "2")]),
                of(&[("eu:0", "r1"), ("eu:1", "r2")]),
                of(&[("us", "3")])
            ],
            [3, 2, 2, 0]
        );
    }
}
