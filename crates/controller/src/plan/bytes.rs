//! Evening out bytes, by trading large replicas for small ones so that the counts stay even.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use raftsman_ids::NodeId;

use super::board::Board;

/// Brokers may differ by the mean over this. Logs grow all the time, and each trade costs two copies.
const TOLERANCE_DIVISOR: u64 = 10;
/// And always by this much, which matters to no disk.
const NEGLIGIBLE_BYTES: u64 = 16 << 20;

/// Returns whether it traded any.
pub(super) fn even_out(board: &mut Board<'_>) -> bool {
    let total: u64 = board.brokers().map(|node| board.load(node).bytes).sum();
    let mean = total.checked_div(board.brokers().count() as u64).unwrap_or(0);
    let tolerance = (mean / TOLERANCE_DIVISOR).max(NEGLIGIBLE_BYTES);
    let holdings = board.holdings();
    let mut traded = false;
    for (heavy, light) in board.pairs_by(|load| load.bytes) {
        if gap(board, heavy, light) > tolerance {
            let mut large = holdings[&heavy].clone();
            large.sort_by_key(|at| Reverse(board.piece(*at).bytes));
            // Going on to half of the tolerance keeps a little growth from setting off the next plan.
            traded |= trade(board, (heavy, &large), (light, &holdings[&light]), tolerance / 2);
        }
    }
    traded
}

fn trade(
    board: &mut Board<'_>,
    (heavy, large): (NodeId, &[usize]),
    (light, small): (NodeId, &[usize]),
    goal: u64,
) -> bool {
    let offered = small.iter().copied().filter(|at| board.can_shift(*at, light, heavy));
    let mut small: BTreeSet<(u64, usize)> = offered.map(|at| (board.piece(at).bytes, at)).collect();
    let mut traded = false;
    for &given in large {
        let (gap, size) = (gap(board, heavy, light), board.piece(given).bytes);
        if gap <= goal {
            break;
        }
        // Beyond two thirds of the gap a trade mostly overshoots, and with a near equal it copies much to gain little.
        let (least, most) = (size.saturating_sub(gap / 3 * 2), size - size / 4);
        if let Some(&(bytes, taken)) = small.range((least, 0)..).next()
            && bytes < most
            && board.can_shift(given, heavy, light)
        {
            small.remove(&(bytes, taken));
            board.shift(given, heavy, light);
            board.shift(taken, light, heavy);
            traded = true;
        }
    }
    traded
}

fn gap(board: &Board<'_>, heavy: NodeId, light: NodeId) -> u64 {
    board.load(heavy).bytes.saturating_sub(board.load(light).bytes)
}
