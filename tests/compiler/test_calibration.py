"""Calibration measures what it claims to, and beats plain rounding on text it has not seen."""

import itertools
import tempfile
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from compiled import (
    CONFIG,
    compile_calibrated,
    compile_model,
    compiled,
    dense,
    distance,
    float_matrix,
    golden_logits,
    lowered,
    with_layer,
)
from families import FAMILIES, VARIED

from tercet.checks.evaluate import evaluate
from tercet.compiler.rounding.budget import Demand, estimate_demand, share_planes
from tercet.compiler.rounding.calibration import calibration_windows
from tercet.compiler.rounding.feedback import Feedback
from tercet.compiler.rounding.measure import Measurements
from tercet.compiler.rounding.planes import rotate, round_to_nearest
from tercet.host import load
from tercet.model.forward import FloatModel
from tercet.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
every_family = pytest.mark.parametrize("family", VARIED, ids=str)


@cache
def trained():
    """The demo model as a float one: rotated, its trits are weights like any others."""
    model = FAMILIES["demo"].open()
    for index, layer in enumerate(model.layers):
        floats = {role: float_matrix(dense(x)) for role, x in layer.projections.items()}
        model = with_layer(model, index, **floats)
    return replace(model, architecture=replace(model.architecture, int8_activations=False))


@cache
def texts():
    """Windows to calibrate on and others to judge by, which the demo model writes itself."""
    runner = load(backend="golden", config=CONFIG, draft=None)
    prompts = [[token] for token in range(40, 52)]
    written = runner.generate_batch(prompts, max_new=95, temperature=1)
    tokens = [token for generation in written for token in generation.tokens]
    windows = [tokens[start : start + 96] for start in range(0, len(tokens) - 95, 96)]
    return windows[3:], windows[:3]


def divergence(scorer, windows=None):
    return evaluate(windows or texts()[1], scorer, FloatModel(trained()).logits).kl


def image_divergence(image):
    return divergence(lambda tokens: golden_logits(image, tokens))


def random_windows(model):
    return np.random.default_rng(0).integers(model.architecture.vocab, size=(2, 64)).tolist()


def test_feedback_beats_plain_rounding_and_a_budget_beats_both():
    plain = compile_model(trained(), CONFIG, 3)
    fitted = compile_calibrated(trained(), CONFIG, texts()[0], planes=3)
    assert fitted.matrices == plain.matrices
    assert image_divergence(fitted) < 0.7 * image_divergence(plain)

    budgeted = compile_calibrated(trained(), CONFIG, texts()[0], mean_planes=3)
    assert 2.9 < budgeted.mean_planes <= 3
    assert image_divergence(budgeted) < image_divergence(fitted)


@pytest.mark.parametrize("key", [(0, "v"), (1, "up"), (1, "down"), (None, "head")], ids=str)
def test_the_estimated_loss_is_near_the_measured_one(key, tmp_path):
    model, (layer, role), windows = trained(), key, texts()[0][:4]
    matrix = model.head if layer is None else getattr(model.layers[layer], role)
    measured = Measurements(model, [key], tmp_path)
    measured.run_forward(windows)
    feedback = Feedback(measured.hessian(key))
    measured.run_backward()
    curvature = measured.curvature(key)
    costs = curvature.diagonal() if curvature.ndim == 2 else curvature
    estimate = estimate_demand(matrix, costs, feedback).losses[3 - 1]

    integers, scales = feedback.round(matrix, 3)
    rounded = {role: float_matrix(rotate(integers * scales[:, None], inverse=False))}
    changed = replace(model, **rounded) if layer is None else with_layer(model, layer, **rounded)
    assert 0.5 < divergence(FloatModel(changed).logits, windows) / estimate < 2


@pytest.mark.parametrize("planes", [1, 2, 3, 4, 5])
def test_feedback_lowers_the_output_error(planes):
    random = np.random.default_rng(0)
    inputs = random.normal(size=(400, 80)) / np.arange(1, 81) @ random.normal(size=(80, 80))
    matrix = float_matrix(random.normal(size=(50, 80)))

    def error(integers, scales):
        assert np.abs(integers).max() <= 3**planes // 2
        return np.square(inputs @ (rotate(dense(matrix)) - integers * scales[:, None]).T).mean()

    fitted = Feedback(np.float32(inputs.T @ inputs / 400)).round(matrix, planes)
    assert error(*fitted) < 0.5 * error(*round_to_nearest((0, "q"), matrix, planes))


