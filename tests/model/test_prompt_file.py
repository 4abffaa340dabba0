"""A prompts file means the same however it was written, or is refused with its place and cause."""

import json

import pytest

from tercet.model.text.prompt_file import read_prompts
from tercet.support.errors import InputError

ENTRIES = [{"category": "café", "prompt": " A\u2028b "}, {"category": "qa", "prompt": "Why?"}]
LINES = [json.dumps(entry, ensure_ascii=False) for entry in ENTRIES]
FORMS = {
    "lines": "\n".join(LINES),
    "blank lines": "\r\n \r\n".join(["", *LINES, ""]),
    "joined files": "".join(f"\ufeff{line}\n" for line in LINES),
    "commas": ",\n".join(LINES),
    "array": json.dumps(ENTRIES),
    "indented array": json.dumps(ENTRIES, indent=2),
    "indented objects": "\n".join(json.dumps(entry, indent=2) for entry in ENTRIES),
    "other case": "\n".join(LINES).replace("category", "Category").replace("prompt", " PROMPT"),
    "spaces": "\n".join(LINES).replace("café", " cafe\u0301\u00a0").replace("qa", "qa "),
    "turns": json.dumps(
        [{"category": x["category"], "turns": [x["prompt"], "?"]} for x in ENTRIES]
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "prompts").write_bytes(text.encode())
        return [
            {"category": x.category, "prompt": x.text} for x in read_prompts(tmp_path / "prompts")
        ]

    return read


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_prompts(read, form):
    assert read(FORMS[form]) == ENTRIES


@pytest.mark.parametrize("category", ["null", "NaN", '""', '" "'])
def test_an_empty_category_is_other(read, category):
    assert read(f'{{"category": {category}, "prompt": "a"}}')[0]["category"] == "other"


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ('{"catgory": "qa", "prompt": "a"}', 'did you mean "category"'),
        *(
            (f'{{"category": "qa", "prompt": "a"}} {{"category": "{x}", "prompt": "a"}}', "as two")
            for x in ("QA", "qa.", "\uff51\uff41")
        ),
    ],
)
def test_a_likely_slip_gets_a_note(read, capsys, text, note):
    read(text)
    assert note in capsys.readouterr().err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("{'prompt': 'a'}", "line 2 is not valid JSON at column 2: Expecting property name"),
        ('{"prompt": "a"', "line 2 is not valid JSON at column 15: Expecting ',' delimiter"),
        ('{"prompt": "a', "line 2 is not valid JSON at column 14: The line ends inside a string"),
        (r'{"prompt": "C:\docs"}', r"line 2 is not valid JSON at column 15: Invalid \\escape"),
        ('{"prompt": "a"} b', "line 2 is not valid JSON at column 17: Expecting value, found 'b'"),
        ('{"prompt": "a",}', "line 2 is not valid JSON at column 1[56]: .*comma"),
        ('{"prompt": "a", "prompt": "b"}', 'line 2 has two values for "prompt"'),
        ('{"prompt": "a", "category": "b", "Category": "c"}', 'two values for "category"'),
        ('{"prompt": 7}', 'line 2 has no "prompt"'),
        ('[{"prompt": "a"}, {}]', 'item 2 of the array on line 2 has no "prompt"'),
        pytest.param("[" * 100_000, "line 2 nests too deeply", id="brackets"),
        pytest.param("9" * 5000, "line 2 .* too long a number", id="digits"),
    ],
)
def test_a_bad_line_is_named(read, line, message):
    with pytest.raises(InputError, match=message):
        read("\n".join([LINES[0], line, LINES[1]]))


@pytest.mark.parametrize("text", ["", "\n", "[]"])
def test_a_file_without_prompts(read, text):
    with pytest.raises(InputError, match="has no prompts"):
        read(text)
