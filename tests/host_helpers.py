"""Models, a device and a drafter that let the tests see and steer what the host does."""

from dataclasses import replace
from functools import cache

from compiled import compile_model, compiled

from tercet.golden.machine import Machine
from tercet.host import Guess, load, load_config
from tercet.model.checkpoint import open_checkpoint

PROMPT = "ROMEO:\nMy lord, my lord, I pray you"
# What a tree or a batch needs: more nodes than `tiny` has.
WIDE = load_config("tiny", {"tokens": 8})
TEMPLATE = "{% for m in messages %}{{ m.role | upper }}:\n{{ m.content }}\n\n{% endfor %}KING:"


@cache
def demo():
    return open_checkpoint()


@cache
def image():
    return compiled(demo(), WIDE)


@cache
def headed_image():
    return compiled(demo(), WIDE, draft_head=True)


@cache
def draft_image():
    """The demo model without its last layer: it is often right, and often wrong."""
    shape = replace(demo().architecture, layers=demo().architecture.layers - 1)
    return compile_model(replace(demo(), architecture=shape, layers=demo().layers[:-1]), WIDE)


def image_with(**text):
    return replace(image(), text=replace(image().text, **text))


def golden(draft=None, model=None, **settings):
    config = load_config(WIDE, settings)
    return load(model or image(), backend="golden", config=config, draft=draft)


def long_prompt(length):
    tokens = golden().tokenizer.encode(PROMPT + ", speak to the king.\n\n")
    return (tokens * length)[-length:]


class Spy(Machine):
    """The golden model, taking no more nodes than the hardware, and keeping every request."""

    def __init__(self, config=WIDE, max_nodes=None):
        super().__init__(config)
        self.max_nodes = max_nodes or config.tokens
        self.requests = []
        self.closed = False

    def run(self, request, meanwhile=None):
        assert len(request.nodes) <= self.max_nodes
        self.requests.append(request)
        return super().run(request, meanwhile)

    def close(self):
        self.closed = True


class Oracle:
    """Knows the text. It guesses `right` tokens of it, each after a wrong sibling if `decoys`."""

    def __init__(self, generation, right=8, decoys=False):
        self.text = generation.prompt + generation.tokens
        self.right, self.decoys = right, decoys
        self.verdicts = []

    def propose(self, tokens, limit):
        guesses, parent = [], None
        ahead = [*self.text[len(tokens) :], *[1] * limit]
        for depth, token in enumerate(ahead[:limit]):
            if self.decoys:
                guesses.append(Guess(token ^ 2, parent))
            guesses.append(Guess(token if depth < self.right else token ^ 1, parent))
            parent = len(guesses) - 1
        return guesses[:limit]

    def observe(self, verdict):
        self.verdicts.append(verdict)
