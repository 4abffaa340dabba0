"""Tokenising, chat templates and streamed text."""

import json
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
from families import FAMILIES

from tercet.host import load
from tercet.model.text.chat_template import render_chat
from tercet.model.text.tokenizer import Tokenizer
from tercet.support import limits
from tercet.support.errors import InputError

WITH_TEXT = [f for f in FAMILIES.values() if (f.folder / "reference_text.json").exists()]
USER = [{"role": "user", "content": "the rate"}]


def tokenizer_of(name, **changes):
    return Tokenizer(replace(FAMILIES[name].open().text, **changes))


def streamed(tokenizer, tokens, prompt=()):
    stream = tokenizer.stream(prompt)
    return [*map(stream.push, tokens), stream.flush()]


@pytest.mark.parametrize("family", WITH_TEXT, ids=str)
def test_text_matches_the_reference(family):
    reference = json.loads((family.folder / "reference_text.json").read_text())
    tokenizer = Tokenizer(family.open().text)
    assert tokenizer.chat(reference["messages"]) == reference["chat"]
    for sample in reference["samples"]:
        assert tokenizer.encode(sample["text"]) == sample["ids"]
        assert tokenizer.decode(sample["ids"]) == sample["decoded"]
        whole = tokenizer.decode(sample["ids"], skip_special_tokens=False)
        assert "".join(streamed(tokenizer, sample["ids"])) == whole


@pytest.mark.parametrize("name", ["llama3", "1bitllm"])
def test_a_stream_gives_each_character_whole_and_at_once(name):
    tokenizer = tokenizer_of(name)
    prompt = tokenizer.encode("the")
    tokens = tokenizer.encode("the 三🙂")[len(prompt) :]
    assert streamed(tokenizer, tokens, prompt) == [" ", "", "", "三", "", "", "", "🙂", ""]
    assert set(streamed(tokenizer, tokens[:-1], prompt)[-1]) == {"\N{REPLACEMENT CHARACTER}"}


def test_a_stream_of_arbitrary_tokens_equals_their_decoding():
    tokenizer, chance = tokenizer_of("llama3"), random.Random(0)
    for _ in range(100):
        tokens = chance.choices(range(352), k=20)  # the last four ids have no token
        assert "".join(streamed(tokenizer, tokens)) == tokenizer.decode(
            tokens, skip_special_tokens=False
        )


def test_missing_or_broken_tokenizer():
    with pytest.raises(InputError, match=r"no tokenizer.*--tokens"):
        tokenizer_of("qwen2")
    with pytest.raises(InputError, match="tokenizer cannot be read"):
        tokenizer_of("llama", tokenizer_json='{"model": 3}')
    with pytest.raises(InputError, match="UTF-8"):
        tokenizer_of("llama").encode("caf\udce9")


