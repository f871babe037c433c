//! Works out the slow way what the books and indexes should say. Each grant checks its own node and
//! ceilings, wherever debug assertions are on.

use std::collections::BTreeMap;

use super::{
    ResourceManager, Role,
    amount::Amount,
    applications::State,
    slab::{AccountId, NodeId},
    tree::Books,
};

impl ResourceManager {
    /// Holds after every [`Self::place`].
    pub fn audit(&self) -> Result<(), String> {
        self.audit_books()?;
        for (_, application) in self.applications.iter() {
            let name = application.entry.next.application;
            if matches!(application.state, State::Held(account) if !self.is_full(account)) {
                return Err(format!("{name} is held back by nothing"));
            }
            for &(_, id) in
                application.wishes.iter().filter(|_| application.state == State::Running)
            {
                let wish = &self.wishes[id];
                let fits = self
                    .nodes
                    .iter()
                    .any(|(node, _)| self.shape(wish).fits(&self.nodes, &self.tags, node));
                if fits && self.limit(wish).is_none() && self.more_urgent(wish).is_none() {
                    return Err(format!("ask {} of {name} waits for nothing", wish.id));
                }
                if wish.claims.len() > wish.ask.count as usize {
                    return Err(format!("ask {} of {name} reserves more than it wants", wish.id));
                }
            }
            let waits = !application.wishes.is_empty();
            if waits && self.waiting_for(name).is_none() {
                return Err(format!("{name} waits, and cannot say why"));
            }
        }
        match self.next_wake() {
            Some(at) if at <= self.now => Err("it would wake at once".into()),
            _ => Ok(()),
        }
    }

    /// Whether nothing is left of any application.
    pub fn is_vacant(&self) -> bool {
        self.applications.is_empty()
            && self.ids.is_empty()
            && self.wishes.is_empty()
            && self.tags.is_empty()
            && self.containers.iter().next().is_none()
            && self.classes.mask(|_| true) == 0
            && self.tree.accounts.iter().count() == self.paths.len()
    }

    fn audit_books(&self) -> Result<(), String> {
        let mut accounts: BTreeMap<AccountId, Books> = BTreeMap::new();
        let mut nodes: BTreeMap<NodeId, Books> = BTreeMap::new();
        let mut charge = |node, account: Option<AccountId>, change: &dyn Fn(&mut Books)| {
            change(nodes.entry(node).or_default());
            let path = account.into_iter().flat_map(|account| self.tree.path(account));
            path.for_each(|id| change(accounts.entry(id).or_default()));
        };
        for (_, container) in self.containers.iter() {
            let account = container.app.map(|app| self.applications[app].account);
            let part = |counts: bool| if counts { container.amount } else { Amount::NONE };
            charge(container.node, account, &|books| {
                books.containers += 1;
                books.warm += u32::from(container.role == Role::Warm);
                books.idle += u32::from(container.idle);
                books.used += container.amount;
                books.leaving += part(self.leaving.contains_key(&container.id));
                books.masters += part(container.role == Role::Master);
            });
        }
        for (_, claim) in self.claims.iter() {
            let account = self.wishes[claim.wish].account;
            charge(claim.node, Some(account), &|books| books.reserved += claim.amount);
        }
        for (id, node) in self.nodes.iter() {
            let Books { containers, used, reserved, leaving, masters, .. } =
                nodes.remove(&id).unwrap_or_default();
            if (containers as usize, used, reserved, leaving, masters)
                != (
                    node.containers.len(),
                    node.allocated,
                    node.reserved,
                    node.leaving,
                    node.masters,
                )
            {
                return Err(format!("the books of {} do not balance", node.name));
            }
        }
        for (id, account) in self.tree.accounts.iter() {
            let path = &self.tree.queue_of(id).path;
            if accounts.remove(&id).unwrap_or_default() != account.books {
                return Err(format!("the books of an account in queue {path} do not balance"));
            }
            let rank = self.tree.place(id).filter(|_| account.parent.is_some());
            if rank.map(|(rank, _)| rank) != account.rank {
                return Err(format!("an account in queue {path} is out of its place"));
            }
        }
        Ok(())
    }
}
