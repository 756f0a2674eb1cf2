//! What the planner knows of some rows beyond their Arrow types.

use stylus_operators::window::{Bound, Follower, Side, Windows};

#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    /// One for each column.
    pub(crate) roles: Vec<Role>,
    /// The columns that identify a row, apart from its window.
    pub(crate) key: Option<Vec<usize>>,
    /// A row replaces the earlier ones of its key, so counting or joining them would count it again.
    pub(crate) is_updating: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Role {
    Plain,
    /// Text that holds a JSON value, and is written as that value.
    Json,
    /// It is never null and has a watermark.
    Time,
    /// A time that is the start or the end of a window.
    Window {
        bound: Bound,
        /// Shared by the start and the end of the same windows.
        pair: String,
    },
    /// A bound that only `GROUP BY` can work out. Until then the column holds the row's time.
    Deferred {
        windows: Deferred,
        side: Side,
        pair: String,
    },
}

/// Windows of which a row's time does not give just one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Deferred {
    Hop(Windows),
    Session { gap_micros: i64 },
}

impl Role {
    pub(crate) fn is_time(&self) -> bool {
        matches!(self, Self::Time | Self::Window { .. })
    }

    pub(super) fn bound(&self) -> Option<Bound> {
        if let Self::Window { bound, .. } = self { Some(*bound) } else { None }
    }
}

impl Shape {
    pub(super) fn of(roles: Vec<Role>) -> Self {
        Self { roles, key: None, is_updating: false }
    }

    /// Which of `columns` should close groups: the bound of a window if there is one, else any time.
    pub(super) fn closing(&self, columns: impl Iterator<Item = usize> + Clone) -> Option<usize> {
        let first = |is_wanted: fn(&Role) -> bool| columns.clone().find(|&column| is_wanted(&self.roles[column]));
        first(|role| matches!(role, Role::Deferred { .. }))
            .or_else(|| first(|role| role.bound().is_some()))
            .or_else(|| first(Role::is_time))
    }

    /// The roles after an operator that holds rows back until the watermark of `leader` passes them, and how
    /// each column's watermark follows. Nothing is known of the other times in the rows that it holds.
    pub(super) fn held_by(&self, leader: Option<usize>) -> (Vec<Role>, Vec<Follower>) {
        let follow = |(column, role): (usize, &Role)| match (role, leader.map(|leader| &self.roles[leader])) {
            _ if Some(column) == leader => (role.clone(), Follower::Same),
            (Role::Window { bound: own, pair }, Some(Role::Window { bound: leader, pair: same })) if pair == same => {
                (role.clone(), Follower::Paired { leader: *leader, own: *own })
            }
            (Role::Json, _) => (Role::Json, Follower::Never),
            _ => (Role::Plain, Follower::Never),
        };
        self.roles.iter().enumerate().map(follow).unzip()
    }
}
