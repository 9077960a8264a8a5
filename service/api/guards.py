"""What routes ask for: the running service, and a caller with the right scope."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer

from service.api.context import Context
from service.db import records
from service.db.keys import Scope
from service.errors import RefusalError

# Only so that /docs offers to send a key; `admit` reads the header itself.
BEARER = HTTPBearer(auto_error=False, scheme_name="ApiKey", description="From `aminet keys add`.")


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _context(request: Request) -> Context:
    """FastAPI would send a plain function to a thread."""
    return context_of(request)


Running = Annotated[Context, Depends(_context)]


def peer_of(request_scope: Any) -> str:
    return str((request_scope.get("client") or ("",))[0])


async def admit(context: Context, request_scope: Any, *any_of: Scope) -> str | None:
    headers = dict(request_scope["headers"])
    caller = await context.access.admit(any_of, headers, peer_of(request_scope))
    request_scope["caller"] = caller
    return caller


def needs(*any_of: Scope) -> Any:
    """A dependency that gives the caller's name. With no scope, any key will do."""

    async def caller(
        request: Request, context: Running, _: Annotated[object, Security(BEARER)]
    ) -> str | None:
        return await admit(context, request.scope, *any_of)

    return Depends(caller)


def silent_refusal(context: Context, caller: str | None, model: str | None) -> RefusalError | None:
    """For a caller who may not see the worklist of this model, or try it."""
    if context.registry.silent.get(model or "") and not context.access.allows(caller, Scope.READ):
        return RefusalError(
            "forbidden", "This model is in a silent trial, and needs the scope `read`."
        )
    return None


def run_refusal(context: Context, caller: str | None) -> RefusalError | None:
    """A run is shown what earlier runs logged, so `predict` alone is not enough."""
    if context.access.allows(caller, Scope.OUTCOMES):
        return None
    return RefusalError("forbidden", "A run needs the scope `outcomes`, as well as `predict`.")


async def audit(request: Request, action: records.Action, prediction_ids: Sequence[str]) -> None:
    """Nothing of the log is shown until this has recorded it."""
    record = partial(
        records.record_access,
        action=action,
        prediction_ids=prediction_ids,
        caller=request.scope["caller"],
        request_id=request.scope["request_id"],
    )
    await context_of(request).database.writer.run(record)
