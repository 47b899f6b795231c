//! The checks and the audit around every use case.

use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use landfall_engine::Owners;

use crate::access::policy::{Effect, Needs, Reads};
use crate::access::{Caller, RequiredRole, Role};
use crate::audit::PendingAudit;
use crate::{App, Context, Result};

/// Proof that the caller has the role `R`, and that the request is audited as the effect `E` needs.
pub struct Call<R, E = Reads>(Context, PhantomData<fn(R, E)>);

/// A request for a use case, as the audit log describes it.
pub struct Request {
    /// The name of the use case's function.
    pub action: &'static str,
    pub path: String,
    /// A session must send its CSRF token with a submission, as with any change.
    pub is_submission: bool,
}

impl<R, E> Deref for Call<R, E> {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.0
    }
}

impl<R, E> Clone for Call<R, E> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl Context {
    /// Checks the caller, then awaits `body`, then runs `respond`, which returns a status and a
    /// reply. Errors come back masked.
    ///
    /// Run a change in a task of its own, so that a disconnect cannot leave its audit entry open.
    pub async fn handle<R: Needs, E: Effect, Reply, Responding>(
        mut self,
        Request { action, path, is_submission }: Request,
        body: impl Future<Output = Result<Vec<u8>>>,
        respond: impl FnOnce(Call<R, E>, Vec<u8>) -> Responding,
    ) -> Result<Reply>
    where
        Responding: Future<Output = Result<(u16, Reply)>>,
    {
        (self.caller, self.audit_notes) = (Caller::default(), Arc::default());
        let mut audit = PendingAudit::new(action, path, self.client.address, E::IS_CHANGE);
        let outcome = async {
            if R::ROLE != RequiredRole::Nothing {
                self.caller = Caller::authenticate(&self, &self.client).await?;
                audit.set_caller(&self.caller);
                self.refresh().await;
                if is_submission || E::IS_CHANGE {
                    self.caller.check_csrf(&self.client)?;
                }
                self.caller.roles.check(R::ROLE)?;
                if R::ROLE == RequiredRole::Publisher && E::IS_CHANGE {
                    check_isolation(&self, &self.caller)?;
                }
            }
            let body = body.await?;
            audit.open(&self, E::AUDITS_BODY.then_some(&body)).await?;
            respond(Call(self.clone(), PhantomData), body).await
        };
        let outcome = outcome.await.map_err(|error| self.report(error));
        let status = outcome.as_ref().map(|(status, _)| *status);
        audit.close(&self, status).await;
        Ok(outcome?.1)
    }
}

/// Rejects publishing without task isolation, since such a task could make itself an admin.
pub(crate) fn check_isolation(app: &App, caller: &Caller) -> Result<()> {
    let worker = &app.engine().settings().worker;
    if worker.isolates && worker.isolation_error.get().is_none() {
        return Ok(());
    }
    let project = app.project();
    let has_account = |owner: &String| {
        let owners = project.as_ref().map(|project| &project.settings.owners);
        owners.and_then(|owners| owners.get(owner)).is_some_and(|owner| owner.run_as.is_some())
    };
    // A publisher for all owners could remove a `run_as`.
    match caller.publisher().owners {
        Owners::Only(owners) if owners.iter().all(has_account) => Ok(()),
        _ => caller.roles.require(
            &Role::Admin,
            "tasks are not isolated from this service, so publishing for an owner with no `run_as`",
        ),
    }
}
