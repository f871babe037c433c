//! A surface as lines of text, and which changes to them break a program.

use std::collections::BTreeSet;

/// Each line is an offer, which must stay, or a demand, which must not be made of an old offer.
///
/// A demand reads `OFFER ! what it needs`, or `OFFER & OFFER ! what they need together`.
/// `SUBJECT {a | b}` is short for the offers `SUBJECT a` and `SUBJECT b`.
pub type Facts = BTreeSet<String>;

/// What a program that relied on `released` would trip over.
pub fn breaches(released: &Facts, current: &Facts) -> Vec<String> {
    let (released, current) = (spell_out(released), spell_out(current));
    let gone = released.difference(&current).filter(|fact| !fact.contains(" ! "));
    let imposed = current.difference(&released).filter(|fact| {
        let offers = fact.split_once(" ! ").map(|(offers, _)| offers.split(" & "));
        offers.is_some_and(|mut offers| offers.all(|offer| released.contains(offer)))
    });
    let gone = gone.map(|fact| format!("gone: {fact}"));
    gone.chain(imposed.map(|fact| format!("newly demanded: {fact}"))).collect()
}

fn spell_out(facts: &Facts) -> Facts {
    let offers = |fact: &String| match fact.strip_suffix('}').and_then(|it| it.split_once(" {")) {
        Some((subject, list)) => list.split(" | ").map(|one| format!("{subject} {one}")).collect(),
        None => vec![fact.clone()],
    };
    facts.iter().flat_map(offers).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn broken(released: &str, current: &str) -> String {
        let facts = |lines: &str| lines.split(',').map(String::from).collect();
        breaches(&facts(released), &facts(current)).join(",")
    }

    #[test]
    fn offers_may_only_come_and_demands_may_only_go() {
        let broken = |current| broken("a,b,b ! x", current);
        for kept in ["a,b,b ! x", "a,b", "a,b,c,c ! x", "a,b,c,a & c ! clash"] {
            assert_eq!(broken(kept), "", "{kept}");
        }
        assert_eq!(broken("b,b ! x"), "gone: a");
        assert_eq!(broken("a,b,a ! x"), "newly demanded: a ! x");
        assert_eq!(broken("a,b,a & b ! clash"), "newly demanded: a & b ! clash");
    }

    #[test]
    fn a_list_may_only_grow() {
        assert_eq!(broken("a {1 | 2}", "a {3 | 2 | 1}"), "");
        assert_eq!(broken("a {1 | 2}", "a {1}"), "gone: a 2");
    }
}
