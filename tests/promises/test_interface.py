"""A program written against a release keeps working. Additions are allowed, but no new demands.

survey.py wrote each interface-N.json once, on the release of format N. Never write one again;
add a file instead.
"""

import json
from pathlib import Path

import pytest
from survey import PARTS

RECORDS = [json.loads(x.read_text()) for x in Path(__file__).parent.glob("interface-*.json")]


@pytest.mark.parametrize("part", PARTS, ids=lambda part: part.__name__)
def test_all_that_a_release_offered_is_still_there(part):
    today, broken = dict(part()), []
    promised = [item for record in RECORDS for item in record[part.__name__].items()]
    assert promised
    for subject, text in promised:
        then, now = set(text.split()), today.get(subject, set())
        broken += [f"{subject} lost {fact}" for fact in then - now if not fact.startswith("!")]
        broken += [f"{subject} demands {fact[1:]}" for fact in now - then if fact.startswith("!")]
    assert not broken, "\n".join(sorted(broken))
