//! Puts into words why a pass leaves an ask waiting. Every verdict comes from the pass's own tests.

use heddle_proto::{ApplicationId, Span, text};

use super::{
    ResourceManager,
    amount::COUNTS,
    applications::State,
    claims::Kind,
    classes::Objection,
    limits::{Limit, Rule},
    slab::{AccountId, NodeId, WishId},
    tree::Level,
    wishes::Wish,
};

impl ResourceManager {
    /// What an application's most urgent ask waits for, to follow the words "waiting for".
    pub fn waiting_for(&self, application: ApplicationId) -> Option<String> {
        let application = &self.applications[self.live(application)?];
        if let State::Held(account) = application.state {
            let (running, most) = (self.tree[account].running, self.max_running(account)?);
            let owner = self.owner(account);
            let s = if most == 1 { "" } else { "s" };
            return Some(format!(
                "its turn: {owner} may run {most} application{s} at once, and runs {running}"
            ));
        }
        self.obstacle(self.tree[application.account].line.head()?.0)
    }

    fn obstacle(&self, id: WishId) -> Option<String> {
        let wish = &self.wishes[id];
        if self.nodes.open == 0 {
            return Some("a node: none is connected".into());
        }
        if let Err(too_large) = self.check_size(&wish.ask.size) {
            return Some(format!("a larger node: {too_large}"));
        }
        let mut why = match self.limit(wish) {
            Some(limit) => self.explain_limit(wish, limit),
            None if self.node_for(id).is_some() => return None,
            None => self.explain_nodes(wish),
        };
        if let Some(&claim) = wish.claims.first() {
            let name = &self.nodes[self.claims[claim].node].name;
            why += &match self.claims[claim].kind {
                Kind::Gate => format!("; {name} takes no more masters until it has run"),
                Kind::Patient => format!("; {name} is reserved for it"),
                Kind::Firm => format!("; room is being taken back for it on {name}"),
            };
        }
        Some(why)
    }

    fn explain_limit(&self, wish: &Wish, limit: Limit) -> String {
        let Limit { account, rule, dimension, held, most } = limit;
        let quantities = [held, most, self.shape(wish).need[dimension]];
        let [held, most, need] =
            quantities.map(|quantity| self.dimensions.show(dimension, quantity));
        let owner = self.owner(account);
        match rule {
            Rule::Ceiling => {
                let used = self.tree[account].books.used[dimension];
                let saved = match limit.held - used {
                    0 => String::new(),
                    saved => format!(", and saves up {}", self.dimensions.show(dimension, saved)),
                };
                let used = self.dimensions.show(dimension, used);
                format!(
                    "the queue's ceiling: it needs {need}, and {owner} holds {used} of at most {most}{saved}"
                )
            }
            Rule::Masters => format!(
                "the masters' share: it needs {need}, and masters in {owner} hold {held} of at most {most}"
            ),
            Rule::UserFactor => {
                format!("the user limit: {owner} holds {held}, above the limit of {most}")
            }
            Rule::UserPart(users) => format!(
                "the user limit: {owner} holds {held}, above the limit of {most} while {users} users wait"
            ),
        }
    }

    fn owner(&self, id: AccountId) -> String {
        let path = &self.tree.queue_of(id).path;
        match &self.tree[id].level {
            Level::User(user) => format!("{user} in queue {path}"),
            _ => format!("queue {path}"),
        }
    }

