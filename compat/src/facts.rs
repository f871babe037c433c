//! A surface as lines of text, and which changes to them break a program.

use std::collections::BTreeSet;

/// Each line is an offer, which must stay, or a demand, which must not be made of an old offer.
///
/// A demand reads `OFFER ! what it needs`, or `OFFER & OFFER ! what they need together`.
pub type Facts = BTreeSet<String>;

/// What a program that relied on `released` would trip over.
pub fn breaches(released: &Facts, current: &Facts) -> Vec<String> {
    let gone = released.difference(current).filter(|fact| !fact.contains(" ! "));
    let imposed = current.difference(released).filter(|fact| {
        let offers = fact.split_once(" ! ").map(|(offers, _)| offers.split(" & "));
        offers.is_some_and(|mut offers| offers.all(|offer| released.contains(offer)))
    });
    let gone = gone.map(|fact| format!("gone: {fact}"));
    gone.chain(imposed.map(|fact| format!("newly demanded: {fact}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn offers_may_only_come_and_demands_may_only_go() {
        let facts = |lines: &str| lines.split(',').map(String::from).collect();
        let broken = |current| breaches(&facts("a,b,b ! x"), &facts(current)).join(",");
        for kept in ["a,b,b ! x", "a,b", "a,b,c,c ! x", "a,b,c,a & c ! clash"] {
            assert_eq!(broken(kept), "", "{kept}");
        }
        assert_eq!(broken("b,b ! x"), "gone: a");
        assert_eq!(broken("a,b,a ! x"), "newly demanded: a ! x");
        assert_eq!(broken("a,b,a & b ! clash"), "newly demanded: a & b ! clash");
    }
}
