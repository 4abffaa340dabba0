"""The model of lm-evaluation-harness, under the harness itself. It needs no torch."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from lm_eval.api.instance import Instance
from lm_eval.api.registry import get_model

from tercet.host import InputError, load_config
from tercet.host.lm_harness import TercetLM
from tercet.model.checkpoint import open_checkpoint
from tercet.model.forward import FloatModel

LLAMA3 = Path(__file__).parents[1] / "fixtures" / "llama3"


@pytest.fixture(scope="module")
def model():
    return TercetLM(config=load_config("tiny", {"max_context": 32}), planes=5, batch_size="auto")


def requests(*arguments):
    return [Instance("loglikelihood", {}, x, 0) for x in arguments]


def in_floats(tokens, count):
    logits = FloatModel(open_checkpoint()).logits(tokens[:-1])[-count:].astype(float)
    return (logits[range(count), tokens[-count:]] - np.log(np.exp(logits).sum(axis=1))).sum()


def test_likelihoods_are_near_the_float_models(model):
    encode = model.runner.tokenizer.encode
    (spaced, _), (plain, _), (alone, _) = model.loglikelihood(
        requests(("My good ", "lord"), ("My good", " lord"), ("", "ROMEO"))
    )
    whole, name = encode("My good lord"), encode("ROMEO", add_special_tokens=False)
    assert spaced == plain
    assert plain == pytest.approx(in_floats(whole, len(whole) - len(encode("My good"))), abs=0.3)
    assert alone == pytest.approx(in_floats([model.prefix_token_id, *name], len(name)), rel=0.05)


def test_a_long_text_is_scored_in_windows(model):
    text = "To be, or not to be, that is the question:\n" * 3
    tokens = [model.prefix_token_id, *model.tok_encode(text)]
    assert 34 < len(tokens) <= 65
    expected = in_floats(tokens[:33], 32) + in_floats(tokens[-33:], len(tokens) - 33)
    assert model.loglikelihood_rolling(requests((text,))) == [pytest.approx(expected, rel=0.02)]


def test_generation_stops_samples_and_drops_what_does_not_fit(model):
    whole = model.runner.generate("ROMEO:", max_new=12).text
    sampling = {"do_sample": True, "max_gen_toks": 12}
    cut, long, *samples = model.generate_until(
        requests(
            ("ROMEO:", {"until": ["", whole[5:9]], "max_gen_toks": 12}),
            ("ROMEO:" * 30, {"max_new_tokens": 12, "do_sample": False, "temperature": 1}),
            *[("ROMEO:", sampling)] * 2,
        )
    )
    assert cut == whole[: whole.index(whole[5:9])]
    assert long == model.runner.generate(model.tok_encode("ROMEO:" * 30)[-20:], max_new=12).text
    assert len({whole, *samples}) == 3
    with pytest.raises(InputError, match="max_gen_toks"):
        model.generate_until(requests(("ROMEO:", {})))


def test_a_conversation_has_one_first_token_and_may_stay_open():
    model = get_model("tercet").create_from_arg_string(f"pretrained={LLAMA3},planes=2")
    turns = [{"role": "user", "content": "Why?"}]
    assert model.tok_encode(model.apply_chat_template(turns)) == model.runner.tokenizer.chat(turns)
    assert model.tok_encode("a")[0] == model.prefix_token_id
    turns.append({"role": "assistant", "content": "Because"})
    assert model.apply_chat_template(turns, add_generation_prompt=False).endswith("Because")


@pytest.mark.long
def test_the_harness_runs_a_local_task(tmp_path, monkeypatch):
    questions = [
        {"text": "My good", "choices": [" xqzv", " lord"], "answer": 1},
        {"text": "I pray", "choices": [" you", " zzqk"], "answer": 0},
        {"text": "I thank", "choices": [" you", " qxjw"], "answer": 1},  # it is marked wrongly
    ]
    (tmp_path / "questions.jsonl").write_text("\n".join(map(json.dumps, questions)))
    task = {
        "task": "local",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "questions.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "target_delimiter": "",
        **{"doc_to_text": "text", "doc_to_choice": "choices", "doc_to_target": "answer"},
        "metric_list": [{"metric": "acc", "aggregation": "mean", "higher_is_better": True}],
    }
    (tmp_path / "local.yaml").write_text(json.dumps(task))
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    flags = "--model tercet --model_args config=tiny --tasks local.yaml --output_path out"
    command = [sys.executable, "-m", "tercet.host.lm_harness", "run", *flags.split()]
    subprocess.run(command, cwd=tmp_path, check=True)
    (results,) = (tmp_path / "out").rglob("results*.json")
    assert json.loads(results.read_text())["results"]["local"]["acc,none"] == pytest.approx(2 / 3)


def test_it_takes_the_harness_s_usual_arguments_and_the_storage_options():
    usual = {
        "revision": "main",
        "dtype": "float16",
        "trust_remote_code": True,
        "batch_size": "auto",
    }
    model = TercetLM(max_length=16, value_bits=4, config="tiny", **usual)
    assert model.runner.executable.image.cache.value_bits == 4
    text, settings = "ROMEO: My lord, I pray you, speak to the king. " * 3, {"max_gen_toks": 6}
    [answer] = model.generate_until(
        [Instance("generate_until", {}, (text, settings | {"num_beams": 1}), 0)]
    )
    assert answer == model.runner.generate(model.tok_encode(text)[-10:], max_new=6).text
    tokens = model.tok_encode(text)
    whole, cut = model._loglikelihood_tokens([(None, tokens, [5]), (None, tokens[-16:], [5])])
    assert whole == cut
    with pytest.raises(InputError, match="num_beams"):
        model.generate_until([Instance("generate_until", {}, (text, {"num_beams": 4}), 0)])
