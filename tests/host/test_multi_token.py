"""A checkpoint's own multi-token layer as its draft head, against floats that share no code."""

import shutil
from contextlib import closing
from dataclasses import replace

import gguf
import ml_dtypes  # noqa: F401 - for the fixture's bfloat16
import numpy as np
import pytest
from compiled import CONFIG, compiled, dense, distance, golden_logits
from families import FAMILIES
from host_helpers import Oracle, Spy
from safetensors.numpy import load_file, save_file

from tercet.checks.lockstep.device import Lockstep
from tercet.compiler import compile
from tercet.compiler.image_file import load_image
from tercet.host import load, load_config
from tercet.model.checkpoint import open_checkpoint
from tercet.model.weights import Matrix
from tercet.spec import isa
from tercet.spec.numbers import from_words

FAMILY, HIDDEN, HEAD, TURNED = FAMILIES["qwen3-5"], 48, 24, 12
WIDE = replace(CONFIG, foresight=True, tokens=8)
# As Hugging Face has them after "mtp.", as GGUF has them, and their shapes.
TENSORS = [
    ("pre_fc_norm_embedding", "nextn.enorm", (HIDDEN,)),
    ("pre_fc_norm_hidden", "nextn.hnorm", (HIDDEN,)),
    ("fc", "nextn.eh_proj", (HIDDEN, 2 * HIDDEN)),
    ("norm", "nextn.shared_head_norm", (HIDDEN,)),
    ("layers.0.input_layernorm", "attn_norm", (HIDDEN,)),
    ("layers.0.post_attention_layernorm", "post_attention_norm", (HIDDEN,)),
    ("layers.0.self_attn.q_norm", "attn_q_norm", (HEAD,)),
    ("layers.0.self_attn.k_norm", "attn_k_norm", (HEAD,)),
    ("layers.0.self_attn.q_proj", "attn_q", (4 * HEAD, HIDDEN)),
    ("layers.0.self_attn.k_proj", "attn_k", (HEAD, HIDDEN)),
    ("layers.0.self_attn.v_proj", "attn_v", (HEAD, HIDDEN)),
    ("layers.0.self_attn.o_proj", "attn_output", (HIDDEN, 2 * HEAD)),
    ("layers.0.mlp.gate_proj", "ffn_gate", (32, HIDDEN)),
    ("layers.0.mlp.up_proj", "ffn_up", (32, HIDDEN)),
    ("layers.0.mlp.down_proj", "ffn_down", (HIDDEN, 32)),
]
RANDOM = np.random.default_rng(0)
WEIGHTS = {
    name: RANDOM.normal(0, x[-1] ** -0.5 * (3 - len(x)), x).astype(np.float32)
    for name, _, x in TENSORS
}
STORED = load_file(FAMILY.folder / "model.safetensors")
TABLE = STORED["model.language_model.embed_tokens.weight"].astype(float)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = shutil.copytree(FAMILY.folder, tmp_path_factory.mktemp("mtp") / "model")
    own = {f"mtp.{name}.weight": x for name, x in WEIGHTS.items()}
    save_file(STORED | own, folder / "model.safetensors")
    return folder


@pytest.fixture(scope="module")
def image(folder):
    return compiled(open_checkpoint(folder), WIDE, planes=5, draft_head=True)


