"""Settings. Each is the environment variable `AMINET_` plus its name in capitals."""

import ipaddress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, FilePath, HttpUrl, ValidationError
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from aminet.errors import AminetError
from service.callers import Scope


def _split(value: Any) -> Any:
    return [item.strip().lower() for item in value.split(",")] if isinstance(value, str) else value


def _split_urls(value: Any) -> Any:
    """A path's letter case matters."""
    return value.replace(",", " ").split() if isinstance(value, str) else value


def _base_url(url: HttpUrl) -> HttpUrl:
    if url.username or url.password or any(mark in str(url) for mark in "?#*"):
        raise ValueError("a base URL has no user, query, fragment or wildcard")
    _secure_url(str(url))  # It is sent the clinician's access token.
    return url


@lru_cache(256)
def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _secure_url(text: str) -> str:
    """Kept as it was typed, since an issuer's name is compared as text."""
    url = HttpUrl(text)
    if url.scheme != "https" and not is_loopback((url.host or "").strip("[]")):
        raise ValueError("it must be https, or on loopback")
    return text.strip()


def _scopes_by_group(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    by_group: dict[str, list[str]] = {}
    for item in filter(str.strip, value.split(",")):
        group, _, scopes = item.rpartition("=")
        if not group.strip():
            raise ValueError("write it as nurses=predict+worklist,quality=read")
        by_group.setdefault(group.strip(), []).extend(map(str.strip, scopes.lower().split("+")))
    return by_group


BaseUrl = Annotated[HttpUrl, AfterValidator(_base_url)]
SecureUrl = Annotated[str, AfterValidator(_secure_url)]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="AMINET_", env_ignore_empty=True, frozen=True)

    database_url: str = Field(
        "sqlite:///aminet.db",
        repr=False,
        description="Where predictions are logged: a SQLite file on a local disk, or "
        "postgresql://USER:PASSWORD@HOST/DATABASE. The password may be in PGPASSWORD,"
        " where it needs no escaping.",
    )
    database_timeout_seconds: float = Field(
        5, gt=0, description="How long to wait for the database before answering 503."
    )
    models_dir: Path | None = Field(
        None,
        description="The only folder of models to serve. Without it, ./models and the demos are "
        "served.",
    )
    default_model: str | None = Field(None, description="The model for a request that names none.")
    text_model: str | None = Field(
        None,
        description="A hub name or a folder, for suggestions by meaning, such as "
        "Xenova/all-MiniLM-L6-v2. It needs the `words` extra. Without it nothing is "
        "downloaded.",
    )
    poll_seconds: float = Field(
        1, gt=0, le=5, description="How often to check models, keys and the database. At most 5."
    )

    allow_no_key: bool = Field(False, description="Answer other machines although no key exists.")
    allowed_hosts: Annotated[list[str], NoDecode, BeforeValidator(_split)] = Field(
        [], description="Other host names to accept while no key exists."
    )
    rate_limit: int = Field(
        1000,
        gt=0,
        description="Requests a second, for each key or person in each worker. More get 429.",
    )

    oidc_issuer: SecureUrl | None = Field(
        None, description="For signing in: the issuer's URL. It is https, or on loopback."
    )
    oidc_audience: str | None = Field(
        None,
        description="The `aud` that a token must have. For oauth2-proxy, this is the client's id.",
    )
    oidc_scopes: Annotated[dict[str, list[Scope]], NoDecode, BeforeValidator(_scopes_by_group)] = (
        Field(
            {},
            description="Each group's scopes, as nurses=predict+worklist,quality=read. Letter case "
            "matters, and a group's name cannot hold a comma. Someone with no listed "
            "group gets 403.",
        )
    )
    oidc_groups_claim: str = Field(
        "groups",
        description="The claim that lists the groups, or a path such as realm_access.roles.",
    )
    oidc_name_claim: str | None = Field(
        None,
        description="The claim that names a person. Without it: preferred_username, then upn, "
        "then sub.",
    )
    oidc_clients: Annotated[list[str], NoDecode, BeforeValidator(_split_urls)] = Field(
        [], description="Other clients whose tokens are accepted, by their `azp`."
    )
    oidc_ca_file: FilePath | None = Field(
        None,
        description="The certificate of the issuer's private CA. With Compose, put it in "
        "deploy/ca, and give /etc/aminet/ca/FILE.",
    )
    oidc_jwks_url: SecureUrl | None = Field(
        None,
        description="Only if the discovery document puts the keys on another server: that "
        "address, to allow it.",
    )

    cds_clients: Path | None = Field(
        None,
        description="A JSON file of trusted CDS clients' issuers and public keys. Every CDS call "
        "then needs a JWT or a key.",
    )
    cds_origins: Annotated[list[str], NoDecode, BeforeValidator(_split)] = Field(
        [],
        description="The origins of CDS clients that run in a browser. They get CORS on the CDS "
        "routes only.",
    )
    public_url: HttpUrl | None = Field(
        None,
        description="The service's address as CDS clients see it. A token's `aud` is this address"
        " plus the route.",
    )
    fhir_probability_scale: Annotated[Literal[1, 100], BeforeValidator(int)] = Field(
        1, description="Set it to 100 for a probabilityDecimal in percent."
    )
    fhir_servers: Annotated[list[BaseUrl], NoDecode, BeforeValidator(_split_urls)] = Field(
        [],
        description="The https base URLs from which a CDS call may fetch what its prefetch lacks.",
    )
    fhir_timeout_seconds: float = Field(
        5,
        gt=0,
        le=60,
        description="How long one CDS call may fetch before it gets 412. At most 60.",
    )
    fhir_max_pages: int = Field(
        100,
        gt=0,
        description="The pages that one CDS call may fetch, up to AMINET_MAX_BODY_BYTES in all. "
        "Past either, it gets 412.",
    )

    max_body_bytes: int = Field(
        8 * 2**20,
        gt=0,
        description="A larger body gets 413. A worker holds four times this at once, and then "
        "answers 503.",
    )
    max_batch: int = Field(
        1000, gt=0, description="Patients or outcomes in a batch. A larger batch gets 413."
    )
    max_waiting: int = Field(
        5000, gt=0, description="Patients in progress in a worker. More get 503."
    )

    monitoring_seconds: float = Field(
        20, gt=0, le=30, description="The time between monitoring reports. At most 30."
    )
    performance_days: int = Field(
        365,
        gt=0,
        le=36_500,
        description="How many days of predictions live performance covers, once their horizon has"
        " passed.",
    )
    drift_days: int = Field(
        30, gt=0, le=36_500, description="How old an encounter may be, to be checked for drift."
    )
    drift_window: int = Field(
        1000,
        ge=50,
        le=20_000,
        description="How many of the latest encounters are checked for drift. From 50 to 20,000.",
    )
    monitor_replays: bool = Field(True, description="Whether replayed tables count in monitoring.")
    silent_hours: float = Field(
        72,
        ge=0,
        description="A model that has scored no one for this long raises an alarm. 0 turns it off.",
    )

    log_level: Literal["info", "warning", "error"] = Field(
        "info",
        description="Of the JSON lines on standard error. `warning` and `error` drop the line for"
        " each request.",
    )


def load_settings() -> Settings:
    try:
        settings = Settings()
    except ValidationError as error:
        faults = (f"AMINET_{str(e['loc'][0]).upper()}: {e['msg']}." for e in error.errors())
        raise AminetError(" ".join(faults)) from None
    if settings.cds_clients and not settings.public_url:
        raise AminetError("AMINET_CDS_CLIENTS needs AMINET_PUBLIC_URL, to check a token's aud.")
    if settings.oidc_issuer and not settings.oidc_audience:
        raise AminetError("AMINET_OIDC_ISSUER needs AMINET_OIDC_AUDIENCE, to check a token's aud.")
    if (settings.oidc_audience or settings.oidc_scopes) and not settings.oidc_issuer:
        raise AminetError("Signing in needs AMINET_OIDC_ISSUER. Without it, no token is checked.")
    return settings
