//! What the scan does itself: filters, top-k, LIMIT, and the filters of joins.

use super::Pair;
use crate::support::seeded_random;

#[test]
fn whole_tables_are_the_same() {
    let (mut pair, mut rng) = (Pair::new(), seeded_random(1));
    pair.add_table("t", 20_000, &mut rng);
    assert!(pair.same("SELECT * FROM t").len() > 10_000);
    pair.same_in_order("SELECT * FROM t ORDER BY id DESC LIMIT 20");
}