    /// Goes by the node that comes nearest.
    fn explain_nodes(&self, wish: &Wish) -> String {
        let shape = self.shape(wish);
        let judge = |id: NodeId| (id, shape.objection(&self.nodes, &self.tags, id));
        let is_simple = COUNTS.into_iter().all(|d| shape.need[d] == 0) && shape.within.is_none();
        let mut judged: Vec<_> = self.nodes.emptiest(&shape.label).into_iter().map(judge).collect();
        if !is_simple || judged.is_empty() || judged.iter().any(|(_, against)| against.is_some()) {
            judged = self.nodes.iter().map(|(id, _)| judge(id)).collect();
        }
        let lack =
            |id: NodeId| (shape.need - self.nodes[id].free().unwrap_or_default()).ratio(shape.need);
        // If a node that has the room is ruled out, that is the news.
        let with_room =
            judged.iter().filter(|&&(id, _)| lack(id) == 0.0).filter_map(|&(_, against)| against);
        let ruled_out = with_room.max().filter(|&against| against >= Objection::Avoided);
        let suitable = judged.iter().filter(|(_, against)| against.is_none());
        let nearest = suitable.map(|&(id, _)| id).min_by(|&a, &b| lack(a).total_cmp(&lack(b)));
        match (ruled_out, nearest) {
            (None, Some(node)) => self.explain_room(wish, node),
            _ => {
                let any = judged.iter().filter_map(|&(_, against)| against).max();
                self.explain_objection(wish, ruled_out.or(any).unwrap_or(Objection::Closed))
            }
        }
    }

    fn explain_room(&self, wish: &Wish, id: NodeId) -> String {
        let (node, need, size) = (&self.nodes[id], self.shape(wish).need, &wish.size);
        let name = &node.name;
        let unused = node.capacity.unwrap_or_default() - node.allocated;
        let lacking: Vec<_> = need.lacking(unused).map(|d| self.dimensions.name(d)).collect();
        let free = self.dimensions.size(unused);
        let other = node.claims.first().map(|&claim| &self.wishes[self.claims[claim].wish]);
        if let Some(other) = other.filter(|_| lacking.is_empty()) {
            let (asker, theirs) = (self.asker(other), &other.size);
            return format!(
                "a reservation: {name} has {free} free, but saves up {theirs} for {asker}"
            );
        }
        let lacking = lacking.join(" and ");
        let label = match self.shape(wish).label.as_str() {
            "" => String::new(),
            label => format!(" on a node labelled {}", text::line(label)),
        };
        format!("{lacking}{label}: it needs {size}, and {name} comes nearest, with {free} free")
    }

    fn explain_objection(&self, wish: &Wish, objection: Objection) -> String {
        let (place, size) = (&wish.ask.place, &wish.size);
        let label = text::line(&place.label);
        match objection {
            Objection::Closed => "a node: none is connected".into(),
            Objection::Label if label.is_empty() => {
                "a node with no exclusive label: none takes work".into()
            }
            Objection::Label => format!("a node with the label {label}: none takes work"),
            Objection::TooSmall if label.is_empty() => {
                format!("a larger node: none that is open to it can hold {size}")
            }
            Objection::TooSmall => {
                format!("a larger node with the label {label}: none can hold {size}")
            }
            Objection::Avoided => format!("room for {size} on a node where it has not failed"),
            Objection::Gated => {
                "a reservation: no more masters start where a larger request waits for them to end"
                    .into()
            }
            Objection::Rule(n) => {
                let rule = &place.rules[n];
                let (scope, tag) = (if rule.rack { "rack" } else { "node" }, text::line(&rule.tag));
                let (kind, has) =
                    if rule.apart { ("anti-affinity", "no") } else { ("affinity", "a") };
                format!(
                    "{kind}: it needs {size} on a {scope} that has {has} container tagged {tag}"
                )
            }
            Objection::Far => {
                let within = self.shape(wish).within.iter();
                let places: Vec<_> = within
                    .flat_map(|near| near.nodes.iter().chain(&near.racks))
                    .map(String::as_str)
                    .collect();
                let places = text::line(&text::shorten(&places.join(", "), 200));
                let left = wish.relaxes.unwrap_or_default().since(self.now);
                let left = Span::millis(left.as_millis() as u64);
                format!(
                    "locality: {places} cannot hold {size} now, and it looks further within {left}"
                )
            }
        }
    }
}
