"""Answers in a format: they parse, and drafts change only the number of passes."""

import json
import re
from contextlib import closing
from dataclasses import replace

import jsonschema
import numpy as np
import pytest
from compiled import compiled
from families import FAMILIES
from host_helpers import PROMPT, WIDE, Spy, demo, draft_image, golden, headed_image, image

from tercet.checks.lockstep.device import Lockstep
from tercet.host import Guess, InputError, load, load_config
from tercet.model.checkpoint import open_checkpoint
from tercet.support.limits import MAX_PROPERTIES

SCHEMA = {
    "type": "object",
    "properties": {
        "speaker": {"type": "string", "maxLength": 24},
        "mood": {"enum": ["merry", "wroth", 'a "quoted" é']},
        "lines": {
            "type": "array",
            "items": {"type": "integer", "maximum": 99, "minimum": 0},
            "maxItems": 3,
        },
        "born": {"type": "string", "format": "date"},
        "format": {"type": "string", "format": "binary", "maxLength": 4},
    },
    "required": ["speaker", "mood", "lines", "born", "format"],
}
VERSE = r"([A-Z]{4,8}:\n[A-Z][a-z ,]{20,40}\.\n\n){2}"
FORMATS = {"schema": {"json_schema": SCHEMA}, "regex": {"regex": VERSE}}
SAMPLING = {
    "greedy": {},
    "sampled": {"temperature": 1.2, "seed": 5, "frequency_penalty": 0.3},
    "nucleus": {"top_p": 0.9, "seed": 6, "repetition_penalty": 1.2},
}


def assert_fits(generation, kind):
    assert generation.stop == "eos"
    if kind == "schema":
        jsonschema.validate(
            json.loads(generation.text), SCHEMA, format_checker=jsonschema.FormatChecker()
        )
    else:
        assert re.fullmatch(VERSE, generation.text)


@pytest.mark.parametrize("sampling", SAMPLING)
@pytest.mark.parametrize("kind", FORMATS)
def test_an_answer_fits_and_is_the_same_with_any_drafts(kind, sampling):
    options = FORMATS[kind] | SAMPLING[sampling] | {"max_new": 200}
    plain = golden().generate(PROMPT, **options)
    assert_fits(plain, kind)
    assert plain.passes == len(plain.tokens) - 1
    for draft, model in (("auto", headed_image()), ("skip", None), (draft_image(), None)):
        drafted = golden(draft, model).generate(PROMPT, **options)
        assert drafted.tokens == plain.tokens and drafted.passes < plain.passes


@pytest.mark.parametrize("tokens", [2, 8])
def test_a_state_follows_forced_tokens_and_guesses(tokens):
    model, config = open_checkpoint("hybrid-demo"), load_config("tiny", {"tokens": tokens})
    runners = [load(model, backend=Spy(config), draft=x) for x in (None, "auto")]
    plain, drafted = (
        x.generate_batch([PROMPT, "A"], json_schema=SCHEMA, max_new=200) for x in runners
    )
    assert [x.tokens for x in drafted] == [x.tokens for x in plain]


class Fixed:
    def __init__(self, *texts):
        self.tokens = [golden().tokenizer.encode(x)[0] for x in texts]

    def propose(self, tokens, limit):
        return [Guess(token) for token in self.tokens][:limit]

    def observe(self, verdict):
        pass


def test_forbidden_guesses_are_never_sent_and_forced_ones_cannot_fail():
    runner = load(image(), backend=(device := Spy()), draft=Fixed("7", "a", "b"))
    generation = runner.generate(PROMPT, regex=r"([ab]\d; XYZ ){3}".replace(r"\d", "0"))
    assert re.fullmatch("([ab]0; XYZ ){3}", generation.text)
    sent = [node for request in device.requests for node in request.nodes]
    assert runner.tokenizer.encode("7")[0] not in [node.token for node in sent]
    trees = [x.nodes for x in device.requests if not all(n.forced or n.root for n in x.nodes)]
    assert any(n.forced and not (x[n.parent].forced or x[n.parent].root) for x in trees for n in x)


def test_an_answer_that_is_forced_throughout_needs_no_pass():
    pieces, runner = [], load(image(), backend=(device := Spy()), draft="auto")
    generation = runner.generate(PROMPT, json_schema={"const": [1, "é"]}, on_text=pieces.append)
    assert (json.loads("".join(pieces)), generation.stop, device.requests) == ([1, "é"], "eos", [])


def test_a_stop_id_ends_only_an_answer_that_is_complete():
    [space] = golden().tokenizer.encode(" ")
    generation = golden().generate(
        PROMPT, regex="[a-z] [a-z]+", stop_ids=[space], logit_bias={space: 99}
    )
    assert re.fullmatch("[a-z] [a-z]+", generation.text) and generation.tokens[-1] == space


def test_an_answer_that_is_cut_short_says_so():
    assert golden("auto").generate(PROMPT, json_schema=SCHEMA, max_new=3).stop == "length"


