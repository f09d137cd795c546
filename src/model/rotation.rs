//! The rules by which a node moves from one certificate authority to another. Every member must finish a step
//! before any begins the next. So any two members trust each other throughout, even if the rotation is interrupted.

use serde::{Deserialize, Serialize};

use super::{NodeIdentity, Rotation};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RotationStep {
    /// Accept the new authority's certificates too.
    Trust,
    /// Show a certificate from the new authority.
    Present,
    /// Accept no others.
    Finish,
}

impl RotationStep {
    pub(crate) const ALL: [Self; 3] = [Self::Trust, Self::Present, Self::Finish];
}

impl NodeIdentity {
    /// The identity after `step`, which may be repeated. `None` if another rotation has superseded this one.
    pub(crate) fn after(mut self, rotation: Rotation, step: RotationStep) -> Option<Self> {
        match step {
            RotationStep::Trust if self.rotation <= Some(rotation) => {
                self.rotation = Some(rotation)
            }
            _ if self.rotation != Some(rotation) => return None,
            RotationStep::Finish => self.also_trusted.clear(),
            _ => self.also_trusted.push(std::mem::replace(&mut self.authority, rotation.to)),
        }
        self.also_trusted.retain(|it| *it != rotation.to);
        self.also_trusted.extend((self.authority != rotation.to).then_some(rotation.to));
        Some(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Authority, ClusterId, LogIndex};

    /// Tries every order of the remaining steps of two rotations on two nodes. Returns how many end with a rotation
    /// complete.
    fn explore(nodes: [NodeIdentity; 2], done: [usize; 2]) -> usize {
        for (one, other) in [(&nodes[0], &nodes[1]), (&nodes[1], &nodes[0])] {
            assert!(
                one.authority == other.authority || one.also_trusted.contains(&other.authority)
            );
        }
        if done == [6, 6] {
            return nodes
                .iter()
                .all(|it| it.authority == Authority([2; 32]) && it.also_trusted.is_empty())
                .into();
        }
        let go_on = |which: usize| {
            let (mut nodes, mut done) = (nodes.clone(), done);
            let rotation =
                Rotation { started_at: LogIndex(7), to: Authority([which as u8 + 1; 32]) };
            let (node, step) = ((done[which] + which) % 2, RotationStep::ALL[done[which] / 2]);
            match nodes[node].clone().after(rotation, step) {
                Some(changed) => {
                    assert_eq!(changed.clone().after(rotation, step).as_ref(), Some(&changed));
                    (nodes[node], done[which]) = (changed, done[which] + 1);
                }
                None => done[which] = 6,
            }
            explore(nodes, done)
        };
        let ends = Vec::from_iter((0..2).filter(|it| done[*it] < 6).map(go_on));
        assert!(!ends.contains(&0), "the greater rotation always ends");
        ends.iter().sum()
    }

    #[test]
    fn members_trust_each_other_however_two_rotations_overlap() {
        let node = NodeIdentity::new(Authority([0; 32]), ClusterId(1), String::new());
        assert!(explore([node.clone(), node], [0, 0]) > 50);
    }
}
