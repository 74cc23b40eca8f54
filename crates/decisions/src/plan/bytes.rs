//! Evening out bytes, by trading large replicas for small ones so that the counts stay even.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use raftsman_ids::NodeId;

use super::builder::PlanBuilder;

/// Brokers may differ by the mean over this. Logs grow all the time, and each trade costs two copies.
const TOLERANCE_DIVISOR: u64 = 10;
/// And always by this much, which matters to no disk.
const NEGLIGIBLE_BYTES: u64 = 16 << 20;

/// Returns whether it traded any.
pub(super) fn even_out(plan: &mut PlanBuilder<'_>) -> bool {
    let total: u64 = plan.brokers().map(|node| plan.load(node).bytes).sum();
    let mean = total.checked_div(plan.brokers().count() as u64).unwrap_or(0);
    let tolerance = (mean / TOLERANCE_DIVISOR).max(NEGLIGIBLE_BYTES);
    let holdings = plan.holdings();
    let mut traded = false;
    for (heavy, light) in plan.pairs_by(|load| load.bytes) {
        if gap(plan, heavy, light) > tolerance {
            let mut large = holdings[&heavy].clone();
            large.sort_by_key(|at| Reverse(plan.partition(*at).bytes));
            // Going on to half of the tolerance keeps a little growth from setting off the next plan.
            traded |= trade(plan, (heavy, &large), (light, &holdings[&light]), tolerance / 2);
        }
    }
    traded
}

fn trade(
    plan: &mut PlanBuilder<'_>,
    (heavy, large): (NodeId, &[usize]),
    (light, small): (NodeId, &[usize]),
    goal: u64,
) -> bool {
    let offered = small.iter().copied().filter(|at| plan.can_shift(*at, light, heavy));
    let mut small: BTreeSet<(u64, usize)> = offered.map(|at| (plan.partition(at).bytes, at)).collect();
    let mut traded = false;
    for &given in large {
        let (gap, size) = (gap(plan, heavy, light), plan.partition(given).bytes);
        if gap <= goal {
            break;
        }
        // Beyond two thirds of the gap a trade mostly overshoots, and with a near equal it copies much to gain little.
        let (least, most) = (size.saturating_sub(gap / 3 * 2), size - size / 4);
        if let Some(&(bytes, taken)) = small.range((least, 0)..).next()
            && bytes < most
            && plan.can_shift(given, heavy, light)
        {
            small.remove(&(bytes, taken));
            plan.shift(given, heavy, light);
            plan.shift(taken, light, heavy);
            traded = true;
        }
    }
    traded
}

fn gap(plan: &PlanBuilder<'_>, heavy: NodeId, light: NodeId) -> u64 {
    plan.load(heavy).bytes.saturating_sub(plan.load(light).bytes)
}
