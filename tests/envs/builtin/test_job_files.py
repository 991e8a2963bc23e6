import io
from pathlib import Path

import pytest

import jaxrl_masked as jm
from jaxrl_masked.envs.builtin.job_shop import files, text_formats
from jaxrl_masked.envs.builtin.job_shop.problems import read_problem

JOBS = {"010": [("1.10", 40), ("1.1", 60)], "2024_01": [("1.1", 30), ("saw", 20)], "10": [("saw", 25)]}
TABLE = "job,machine,duration\n010,1.10,40\n010,1.1,60\n2024_01,1.1,30\n2024_01,saw,20\n10,saw,25\n"
SHUFFLED = (
    "Time (min);Op No.;Machine ID;JOB\n60;10;1.1;010\n20;2;saw;2024_01\n40;9;1.10;010\n"
    "30;1;1.1;2024_01\n25;1;saw;10\n"
)
COLLECTION = (
    "This file has ft06 and la01.\n+++++\ninstance abz5\n+++++\nAdams 1x1 (Table 1, instance 5)\n1 1\n0 5\n"
    "+++++\ninstance ft06\n+++++\nFisher 1x1, alternate name (mt06)\n1 1\n0 6\n"
    "+++++\n# 010\n1 1\n0 7\n+++++\ninstance 1\n1 1\n0 8\n"
)


def read_jobs(instance):
    problem = read_problem(instance)
    machines, durations, lengths = (table.tolist() for table in problem.shop)
    return {
        name: [(problem.machines[machines[job][i]], durations[job][i]) for i in range(lengths[job])]
        for job, name in enumerate(problem.jobs)
    }


def read_text(text, suffix=""):
    Path("jobs.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_jobs("jobs.csv" + suffix)


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        SHUFFLED,
        "\ufeffsep=,\r\nWeek 3,,\r\n" + TABLE.replace("\n", "\r\n,,\r\n") + "Total,,175",
        TABLE.replace(",", "\t").replace("40", "40.0"),
        TABLE.replace(",", "  "),
        TABLE.replace(",", ", ").replace("saw", '"saw"') + "# 11,saw,5",
        "".join(f"{index or ''},{line}\n" for index, line in enumerate(TABLE.split())),
    ],
)
def test_table_keeps_names_and_operation_order(text):
    assert read_text(text) == JOBS


def test_table_with_integer_names_has_integer_machines():
    assert read_text("job,machine,duration\n1,10,3\n1,2,4") == {1: [(10, 3), (2, 4)]}


def test_unused_column_is_reported():
    with pytest.warns(UserWarning, match=r"\['task', 'due'\] do not affect.*row order"):
        assert read_text("job,task,machine,time,due\na,sand,x,1,9\na,cut,y,2,9") == {
            "a": [("x", 1), ("y", 2)]
        }


@pytest.mark.parametrize(
    "text, message",
    [
        (TABLE.replace("saw,20", ",20"), "line 5: job 2024_01 has no machine"),
        (TABLE.replace("saw,20", "NaN,20"), "line 5: job 2024_01 has no machine"),
        (TABLE.replace("2024_01,saw", ",saw"), "line 5: the row has no job"),
        (TABLE.replace("saw,20", "Saw,20"), "line 6: the machine 'saw' may be another spelling of 'Saw'"),
        ("job,machine,time\n1,2,3\n1,2.0,3", "line 3: the machine '2.0' may be another spelling of '2'"),
        (TABLE.replace("40", "1,000"), "line 2: the row has 4 cells"),
        (TABLE.replace("40", "-4"), "line 2, job 010: the duration is -4"),
        (TABLE.replace("saw,20", 'saw,"20'), "Close every quote"),
        (TABLE.replace("saw", "Säge").encode("cp1252"), "line 5: the machine .* is not UTF-8"),
        (TABLE + "#11,saw,5", "line 7: the leading # is ambiguous"),
        (SHUFFLED.replace("60", "2.000"), "line 2, job 010, duration: '2.000' is ambiguous"),
        (SHUFFLED.replace("60", "1,0"), "line 2, job 010, duration: '1,0' is ambiguous"),
        (SHUFFLED.replace(";9;", ";10;"), "line 4, job 010: operation 10 appears twice"),
        ("job,machine,time,duration\n1,1,1,1", "'time' and 'duration' could both be the duration"),
        ("job,machine,duration\n", "a header but no rows"),
    ],
)
def test_malformed_table_is_rejected(text, message):
    with pytest.raises(jm.UsageError, match=message):
        read_text(text)


def test_data_frame_equals_its_csv_file():
    pandas = pytest.importorskip("pandas")
    frame = pandas.read_csv(io.StringIO(SHUFFLED), sep=";", dtype={"JOB": str})
    assert read_jobs(frame) == read_jobs(frame.set_index(["JOB", "Op No."])) == JOBS
    frame = pandas.DataFrame({"job": ["door", "desk"], "machine": [1, None], "duration": [2, 3]})
    assert read_jobs(frame.dropna()) == {"door": [(1, 2)]}
    with pytest.raises(jm.UsageError, match="job desk has no machine"):
        read_problem(frame)


@pytest.mark.parametrize(
    "selector, duration", [("abz5", 5), ("FT06", 6), ("mt06", 6), ("2", 6), ("010", 7), ("instance 1", 8)]
)
def test_problem_is_selected_by_title_or_position(selector, duration):
    assert read_text(COLLECTION, f"#{selector}") == {0: [(0, duration)]}


@pytest.mark.parametrize(
    "selector, message", [("1", "is ambiguous"), ("5", "no problem '5'"), ("ft07", "no problem 'ft07'")]
)
def test_unknown_or_ambiguous_selector_is_rejected(selector, message):
    with pytest.raises(jm.UsageError, match=message):
        read_text(COLLECTION, f"#{selector}")


def test_instance_column_separates_problems():
    text = "instance,job,machine,duration\na,1,0,5\nb,1,0,6"
    assert read_text(text, "#b") == {1: [(0, 6)]}
    with pytest.raises(jm.UsageError, match="has 2 problems"):
        read_text(text)


def test_file_is_split_once_for_all_its_problems(monkeypatch):
    calls = []
    split_blocks = text_formats.split_blocks
    monkeypatch.setattr(text_formats, "split_blocks", lambda *args: calls.append(args) or split_blocks(*args))
    monkeypatch.setattr(files, "_TIMESTAMP_RESOLUTION", 0)
    Path("many.txt").write_text("".join(f"instance p{index}\n1 1\n0 {index}\n" for index in range(20)))
    assert [read_jobs(f"many.txt#p{index}")[0] for index in range(20)] == [[(0, i)] for i in range(20)]
    assert len(calls) == 1


def test_rewritten_file_is_read_again():
    assert [read_text(f"1 1\n0 {duration}")[0] for duration in range(5)] == [[(0, i)] for i in range(5)]
