"""Giving an image its draft head: the demo model's own, or one that is trained for it."""

from pathlib import Path

from ..compiler.draft_head.lessons import Script
from ..compiler.draft_head.program import outline_head, with_draft_head
from ..compiler.draft_head.weights import DraftHead
from ..compiler.image import Image
from ..compiler.memory_plan import Footprint, plan_memory
from ..compiler.origin import fingerprint
from ..compiler.recipe import Recipe
from ..spec.config import Config
from ..spec.model import Model
from ..support.cache import PACKAGE
from ..support.errors import InputError
from ..support.limits import DEFAULT_DRAFT_TOKENS
from .text.tokenizer import Tokenizer


def bundled_head_file(model: Model) -> Path:
    """It is named after the weights that it was trained for."""
    return PACKAGE / "compiler" / "demo" / f"{fingerprint(model)[:16]}.head"


def bundled_head(model: Model | Image) -> DraftHead | None:
    if isinstance(model, Model) and model.name == "demo" and bundled_head_file(model).exists():
        return DraftHead.load(bundled_head_file(model))
    return None


def add_draft_head(image: Image, model: Model, tokens: int | None = None) -> Image:
    """`tokens` is the length of the text to train on."""
    from ..compiler.draft_head.course import train_draft_head

    head = None if tokens else bundled_head(model)
    if head is None:
        # What does not fit is refused before the long work.
        added = outline_head(image, DraftHead.random(model.architecture))[2]
        plan_memory(image.config, Footprint.of(image)._replace(size=len(image.memory) + added))
        head = train_draft_head(model, _script(model), tokens or DEFAULT_DRAFT_TOKENS)
    return with_draft_head(image, head)


def image_by_recipe(model: Model | Image, config: Config, recipe: Recipe) -> Image:
    image = recipe.image(model, config)
    return add_draft_head(image, model) if recipe.draft_head and isinstance(model, Model) else image


def _script(model: Model) -> Script:
    """What the template puts around the turns is where two conversations have the same tokens."""
    text = model.text
    if text.tokenizer_json is None:
        return Script()
    tokenizer = Tokenizer(text)
    plain = Script(opening=tuple(tokenizer.encode("")[:1]))
    if text.chat_template is None:
        return plain

    def around(*turns: str, changed: int) -> tuple[list[int], list[int]]:
        """The tokens before and after one turn's text."""
        one, other = (
            tokenizer.chat(
                [
                    {"role": ("user", "assistant")[n % 2], "content": x if n == changed else turn}
                    for n, turn in enumerate(turns)
                ]
            )
            for x in ("A", "Z")
        )
        differing = [n for n, pair in enumerate(zip(one, other, strict=False)) if len({*pair}) > 1]
        if len(one) != len(other) or not differing:
            raise InputError("the template does not pass a message on as it is")
        return one[: differing[0]], one[differing[-1] + 1 :]

    try:
        opening, cue = around("A", changed=0)
        to_answer = around("A", "A", "A", changed=1)[0]
        to_question = around("A", "A", "A", changed=2)[0]
    except InputError:
        return plain
    again = to_question[len(to_answer) + 1 :]
    if not (opening and cue and again) or len(opening) > model.architecture.context // 2:
        return plain
    return Script(tuple(opening), tuple(cue), tuple(again), text.stop_ids)