def test_a_mask_holds_when_every_score_has_saturated():
    [token] = golden().tokenizer.encode("q")
    options = {"temperature": 0.01, "logit_bias": {token: -100}, "frequency_penalty": 2}
    assert golden().generate(PROMPT, regex="q{120}", max_new=120, **options).text == "q" * 120


def test_a_mask_that_recurs_is_sent_once(monkeypatch):
    device, sent = Spy(), []
    runner, upload = load(image(), backend=device, draft=None), device.upload
    monkeypatch.setattr(device, "upload", lambda x, y: (sent.append(x), upload(x, y)))
    assert len(runner.generate([5], regex="[a-z ]+", max_new=40).tokens) == 40 and len(sent) == 2


def test_few_masks_make_way_for_one_another(monkeypatch):
    expected = golden().generate(PROMPT, json_schema=SCHEMA, max_new=200)
    monkeypatch.setattr("tercet.compiler.lowering.memory_plan._MOST_MASKS", WIDE.tokens)
    assert (
        golden("auto").generate(PROMPT, json_schema=SCHEMA, max_new=200).tokens == expected.tokens
    )


def test_a_shortlist_is_chosen_among_the_tokens_that_are_allowed():
    family, wide = FAMILIES["llama"].open(), load_config("ecpix5")
    table = np.random.default_rng(0).standard_normal((1500, 64)).astype(np.float32)
    matrix = replace(family.embedding, shape=table.shape, rows=lambda a, b: table[a:b])
    model = replace(
        family, embedding=matrix, head=matrix, architecture=replace(family.architecture, vocab=1500)
    )
    full, short = (
        load(compiled(model, wide, head=x), backend="golden", config=wide, draft=None)
        for x in ("full", "shortlist")
    )
    rows = [
        x.generate([5], regex="[a-z]+", max_new=1, keep_logits=True).logits[0]
        for x in (full, short)
    ]
    assert 10 < (rows[0] > -1e30).sum() < 352
    np.testing.assert_array_equal(*rows)


@pytest.mark.parametrize("name", ["llama", "llama3", "1bitllm", "gguf-qwen2"])
def test_each_kind_of_tokenizer_spells_the_format_exactly(name):
    runner = load(FAMILIES[name].source, backend="golden", draft="auto")
    special = next(iter(runner.tokenizer.special_tokens))
    pattern = rf" A b{re.escape(special)}é\d[a-c]{{3}}"
    assert re.fullmatch(pattern, runner.generate([5], regex=pattern, temperature=1).text)


def test_the_rtl_agrees_in_lockstep():
    expected = golden().generate(PROMPT, regex=VERSE, max_new=9)
    with closing(Lockstep(load_config("tiny"))) as device:
        generation = load(demo(), backend=device).generate(PROMPT, regex=VERSE, max_new=9)
    assert generation.tokens == expected.tokens


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"regex": "a(?=b)"}, "look-around"),
        ({"regex": 5}, "must be text"),
        ({"regex": "\ud800"}, "Unicode"),
        ({"json_schema": "{"}, "not JSON"),
        ({"json_schema": "[]"}, "must be a JSON object"),
        ({"json_schema": {"type": "strin"}}, "strin"),
        ({"json_schema": {"type": "array", "uniqueItems": True}}, "uniqueItems"),
        ({"json_schema": {}, "regex": "a"}, "not both"),
    ],
)
def test_a_format_that_cannot_be_enforced_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        golden().generate(PROMPT, **options)


def test_the_commands_take_a_format(tercet, tmp_path):
    (path := tmp_path / "schema.json").write_text(json.dumps(SCHEMA), "utf-16")
    common = "run", "--backend", "golden", "--prompt", "A", "--max-new", 200
    status, result = tercet(*common, "--json-schema", path, "--presence-penalty", 1)
    assert status == 0 and json.loads(result["text"]).keys() == SCHEMA["properties"].keys()
    assert tercet(*common, "--regex", "/ 1\n%json")[1]["text"] == "/ 1\n%json"
    assert tercet(*common, "--regex", "(")[0] == 2


def test_an_object_may_have_as_many_optional_properties_as_the_limit_says():
    def schema(count):
        return {"type": "object", "properties": {f"p{n}": {"const": 1} for n in range(count)}}

    answer = golden().generate(PROMPT, json_schema=schema(MAX_PROPERTIES), max_new=14)
    assert re.match(r'{(}|"p\d+": 1)', answer.text)
    with pytest.raises(InputError, match="at most 1,000 properties"):
        golden().generate(PROMPT, json_schema=schema(MAX_PROPERTIES + 1))


def test_a_format_that_nothing_fits_says_so_in_plain_words():
    with pytest.raises(InputError, match=r"tokens: no token can come next\.$"):
        golden().generate(PROMPT, regex=r"[^\s\S]")
