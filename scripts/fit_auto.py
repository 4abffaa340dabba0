"""Fits the starting weights of host/drafting/chances.py, and writes them beside it.

    python scripts/fit_auto.py IMAGE.tercet [IMAGE.tercet ...]

Each image needs a draft head. The prompts beside this file were written by a language model for
this purpose, and no benchmark uses them. The trees depend on the weights, so a second run may
do a little better.
"""

import sys
from pathlib import Path

import numpy as np
import optax

from tercet.host import load
from tercet.host.drafting import Auto, Source
from tercet.host.drafting import evidence as at
from tercet.host.drafting.auto import Follower
from tercet.host.drafting.chances import BIAS, OFFSET, OUTPUT, ROWS, WEIGHTS_FILE
from tercet.model.accelerator import jax, jnp
from tercet.model.text.prompt_file import read_prompts

PROMPTS = Path(__file__).with_name("auto_prompts.jsonl")
EVERY, HEADLESS = Source.ALL, ~Source.HEAD
# Each prompt runs in all these ways: the sources, the temperature and the tokens of a pass.
RUNS = ((EVERY, 0, 8), (HEADLESS, 0, 8), (EVERY, 0.8, 8), (HEADLESS, 0.8, 4))
COLUMNS = {
    Source.TEXT: slice(at.TEXT, at.RECALL),
    Source.RECALL: slice(at.RECALL, at.HEAD),
    Source.HEAD: slice(at.PROPOSED, at.SAID),
}
STEPS, BATCH, RATE, DECAY = 6000, 256, 0.01, 0.03


class Recording(Follower):
    def __init__(self, shared, sequence, seen):
        super().__init__(shared, sequence)
        self._seen = seen

    def observe(self, verdict):
        nodes, index = self.tree[: self.state["nodes"][0]], 0
        for token in verdict.new_tokens if len(nodes) else ():
            if count := (node := nodes[index])["count"]:
                offered = np.arange(at.OFFERS) < count
                came = offered & (node["offers"] == token)
                self._seen.append((node["shared"].copy(), node["evidence"].copy(), offered, came))
            children = np.flatnonzero((nodes["parent"] == index) & (nodes["token"] == token))
            if not (index := max(children, default=0)):
                break
        super().observe(verdict)


def record(image, prompts):
    """For each node that was accepted: what its offers share, their evidence, and which came."""
    seen = []
    with load(image, backend="golden", config="kv260") as runner:
        chat = runner.executable.image.text.chat_template is not None
        for seed, prompt in enumerate(prompts):
            for sources, temperature, nodes in RUNS:
                runner.factory = auto = Auto(sources=sources)
                auto.follow = lambda x, auto=auto: Recording(auto, x, seen)
                auto.prices = auto.prices[:, :nodes].copy()
                text = prompt.text if chat else prompt.text[-200:]
                runner.generate(text, chat=chat, max_new=96, temperature=temperature, seed=seed)
    return [np.array(x) for x in zip(*seen, strict=True)]


def with_one_source(samples, source):
    """As the drafters see them that have no other."""
    shared, evidence, offered, came = (x.copy() for x in samples)
    for other in ~source:
        evidence[..., COLUMNS[other]] = 0
        shared[:, [at.ON_PATH, at.OFF_PATH] if other == Source.HEAD else COLUMNS[other]] = 0
    evidence[..., at.FAVOURED] *= source == Source.RECALL
    offered &= evidence[..., COLUMNS[source]].any(axis=-1)
    return shared, evidence, offered, came & offered


def surprise(weights, shared, evidence, offered, came):
    start = shared @ weights[at.COLUMNS : BIAS] + weights[BIAS]
    hidden = jax.nn.relu(evidence @ weights[: at.COLUMNS] + start[:, None])
    scores = jnp.where(offered, hidden @ weights[OUTPUT] + weights[OFFSET, 0], -99)
    total = jnp.logaddexp(jax.nn.logsumexp(scores, axis=1), 0)
    return (total - (scores * came).sum(axis=1)).mean()


def fit(samples):
    random, parts = np.random.default_rng(0), [samples]
    parts += [with_one_source([x[n::12] for x in samples], y) for n, y in enumerate(Source)]
    samples = [np.concatenate(x) for x in zip(*parts, strict=True)]
    optimiser = optax.adamw(optax.cosine_decay_schedule(RATE, STEPS), weight_decay=DECAY)

    @jax.jit
    def step(weights, state, batch):
        updates, state = optimiser.update(jax.grad(surprise)(weights, *batch), state, weights)
        return weights + updates, state

    state = optimiser.init(weights := random.normal(0, 0.2, (ROWS, at.HIDDEN)).astype(np.float32))
    for batch in random.integers(len(samples[0]), size=(STEPS, BATCH)):
        weights, state = step(weights, state, [x[batch] for x in samples])
    return np.asarray(weights)


def main(*images):
    recorded = (record(image, read_prompts(PROMPTS)) for image in images)
    samples = [np.concatenate(x) for x in zip(*recorded, strict=True)]
    np.save(WEIGHTS_FILE, fit(samples).astype(np.float16))


if __name__ == "__main__":
    main(*sys.argv[1:])
