//! The way out when a majority is lost for good.

use nightdesk_actors::System;

use super::{Config, Error, ErrorKind, Node};
use crate::model::{ClusterId, Identity, Member};
use crate::{consensus, storage};

impl Node {
    /// Makes the stopped node of `config` the only member of a new cluster, which has its data.
    ///
    /// Whatever the old cluster acknowledged and this node had not received is lost, and the other
    /// nodes must be emptied before they can join.
    pub async fn recover_alone(config: Config) -> Result<(), Error> {
        let nothing = || {
            Error::new(
                ErrorKind::Storage,
                format!("{} holds no cluster's data", config.disk.describe("")),
            )
        };
        if !storage::exists(&*config.disk) {
            return Err(nothing());
        }
        let system = System::new();
        let recovered = async {
            let store =
                storage::start(&system, config.disk.clone(), config.sync, config.entropy.clone())
                    .await?;
            let identity =
                store.identity().filter(|_| store.bounds().1.is_some()).ok_or_else(nothing)?;
            let member = Member {
                address: identity.address.clone(),
                name: config.peering.name(&store),
                learner: false,
            };
            // First, so that no old member is ever spoken to again: two histories must not meet.
            store
                .save_identity(Identity { cluster: ClusterId((config.entropy)()), ..identity })
                .await?;
            Ok(consensus::secede(&store, member).await?)
        };
        let recovered = recovered.await;
        system.stop().await?;
        recovered
    }
}