@pytest.mark.parametrize(
    ("template", "message"),
    [
        (None, "no chat template"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
        ("{% for %}", "chat template failed"),
        ("{{ raise_exception('a\x1b[2Jb' * 9999) }}", r"failed: a \[2Jb.{,500}\. Change"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
    ],
)
def test_bad_chat_template(template, message):
    with pytest.raises(InputError, match=message):
        tokenizer_of("llama", chat_template=template).chat(USER)


@pytest.mark.parametrize("name", ["sound.jinja", "tokenizer_config.json", "config.json.txt"])
def test_a_named_template_replaces_the_models(tmp_path, name):
    template = "{{ messages[0].content }}!"
    text = template if name.endswith("jinja") else json.dumps({"chat_template": template})
    (tmp_path / name).write_text(text + "\n", "utf-16", newline="\r\n")
    with load(backend="golden", config="tiny", chat_template=tmp_path / name) as runner:
        assert runner.tokenizer.chat(USER) == runner.tokenizer.encode(
            "the rate!", add_special_tokens=False
        )


@pytest.mark.parametrize(
    ("name", "text"), [("empty.jinja", "\n"), ("config.json", "{}"), ("ollama", "{{ .Prompt }}")]
)
def test_a_file_without_a_template(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name} holds no chat template"):
        load(backend="golden", chat_template=tmp_path / name)


def test_bitnets_placeholder_template_is_replaced():
    model = FAMILIES["gguf-i2s"].open()
    text = replace(model.text, chat_template="Human: {{ messages }} BITNETAssistant: ")
    tokenizer = load(replace(model, text=text), backend="golden").tokenizer
    expected = tokenizer.encode("User: the rate<|eot_id|>Assistant: ", add_special_tokens=False)
    assert tokenizer.chat(USER) == expected


def doubling(start, step):
    loop = f"{{% for _ in range(60) %}}{{% set n.x = {step} %}}{{% endfor %}}"
    return f"{{% set n = namespace(x={start}) %}}{loop}"


LOOPS = "{% for a in range(99999) %}{% for b in range(99999) %}TEXT{% endfor %}{% endfor %}"


@pytest.mark.parametrize(
    ("template", "limit"),
    [
        (LOOPS.replace("TEXT", ""), "processor time"),
        ("{{ 9 ** (9 ** 9) }}", "processor time"),
        (doubling("[]", "[n.x, n.x]") + "{{ n.x | tojson }}", "processor time"),
        (LOOPS.replace("TEXT", "word " * 20), "4,194,304 characters"),
        ('{{ "a" * 10**7 }}', "4,194,304 characters"),
        ('{{ "a" * 10**11 }}', "64 MiB"),
        ("{{ [0] * 10**11 }}", "64 MiB"),
        ('{{ "a" | center(10**11) }}', "64 MiB"),
        ('{{ "%1999999999d" % 1 }}', "64 MiB"),
        ('{{ "{:99999999999}".format(1) }}', "64 MiB"),
        ("{{ messages | tojson(indent=10**11) }}", "64 MiB"),
        (doubling('"a"', "n.x ~ n.x"), "64 MiB"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "1,000 nested calls"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "1,000 nested calls"),
    ],
    ids=lambda text: text[-30:],
)
def test_a_template_is_stopped_at_a_limit(monkeypatch, template, limit):
    monkeypatch.setattr(limits, "MAX_TEMPLATE_MEMORY_BYTES", 64 * limits.MIB)
    if limit == "processor time":
        monkeypatch.setattr(limits, "MAX_TEMPLATE_SECONDS", 0.1)
    with pytest.raises(InputError, match=f"past the limit of .*{limit}.*--chat-template"):
        render_chat(template, {"messages": USER})


def template_processes():
    children = psutil.Process().children()
    return [x for x in children if x.status() != "zombie" and "template_process" in x.cmdline()[-1]]


def test_the_process_is_kept_and_replaced_when_it_is_lost():
    assert render_chat("{{ x }}", {"x": "a\nb\ud800"}) == "a\nb\ud800"
    kept = template_processes()
    with pytest.raises(InputError, match="failed"):
        render_chat("{{ 1 / 0 }}", {})
    assert render_chat("{{ x }}", {}) == ""
    assert template_processes() == kept != []
    for process in kept:
        process.kill()
        process.wait()
    assert render_chat("{{ x }}", {"x": 1}) == "1"
    with pytest.raises(InputError, match="past the limit"):
        render_chat("{{ 'a' * 10**11 }}", {})
    assert render_chat("{{ x }}", {"x": 2}) == "2"


def test_each_thread_gets_its_own_text():
    with ThreadPoolExecutor(3) as threads:
        texts = threads.map(lambda number: render_chat("{{ x }}", {"x": number}), range(200))
        assert list(map(int, texts)) == list(range(200))


def test_a_long_conversation_is_within_the_limits():
    tokenizer = tokenizer_of("llama3")
    one, two, many = (len(tokenizer.chat(USER * count)) for count in (1, 2, 20_000))
    assert many == one + 19_999 * (two - one)
