import pytest

from aminet.errors import AminetError
from aminet.time import UTC_CLOCK
from service.outcomes.importing import read_outcomes

CLEAN = "patient_id,date,outcome\n042,2025-03-01,yes\nZoë,2025-04-02,no\n"


def read(tmp_path, content, encoding="utf-8", date_format=None):
    path = tmp_path / "outcomes.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [
        line[1:]
        for line in read_outcomes(path, {}, UTC_CLOCK, encoding=encoding, date_format=date_format)
    ]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n,,,,\n"),
        CLEAN.replace("patient_id,date,outcome", '\ufeff"Patient ID","DATE","Outcome"'),
        "Outcomes, first quarter\n\n" + CLEAN,
    ],
)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, content):
    clean = read(tmp_path, CLEAN)
    assert [line[2] for line in clean] == ["042", "Zoë"]
    assert read(tmp_path, content) == clean


@pytest.mark.parametrize(
    ("content", "cause", "remedy"),
    [
        (CLEAN.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        (
            CLEAN.replace("2025-03-01", "01/03/2025").replace("2025-04-02", "02/04/2025"),
            "line 2.*--date-format",
            {"date_format": "%d/%m/%Y"},
        ),
        (CLEAN.replace("date", "Observed_at") + "7,soon,no\n", "'soon' in 'Observed_at'", None),
        (CLEAN + "7,2025-03-01\n", "line 4: 2 cells", None),
        (CLEAN.replace("outcome", "relapse"), "--outcome", None),
        (CLEAN.replace("date", "seen"), "patient_id and date", None),
    ],
)
def test_a_doubtful_file_is_refused_with_its_cause(tmp_path, content, cause, remedy):
    with pytest.raises(AminetError, match=cause):
        read(tmp_path, content)
    if remedy:
        assert read(tmp_path, content, **remedy) == read(tmp_path, CLEAN)
