//! Takes every member through the steps of a rotation of the certificate authority. `model/rotation.rs` has the
//! rules.

use futures_util::future::join_all;

use super::membership::with_retries;
use super::request::MembershipRequest;
use super::{Membership, MembershipError};
use crate::catalog::ClusterCommand;
use crate::model::{Authority, Rotation, RotationStep};
use crate::network::PeerCredentials;

impl Membership {
    /// Makes `to` the only authority that the members trust. Every member must answer. After an error, the members
    /// still trust each other.
    pub(crate) async fn rotate_authority(&self, to: Authority) -> Result<(), MembershipError> {
        self.commit_command(ClusterCommand::RevokeInvitations).await?;
        self.barrier.wait_until_current().await.map_err(MembershipError::later)?;
        // The steps run even then, because another member may not have finished an earlier try.
        let was_current = self
            .metadata
            .identity()
            .is_some_and(|it| it.authority == to && it.also_trusted.is_empty());
        let rotation = Rotation { started_at: self.catalog.read().applied_index(), to };
        let members = self.cluster.members().nodes;
        for step in RotationStep::ALL {
            let request = &MembershipRequest::Rotate(rotation, step);
            let others = members.iter().filter(|(id, _)| **id != self.metadata.node());
            let asked = others.map(async |(id, member)| {
                with_retries(|| self.ask_peer::<()>(*id, request)).await.map_err(|why| match why {
                    MembershipError::Later(_) => MembershipError::Later(format!(
                        "the node {} does not answer; start it or remove it, and rotate again",
                        member.name
                    )),
                    refusal => refusal,
                })
            });
            Result::<(), _>::from_iter(join_all(asked).await)?;

            self.apply_rotation_step(rotation, step).await?;
            // A node that has joined meanwhile may have missed the step.
            self.barrier.wait_until_current().await.map_err(MembershipError::later)?;
            if !self.cluster.members().nodes.keys().eq(members.keys()) {
                return Err(MembershipError::later("the members have changed; rotate again"));
            }
        }
        match was_current {
            true => Err(MembershipError::Refused(
                "that was already the cluster secret; every member now trusts it alone".into(),
            )),
            false => Ok(()),
        }
    }

    pub(super) async fn apply_rotation_step(
        &self,
        rotation: Rotation,
        step: RotationStep,
    ) -> Result<(), MembershipError> {
        let _alone = self.identity_update.lock().await;
        let old = self.metadata.identity().ok_or(MembershipError::later("it is in no cluster"))?;
        let superseded = || {
            MembershipError::Refused(
                "another rotation has begun; wait for it, or rotate again".into(),
            )
        };
        let new = old.clone().after(rotation, step).ok_or_else(superseded)?;
        if new != old {
            self.metadata.save_identity(new.clone()).await.map_err(MembershipError::later)?;
            self.network.set_identity(PeerCredentials::of(&new), Some(&new));
            if step == RotationStep::Finish {
                tracing::info!("the cluster's certificate authority has been rotated");
                self.network.close_inbound_connections();
            }
        }
        Ok(())
    }
}
