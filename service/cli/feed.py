"""`aminet feed`."""

import asyncio
import codecs
import ipaddress
import ssl
import sys
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Annotated

import typer

from aminet.errors import AminetError
from aminet.time import known_zone
from service.cli.common import database, group, print_table, with_rules
from service.db import feed as stored
from service.db.engine import Engine, writing
from service.feed.files import blocks_in
from service.feed.reading import Reader
from service.logs import configure_logs
from service.settings import is_loopback, load_settings

MESSAGES_AT_ONCE, MOST_NAMED = 200, 20
app = group("")


def _pem(meaning: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(exists=True, dir_okay=False, help=meaning)
    return option


@app.command()
@with_rules("service.feed.reading", "service.feed.listener")
def feed(
    files: Annotated[
        list[Path] | None,
        typer.Argument(exists=True, dir_okay=False, help="Load these, and do not listen."),
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on.")] = 2575,
    allow: Annotated[
        list[str] | None,
        typer.Option(metavar="ADDRESS", help="A sender's address, or a network. May repeat."),
    ] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Of times with no offset.")
    ] = None,
    authority: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="Whose identifier in PID-3 is the patient's. Default: MR."
        ),
    ] = None,
    encoding: Annotated[
        str, typer.Option(help="Of a message that names none in MSH-18.")
    ] = "utf-8",
    keep_days: Annotated[
        int, typer.Option(min=0, max=36_500, help="For all but current inpatients.")
    ] = 400,
    tls_cert: Annotated[Path | None, _pem("Listen with TLS, and show this certificate.")] = None,
    tls_key: Annotated[Path | None, _pem("Its key, if that is in another file.")] = None,
    tls_ca: Annotated[Path | None, _pem("Senders must show a certificate from this CA.")] = None,
    status: Annotated[
        bool, typer.Option("--status", help="Only count the messages so far.")
    ] = False,
) -> None:
    """Store a hospital's HL7 v2 admissions and results, which come over MLLP.

    Example: aminet feed --port 2575 --timezone America/Chicago
    """
    try:
        zone = known_zone(timezone) if timezone else None
        reader = Reader(zone, authority or None, codecs.lookup(encoding).name)
        typed = " ".join(allow or ()).replace(",", " ").split()
        allowed = [ipaddress.ip_network(each, strict=False) for each in typed]
    except (ValueError, LookupError) as error:
        raise AminetError(f"Check --timezone, --encoding and --allow: {error}.") from None
    if not (files or status or allowed or is_loopback(host)):
        raise AminetError(
            f"Refusing to take patients' records from anyone on {host or 'every address'}. Give "
            "the senders' addresses with --allow."
        )
    tls = _tls(tls_cert, tls_key, tls_ca)
    with database() as engine:
        if status:
            _print_counts(engine)
        elif files:
            _load(engine, files, reader, keep_days)
        else:
            from service.db.database import Database
            from service.feed.listener import Listener
            from service.metrics import Metrics

            configure_logs((settings := load_settings()).log_level)
            line, tidy = Database(settings, Metrics()), partial(stored.keep_only, engine, keep_days)
            try:
                asyncio.run(Listener(line, reader, allowed).serve(host, port, tls, tidy))
            finally:
                line.close()


def _tls(certificate: Path | None, key: Path | None, senders: Path | None) -> ssl.SSLContext | None:
    if not certificate:
        if key or senders:
            raise AminetError("--tls-key and --tls-ca need --tls-cert.")
        return None
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        if senders:
            context.verify_mode = ssl.CERT_REQUIRED
            context.load_verify_locations(senders)
    except ssl.SSLError as error:
        raise AminetError(f"Give a certificate and its key, as PEM ({error}).") from None
    return context


def _print_counts(engine: Engine) -> None:
    with engine.connect() as connection:
        counts = stored.counts(connection)
    rows = ((*c[:3], f"{c.last_at:%Y-%m-%d %H:%M:%S} UTC" if c.last_at else "-") for c in counts)
    print_table(["STREAM", "OUTCOME", "MESSAGES", "LAST ON THE LINE"], rows)


def _load(engine: Engine, files: Sequence[Path], reader: Reader, keep_days: int) -> None:
    outcomes, rejected = Counter[str](), 0
    for path in files:  # So that a wrong file stops it before anything is stored.
        next(blocks_in(path))
    for path in files:
        read = ((line, *reader.read(block)) for line, block in blocks_in(path))
        while some := list(islice(read, MESSAGES_AT_ONCE)):
            with writing(engine) as connection:
                outcomes += stored.store(connection, [each[1] for each in some], is_live=False)
            for line, _, error in some:
                if error and (rejected := rejected + 1) <= MOST_NAMED:
                    print(f"{path}, line {line}: {error}.", file=sys.stderr)
    counts = ", ".join(f"{outcomes[each]:,} {each}" for each in stored.TAKEN if outcomes[each])
    print(f"Read {outcomes.total():,} messages: {counts or 'none kept'}.")
    if gone := stored.keep_only(engine, keep_days):
        print(f"Deleted {gone:,} statements that are older than --keep-days {keep_days}.")
    if rejected:
        raise AminetError(f"Messages that were rejected: {rejected:,}. The others are stored.")
