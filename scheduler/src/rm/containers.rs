//! Containers, and the books of their nodes and accounts.

use heddle_proto::{ApplicationId, ContainerId, NodeName};

use super::{Booking, ResourceManager, Role, register::Container, slab::NodeId, tree::Level};

impl ResourceManager {
    /// Books a container that is on a node already, whether or not it fits.
    pub fn book(&mut self, node: &NodeName, id: ContainerId, booking: &Booking) {
        if self.containers.slot(&id).is_some() {
            return;
        }
        let (node, app) =
            (self.nodes.enter(node), self.live(booking.holder.unwrap_or(id.application)));
        let amount = self.dimensions.learn(&booking.size);
        let tags = booking.tags.clone().into();
        app.into_iter().for_each(|app| self.start(app));
        self.enter(Container { tags, ..Container::new(id, node, app, amount, booking.role) });
        self.worth_a_pass = true;
    }

    /// Counts a container against this application from now on, and no longer as wanted back.
    pub fn reassign(&mut self, id: ContainerId, to: ApplicationId) {
        let (Some(old), Some(app)) = (self.containers.get(&id), self.live(to)) else { return };
        let (idle, priority, tags) = (old.idle, old.priority, old.tags.clone());
        let new = Container::new(id, old.node, Some(app), old.amount, old.role);
        self.release(id);
        self.enter(Container { priority, tags, ..new });
        self.set_idle(id, idle);
    }

    pub(super) fn enter(&mut self, container: Container) {
        let Container { node, app, amount, role, .. } = container;
        self.count_tags(&container, true);
        let slot = self.containers.insert(container);
        self.nodes.update(node, |node| {
            node.containers.push(slot);
            node.allocated += amount;
            if role == Role::Master {
                node.masters += amount;
            }
        });
        if let Some(app) = app {
            let now = self.tick();
            self.containers[slot].place = self.applications[app].containers.len() as u32;
            self.applications[app].containers.push(slot);
            self.tree.update(self.applications[app].account, |account| {
                let books = &mut account.books;
                books.containers += 1;
                books.warm += u32::from(role == Role::Warm);
                books.used += amount;
                if role == Role::Master {
                    books.masters += amount;
                }
                if let Level::Application(ticket) = &mut account.level {
                    ticket.served = now;
                }
            });
        }
    }

    pub fn release(&mut self, id: ContainerId) {
        self.spare(id);
        let Some(slot) = self.containers.slot(&id) else { return };
        let container = self.containers.remove(slot);
        let Container { amount, role, idle, .. } = container;
        self.nodes.update(container.node, |node| {
            let at = node.containers.iter().position(|&other| other == slot);
            at.map(|at| node.containers.remove(at));
            node.allocated -= amount;
            if role == Role::Master {
                node.masters -= amount;
            }
        });
        self.freshen(container.node);
        self.count_tags(&container, false);
        let Some(app) = container.app else { return };
        let siblings = &mut self.applications[app].containers;
        siblings.swap_remove(container.place as usize);
        if let Some(&moved) = siblings.get(container.place as usize) {
            self.containers[moved].place = container.place;
        }
        self.tree.update(self.applications[app].account, |account| {
            let books = &mut account.books;
            books.containers -= 1;
            books.warm -= u32::from(role == Role::Warm);
            books.idle -= u32::from(idle);
            books.used -= amount;
            if role == Role::Master {
                books.masters -= amount;
            }
            account.barred = 0;
        });
        self.forget_if_done(app);
    }

    /// Says whether a warm container's pool has no task for it.
    pub fn set_idle(&mut self, id: ContainerId, idle: bool) {
        let Some(container) = self.containers.get_mut(&id) else { return };
        let Some(app) = container.app.filter(|_| container.role == Role::Warm) else { return };
        let was = std::mem::replace(&mut container.idle, idle);
        self.tree.update(self.applications[app].account, |account| {
            account.books.idle = account.books.idle + u32::from(idle) - u32::from(was);
        });
    }

    #[cfg(test)]
    pub fn booking(&self, id: ContainerId) -> Option<(&NodeName, super::Size)> {
        let container = self.containers.get(&id)?;
        Some((&self.nodes[container.node].name, self.dimensions.size(container.amount)))
    }

    /// A node has gained room.
    pub(super) fn freshen(&mut self, node: NodeId) {
        self.classes.freshen(node);
        if !self.nodes[node].claims.is_empty() {
            self.ripe.insert(node);
        }
        self.worth_a_pass = true;
    }

    fn count_tags(&mut self, container: &Container, present: bool) {
        let Some(app) = container.app.filter(|_| !container.tags.is_empty()) else { return };
        let user = &self.applications[app].entry.user;
        let tags = self.tags.entry(user.clone()).or_default();
        for tag in &container.tags {
            let hosts = tags.entry(tag.clone()).or_default();
            let count = hosts.entry(container.node).or_default();
            *count = if present { *count + 1 } else { *count - 1 };
            if *count == 0 && hosts.remove(&container.node).is_some() && hosts.is_empty() {
                tags.remove(tag);
            }
        }
        if tags.is_empty() {
            self.tags.remove(user);
        }
        self.classes.reopen(|shape| shape.affinity.is_some());
    }
}
