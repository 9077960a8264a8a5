"""What routes ask for: the running service, and a caller with the right scope."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any

from fastapi import Depends, Request, Security
from fastapi.security import HTTPBearer

from service.api.context import Context
from service.auth.callers import Caller, require
from service.db import records
from service.errors import RefusalError
from service.scopes import Scope

# Only so that /docs offers to send a key; `admit` reads the header itself.
BEARER = HTTPBearer(
    auto_error=False, scheme_name="ApiKey", description="From `aminet keys add`, or an OIDC token."
)


def context_of(request: Request) -> Context:
    context: Context = request.app.state.context
    return context


async def _context(request: Request) -> Context:
    """FastAPI would send a plain function to a thread."""
    return context_of(request)


Running = Annotated[Context, Depends(_context)]


def peer_of(request_scope: Any) -> str:
    return str((request_scope.get("client") or ("",))[0])


def caller_of(request: Request) -> Caller:
    caller: Caller = request.scope["admitted"]
    return caller


def remember(request_scope: Any, caller: Caller) -> None:
    request_scope["admitted"], request_scope["caller"] = caller, caller.name


async def admit(context: Context, request_scope: Any, *any_of: Scope) -> str | None:
    """The caller's name. They need one of these scopes, if any is given."""
    caller = await context.access.identify(dict(request_scope["headers"]), peer_of(request_scope))
    remember(request_scope, caller)
    if any_of:
        require(caller, any_of)
    return caller.name


def needs(*any_of: Scope) -> Any:
    """A dependency that gives the caller's name. With no scope, any known caller will do."""

    async def caller(
        request: Request, context: Running, _: Annotated[object, Security(BEARER)]
    ) -> str | None:
        return await admit(context, request.scope, *any_of)

    return Depends(caller)


def is_withheld(request: Request, model: str | None, *, was_silent: bool | None = None) -> bool:
    """Whether this caller may not see the model's risks. A retry's answer `was_silent` or not."""
    if Scope.READ in caller_of(request).scopes:
        return False
    return bool(was_silent or context_of(request).registry.silent.get(model or ""))


def silent_refusal(request: Request, model: str | None) -> RefusalError | None:
    """For a caller who may not see the worklist of this model, or try it."""
    if is_withheld(request, model):
        return RefusalError(
            "forbidden", "This model is in a silent trial, and needs the scope `read`."
        )
    return None


def run_refusal(request: Request) -> RefusalError | None:
    """A run is shown what earlier runs logged, so `predict` alone is not enough."""
    if Scope.OUTCOMES in caller_of(request).scopes:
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