def reference(logits, following):
    """The logits of the token after each of `following`. The model's own give its hidden states."""
    w, count = {name.rpartition(".")[2]: x for name, x in WEIGHTS.items()}, len(following)

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * (1 + w[name])

    def turn(x):
        angles = np.arange(count)[:, None] * 100.0 ** (-np.arange(0, TURNED, 2) / TURNED)
        z = (x[:, : TURNED // 2] + 1j * x[:, TURNED // 2 : TURNED]) * np.exp(1j * angles)
        return np.hstack([z.real, z.imag, x[:, TURNED:]])

    hidden = np.linalg.lstsq(TABLE, logits[:count].T, rcond=None)[0].T
    both = norm(TABLE[following], "pre_fc_norm_embedding"), norm(hidden, "pre_fc_norm_hidden")
    x = np.hstack(both) @ w["fc"].T
    y, heads = norm(x, "input_layernorm"), []
    keys, values = turn(norm(y @ w["k_proj"].T, "k_norm")), y @ w["v_proj"].T
    for query, gate in (y @ w["q_proj"].T).reshape(count, 2, 2, HEAD).transpose(1, 2, 0, 3):
        odds = np.tril(np.exp(turn(norm(query, "q_norm")) @ keys.T / HEAD**0.5))
        heads.append(odds @ values / odds.sum(1, keepdims=True) / (1 + np.exp(-gate)))
    x = x + np.hstack(heads) @ w["o_proj"].T
    y = norm(x, "post_attention_layernorm")
    gate = y @ w["gate_proj"].T
    x = x + (gate / (1 + np.exp(-gate)) * (y @ w["up_proj"].T)) @ w["down_proj"].T
    return norm(x, "norm") @ TABLE.T


def drafts(image, prompt, max_new, config=WIDE, drafter=None):
    """The text, and the layer's logits at the end of each pass, by that position."""
    device, found, steps = Spy(config), {}, []
    honest, device.observer = device.run, steps.append

    def run(request, meanwhile=None):
        steps.clear()
        result = honest(request, meanwhile)
        for step in (x for x in steps if isinstance(x.instruction, isa.Propose)):
            nodes = np.flatnonzero(result.accepted)
            found[request.nodes[0].position + len(nodes) - 1] = from_words(step.results[nodes[-1]])
        return result

    device.run, runner = run, load(image, backend=device, config=config, draft="head")
    if drafter:
        runner.factory.follow = lambda sequence: drafter
    runner.factory.levels = lambda model, guesses: 1
    generation = runner.generate(prompt, max_new=max_new)
    return generation.prompt + generation.tokens, found


@pytest.mark.parametrize("length", [1, 5, 8, 9, 20])
def test_its_drafts_after_a_prompt_are_those_of_floats_on_transformers_states(image, length):
    text, found = drafts(image, FAMILY.tokens[:length], 1)
    inherited = FAMILY.error(golden_logits(image, FAMILY.tokens))
    assert distance(found[length - 1], reference(FAMILY.logits, text[1:])[-1]) < 0.08 + inherited


def test_its_cache_is_right_after_trees_whose_accepted_nodes_move(image):
    plain = load(image, backend="golden", draft=None)
    oracle = Oracle(plain.generate(FAMILY.tokens[:11], max_new=30), right=2, decoys=True)
    text, found = drafts(image, FAMILY.tokens[:11], 30, drafter=oracle)
    expected = reference(plain.logits(text), text[1:])
    assert 8 < len(found) < 15
    assert max(distance(x, expected[at]) for at, x in found.items()) < 0.08


def test_without_foresight_only_a_prompt_s_entries_differ(image):
    lean = replace(WIDE, foresight=False)
    (text, found), (same, other) = (drafts(image, FAMILY.tokens[:20], 9, x) for x in (WIDE, lean))
    assert text == same and distance(other[19], found[19]) > 0.08


def test_the_rtl_agrees_alone_and_in_batches(image):
    prompts, options = [FAMILY.tokens[:5], [3]], {"max_new": 6, "temperature": 0.7, "seed": 1}
    plain = load(image, backend="golden", draft=None).generate_batch(prompts, **options)
    with closing(Lockstep(load_config("tiny"))) as device:
        runner = load(image, backend=device, config="tiny", draft="head")
        results = [
            runner.generate(prompts[0], **options),
            *runner.generate_batch(prompts, **options),
        ]
    assert [x.tokens for x in results] == [x.tokens for x in (plain[0], *plain)]
    assert any(x.levels for x in results[0].decode)


def test_it_survives_an_image_and_a_head_s_file(folder, image, tmp_path):
    a, b, head = (tmp_path / x for x in ("a.tercet", "b.tercet", "own.head"))
    compile(folder, a, planes=5, draft_head=True, draft_head_file=head)
    compile(folder, b, planes=5, draft_head_file=head)
    found = [drafts(x, FAMILY.tokens[:9], 1)[1][8] for x in (image, load_image(a), load_image(b))]
    assert np.array_equal(found[0], found[1]) and np.array_equal(found[0], found[2])


def test_gguf_holds_the_same_layer(folder, tmp_path):
    reader = gguf.GGUFReader(FAMILIES["gguf-qwen35"].source)
    writer = gguf.GGUFWriter(tmp_path / "x.gguf", "qwen35")
    for key, x in reader.fields.items():
        if not key.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(key, x.contents(), *x.types[:2])
    for tensor in (x for x in reader.tensors if not x.name.startswith("blk.2.")):
        writer.add_tensor(tensor.name, tensor.data, raw_dtype=tensor.tensor_type)
    for name, stored, shape in TENSORS:
        writer.add_tensor(f"blk.2.{stored}.weight", WEIGHTS[name] + np.float32(len(shape) == 1))
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.write_tensors_to_file()
    writer.close()
    one, other = (open_checkpoint(x).multi_token for x in (folder, tmp_path / "x.gguf"))
    for name, part in (vars(one) | vars(one.layer)).items():
        twin = (vars(other) | vars(other.layer))[name]
        if isinstance(part, np.ndarray | Matrix):
            pair = (part, twin) if isinstance(part, np.ndarray) else map(dense, (part, twin))
            np.testing.assert_array_equal(*pair)


def test_a_layer_that_is_not_whole_is_left_out_with_a_notice(folder, tmp_path):
    tensors = load_file(folder / "model.safetensors")
    del tensors["mtp.layers.0.mlp.up_proj.weight"]
    save_file(tensors, shutil.copytree(folder, tmp_path / "x") / "model.safetensors")
    model = open_checkpoint(tmp_path / "x")
    assert model.multi_token is None and "up_proj" in model.notices[-1]
