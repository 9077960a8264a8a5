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

    database_url: str = Field("sqlite:///aminet.db", repr=False)
    database_timeout_seconds: float = Field(5, gt=0)
    models_dir: Path | None = None
    default_model: str | None = None
    text_model: str | None = None
    poll_seconds: float = Field(1, gt=0, le=5)

    allow_no_key: bool = False
    allowed_hosts: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []
    rate_limit: int = Field(1000, gt=0)

    oidc_issuer: SecureUrl | None = None
    oidc_audience: str | None = None
    oidc_scopes: Annotated[dict[str, list[Scope]], NoDecode, BeforeValidator(_scopes_by_group)] = {}
    oidc_groups_claim: str = "groups"
    oidc_name_claim: str | None = None
    oidc_clients: Annotated[list[str], NoDecode, BeforeValidator(_split_urls)] = []
    oidc_ca_file: FilePath | None = None
    oidc_jwks_url: SecureUrl | None = None

    cds_clients: Path | None = None
    cds_origins: Annotated[list[str], NoDecode, BeforeValidator(_split)] = []
    public_url: HttpUrl | None = None
    fhir_probability_scale: Annotated[Literal[1, 100], BeforeValidator(int)] = 1
    fhir_servers: Annotated[list[BaseUrl], NoDecode, BeforeValidator(_split_urls)] = []
    fhir_timeout_seconds: float = Field(5, gt=0, le=60)
    fhir_max_pages: int = Field(100, gt=0)

    max_body_bytes: int = Field(8 * 2**20, gt=0)
    max_batch: int = Field(1000, gt=0)
    max_waiting: int = Field(5000, gt=0)

    monitoring_seconds: float = Field(20, gt=0, le=30)
    performance_days: int = Field(365, gt=0, le=36_500)
    drift_days: int = Field(30, gt=0, le=36_500)
    drift_window: int = Field(1000, ge=50, le=20_000)
    monitor_replays: bool = True
    silent_hours: float = Field(72, ge=0)

    log_level: Literal["info", "warning", "error"] = "info"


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
