from datetime import UTC, datetime, timedelta

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st

from aminet.errors import AminetError
from service.db import ids
from service.db.engine import migrated
from service.db.tables import metadata
from tests.support.server import free_port, query


def test_migrations_and_tables_agree(database_url):
    with migrated(database_url) as engine, engine.connect() as connection:
        context = MigrationContext.configure(connection, opts={"compare_type": True})
        assert compare_metadata(context, metadata) == []


def test_three_replicas_start_on_an_empty_database(spawn, database_url):
    replicas = [spawn(database_url=database_url, wait=False) for _ in range(3)]
    sent = {replica.wait().predict().json()["id"] for replica in replicas}
    assert replicas[0].logged_ids() == sent


def test_a_later_releases_database_is_left_alone(database_url):
    with migrated(database_url):
        query(database_url, "UPDATE alembic_version SET version_num = 'future'")
    with pytest.raises(AminetError, match="later release"), migrated(database_url):
        pass


@pytest.mark.parametrize("url", ["mysql://u:SECRET@127.0.0.1/x", "SECRET", "sqlite://", "closed"])
def test_a_wrong_address_is_explained_without_its_password(url):
    url = url.replace("closed", f"postgres://u:SECRET@127.0.0.1:{free_port()}/x")
    with pytest.raises(AminetError) as caught, migrated(url):
        pass
    assert "SECRET" not in str(caught.value)


@given(st.integers(0, 2**42), st.integers(-2000, 2000))
def test_ids_fall_on_the_right_side_of_a_bound(milliseconds, microseconds):
    time = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=milliseconds)
    (made,) = ids.new_ids(time, 1)
    assert (made >= ids.bound(time + timedelta(microseconds=microseconds))) == (microseconds <= 0)