def test_inputs_that_are_always_zero_and_rows_of_zeros():
    weights = np.random.default_rng(0).normal(size=(4, 64)) * [[0], [1], [1], [1]]
    matrix = float_matrix(weights)
    integers, scales = Feedback(np.zeros((64, 64), np.float32)).round(matrix, 5)
    assert not integers[0].any()
    assert distance(integers * scales[:, None], rotate(dense(matrix))) < 0.01


@pytest.mark.parametrize("budget", range(4, 22))
def test_equal_matrices_share_planes_in_the_best_way(budget):
    demands = {(n, "q"): Demand(10, [5.0**n / 9**p for p in range(5)]) for n in range(4)}

    def loss(planes):
        return sum(x.losses[p - 1] for x, p in zip(demands.values(), planes, strict=True))

    possible = [x for x in itertools.product(range(1, 6), repeat=4) if sum(x) <= budget]
    assert tuple(share_planes(demands, 10 * budget).values()) == min(possible, key=loss)


def test_a_plane_too_large_for_the_budget_goes_to_smaller_matrices():
    large, small = Demand(100, [1e9, 1e8, 1e7, 1e6, 1e5]), Demand(10, [5, 4, 3, 2, 1])
    planes = share_planes({(None, "head"): large, (0, "q"): small}, 239)
    assert planes == {(None, "head"): 2, (0, "q"): 3}


@every_family
def test_every_family_keeps_to_its_budget(family):
    model = family.open()
    image = compile_calibrated(model, CONFIG, random_windows(model), mean_planes=4.9)
    assert image.mean_planes <= 4.9
    assert family.error(golden_logits(image, family.tokens)) < 0.08
    if family.ternary:
        assert image.matrices == compile_model(model, CONFIG, 5).matrices


def test_the_same_text_gives_the_same_image_and_leaves_no_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = FAMILIES["qwen3"].open()
    first, second = (compile_calibrated(model, CONFIG, random_windows(model), 4, 2.5) for _ in "12")
    assert np.array_equal(lowered(first).link(), lowered(second).link())
    assert not list(tmp_path.iterdir())


def test_windows_are_spread_over_the_text(capsys):
    model = FAMILIES["llama"].open()
    windows = calibration_windows(model, range(9 * 256), 3)
    assert windows == [range(start, start + 256) for start in (0, 768, 1536)]
    assert not capsys.readouterr().err
    assert len(calibration_windows(model, range(600), 3)) == 2
    assert "only 2 of 3 windows" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"windows": []}, "windows of one length"),
        ({"windows": [[1], [1, 2]]}, "windows of one length"),
        ({"windows": [[1, 10**6]]}, "tokens beyond"),
        ({"mean_planes": 0.9}, "from 1 to 5"),
        ({"mean_planes": float("nan")}, "from 1 to 5"),
        ({"config": replace(CONFIG, max_ffn=16)}, "beyond max_ffn"),
        ({"config": replace(CONFIG, memory_bytes=4096), "mean_planes": 2}, "beyond memory_bytes"),
    ],
)
def test_refusals_come_before_the_long_work(changes, message, monkeypatch):
    monkeypatch.delattr(Measurements, "run_forward")
    arguments = {"config": CONFIG, "windows": [[1, 2]]} | changes
    with pytest.raises(InputError, match=message):
        if "windows" in changes:
            compile_calibrated(FAMILIES["llama"].open(), **arguments)
        compiled(FAMILIES["llama"].open(), **arguments | {"windows": 1, "calibrate": "self"})


@pytest.mark.parametrize("gain", [1e12, 1e30])
def test_a_model_that_overflows_is_refused(gain):
    model = FAMILIES["llama"].open()
    huge = {x: float_matrix(dense(getattr(model.layers[0], x)) * gain) for x in ("gate", "up")}
    with pytest.raises(InputError, match="overflows float32"):
        compile_calibrated(with_layer(model, **huge), CONFIG, random_windows(model))
