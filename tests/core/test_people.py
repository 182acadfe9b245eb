import duckdb
import numpy as np
import pyarrow as pa
import pytest

from partrec.core.events import VISITOR_FLAGS
from partrec.core.people import NO_ID, NO_PERSON, PEOPLE_EVENTS_SQL, assign_people


def query_people(accounts, sessions, addresses):
    def format_ids(prefix, codes):
        ids = [None if code == NO_ID else f"{prefix}{code:04d}" for code in codes]
        return pa.array(ids, pa.string())

    row_count = len(accounts)
    columns = {
        "eventId": range(row_count),
        "user_userId": format_ids("user", accounts),
        "sessionId": format_ids("session", sessions),
        "ip": format_ids("address", addresses),
        **dict.fromkeys(
            ["jsessionId", "user_email", "eventType"], pa.nulls(row_count, pa.string())
        ),
        **dict.fromkeys(VISITOR_FLAGS, [False] * row_count),
    }
    with duckdb.connect() as connection:
        connection.register("events", pa.table(columns))
        rows = connection.sql(f"SELECT person FROM ({PEOPLE_EVENTS_SQL}) ORDER BY eventId")
        return [person or NO_PERSON for (person,) in rows.fetchall()]


def renumber_people(people):
    numbers = {NO_PERSON: NO_PERSON}
    return [numbers.setdefault(person, len(numbers) - 1) for person in people]


@pytest.mark.parametrize("get_people", [assign_people, query_people])
def test_each_rule_assigns_the_expected_person(get_people):
    rows = [  # account, session, address, expected person
        (0, 0, 0, 0),
        (NO_ID, 0, 1, 0),  # the same session, from another address
        (NO_ID, 1, 0, 0),  # another session, from the account's address
        (NO_ID, 2, 2, 1),
        (NO_ID, 3, 2, 1),  # two anonymous sessions from one address
        (NO_ID, 3, 3, 1),  # one of which moves to another
        (1, 4, 4, 2),
        (2, 5, 4, 3),  # two accounts in one office
        (NO_ID, 6, 4, NO_PERSON),  # either of them
        (NO_ID, 7, NO_ID, 4),
        (NO_ID, NO_ID, NO_ID, 5),
        (NO_ID, NO_ID, NO_ID, 5),
    ]
    *ids, expected = np.array(rows, np.int32).T
    assert renumber_people(get_people(*ids)) == expected.tolist()


@pytest.mark.parametrize("seed", range(3))
def test_arrays_and_sql_agree(seed):
    random = np.random.default_rng(seed)
    ids = [
        np.where(random.random(600) < missing_fraction, NO_ID, random.integers(id_count, size=600))
        for missing_fraction, id_count in ((0.8, 40), (0.2, 250), (0.2, 200))
    ]
    assert renumber_people(assign_people(*ids)) == renumber_people(query_people(*ids))
