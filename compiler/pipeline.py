"""From whatever names a model to its image. Every command and `load` come through here."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..model.architecture import plain_role
from ..model.checkpoint import check_weights, open_checkpoint, read_architecture
from ..model.provenance import fingerprint, provenance_of, without_home
from ..model.random import random_model, random_planes, with_random_coarse_head
from ..model.shapes import SHAPES
from ..model.text.corpus import sample_text
from ..model.text.prompt_file import read_prompts
from ..model.text.template_file import with_chat_template
from ..model.text.tokenizer import Tokenizer
from ..model.weights import Matrix, Model, TextFormat
from ..spec.config import Config
from ..support.cache import build_folder, cached_build, is_built
from ..support.errors import InputError
from ..support.limits import DEFAULT_DRAFT_TOKENS
from ..support.progress import notice
from ..support.sources import PACKAGE, source_digest
from .draft_head.head_file import check_replaceable, load_head, save_head
from .draft_head.multi_token import multi_token_head
from .draft_head.weights import DraftHead
from .image import Image, Key
from .image_file import is_image_file, load_image, save_image
from .lowering.executable import lower
from .lowering.limits import exceeded_limits
from .options import DEFAULT_WINDOWS, OWN_TEXT, CompileOptions, flags
from .rounding.balance import balance
from .rounding.planes import Rounded
from .rounding.storage import matrices_of, round_model

ModelSource = str | Path | Model | Image | None
# A smaller model is compiled in less time than it takes to look it up.
_LEAST_CACHED_WEIGHTS = 10_000_000
_CACHED_FILE = "image.tercet"
_USUAL = CompileOptions()


def open_model(
    source: ModelSource = None,
    *,
    shape: str | None = None,
    chat_template: str | Path | None = None,
    adapter: str | Path | None = None,
    weights: bool = True,
) -> Model | Image:
    """None is the demo model. A `shape`, or a checkpoint without its `weights`, gets random
    ones.
    """
    if adapter is not None and (
        shape or isinstance(source, Model | Image) or is_image_file(source)
    ):
        raise InputError("An adapter is merged as a checkpoint is read. Name its base model.")
    if shape is not None:
        if source:
            raise InputError(f"Both {source} and --shape {shape} name a model. Give one.")
        if chat_template:
            raise InputError("A --shape has no tokenizer. Leave out --chat-template.")
        if (name := shape.lower()) not in SHAPES:
            raise InputError(f"There is no shape {shape!r}. Choose one of {', '.join(SHAPES)}.")
        return random_model(name, SHAPES[name])
    if isinstance(source, Model | Image):
        model = source
    elif source is not None and is_image_file(source):
        model = load_image(source)
    elif not weights:
        return random_model(str(source or "demo"), read_architecture(source))
    else:
        model = open_checkpoint(source, adapter)
        for line in model.notices:
            notice(line)
    text = with_chat_template(model.text, chat_template, model.architecture.vocab)
    return model if text == model.text else replace(model, text=text)


def outline(model: Model | Image, options: CompileOptions = _USUAL) -> Image:
    """An image of the size and speed that `make_image` would give, at once. Its trits are
    random.
    """
    if isinstance(model, Image):
        options.check_describe(model)
        return options.paged(model)
    options = options.expanded()
    model = with_random_coarse_head(model) if options.head == "shortlist" else model
    planes = options.planes or int(options.mean_planes or 4)
    image = options.paged(round_model(model, planes, _random_planes, options.cache))
    return _outline_of_head(model, options).added_to(image) if options.draft_head else image


def _random_planes(key: Key, matrix: Matrix, planes: int) -> Rounded:
    return random_planes(key, matrix.shape, planes)


def _outline_of_head(model: Model, options: CompileOptions) -> DraftHead:
    if model.multi_token and not options.trains:
        return multi_token_head(model, options.planes or 4, _random_planes)
    return DraftHead.random(model.architecture)


def make_image(
    model: Model | Image, options: CompileOptions = _USUAL, config: Config | None = None
) -> Image:
    """What does not fit `config` is refused before the long work."""
    if not options.draft_head_file:
        return _make_image(model, options, config)
    path = Path(options.draft_head_file)
    if isinstance(model, Image):
        origin = model.origin and model.origin.fingerprint
    else:
        origin = None if model.random else fingerprint(model)
    if options.draft_head:
        check_replaceable(path)
        save_head(DraftHead.of(image := _make_image(model, options, config)), origin, path)
        return image
    head = load_head(path, model.architecture, origin)
    if config:
        lower(head.added_to(outline(model, options)), config).check_fit()
    return head.added_to(_make_image(model, options, None))


def _make_image(model: Model | Image, options: CompileOptions, config: Config | None) -> Image:
    if isinstance(model, Model) and model.random and (options.calibrating or options.trains):
        raise InputError(
            "Random weights cannot be calibrated, nor train a draft head. Name a model."
        )
    if options.implied and isinstance(model, Model):
        notice(f"--fast stands for {flags(options.implied)}")

    def check_fit(model: Model | Image) -> Image:
        image = outline(model, options)
        if config:
            lower(image, config).check_fit()
        return image

    if isinstance(model, Image) or model.random:
        return check_fit(model)
    options, shape = options.expanded(), model.architecture
    windows = _calibration_windows(model, options)
    writes = isinstance(windows, int) or (windows is None and options.head == "shortlist")
    if shape.block_size and (writes or options.draft_head):
        raise InputError(
            f"{model.name} decodes by block diffusion, so it takes no draft head, and writes no "
            "text to be fitted on. Leave out --draft-head, and give --calibrate a text file."
        )
    prompts = [x.text for x in read_prompts(options.draft_prompts)] if options.draft_prompts else []

    def make() -> Image:
        _notice_inexact(model, check_fit(model))
        check_weights(model)
        return _round(balance(model), options, windows)

    if shape.layer_weights + shape.vocab * shape.hidden < _LEAST_CACHED_WEIGHTS:
        image = options.paged(make())
    else:
        if config and exceeded_limits(shape, config):
            check_fit(random_model(model.name, shape))
        choices = options.planes, options.mean_planes, options.head, options.cache
        image = options.paged(_cached(model, repr((shape, choices, windows)), make))
        if config:
            sized = (
                _outline_of_head(model, options).added_to(image) if options.draft_head else image
            )
            lower(sized, config).check_fit()
    return _draft_head(model, options, prompts).added_to(image) if options.draft_head else image


def with_provenance(image: Image, model: Model | Image) -> Image:
    """For a file, which may be handed on."""
    origin = provenance_of(model) if isinstance(model, Model) and not model.random else image.origin
    if origin:
        source, adapter = (x and without_home(x) for x in (origin.source, origin.adapter))
        origin = replace(origin, source=source, adapter=adapter)
    return replace(image, name=without_home(image.name), origin=origin)


def bundled_head_file(model: Model) -> Path:
    """It is named after the weights that it was trained for."""
    return PACKAGE / "model" / "demo" / f"{fingerprint(model)[:16]}.head"


def has_bundled_head(model: Model | Image) -> bool:
    return isinstance(model, Model) and model.name == "demo" and bundled_head_file(model).exists()


def _draft_head(model: Model, options: CompileOptions, prompts: list[str]) -> DraftHead:
    if not options.trains and has_bundled_head(model):
        return load_head(bundled_head_file(model), model.architecture, None)
    if not options.trains and model.multi_token:
        notice("the draft head is the checkpoint's own multi-token layer")
        return multi_token_head(model, options.planes or 4)
    from .draft_head.pipeline import train_draft_head

    return train_draft_head(model, options.draft_tokens or DEFAULT_DRAFT_TOKENS, prompts)


def _calibration_windows(model: Model, options: CompileOptions) -> list | int | None:
    """Or how many the model is to write."""
    count = options.windows or DEFAULT_WINDOWS
    if options.calibrate is None or options.calibrate == OWN_TEXT:
        return count if options.calibrating else None
    from .rounding.calibration import calibration_windows

    text = sample_text(Path(options.calibrate), count)
    if model.text.tokenizer_json is None:
        raise InputError(
            f"{model.name} has no tokenizer to read the calibration text with. Put a "
            "tokenizer.json in the checkpoint's folder, or leave out --calibrate."
        )
    tokens = Tokenizer(model.text).encode(text, add_special_tokens=False)
    return calibration_windows(model, tokens, count)


def _round(model: Model, options: CompileOptions, windows: list | int | None) -> Image:
    planes, shortlist = options.planes or 4, options.head == "shortlist"
    if shortlist and model.head.ternary:
        notice("the head is ternary, and so as small as a coarse one; it is stored whole")
        shortlist = False
    if windows is None and not shortlist:
        return round_model(model, planes, cache=options.cache).held()
    from .rounding.calibration import round_calibrated, round_with_shortlist

    if windows is None:
        return round_with_shortlist(model, planes, options.cache)
    return round_calibrated(model, windows, planes, options.mean_planes, options.cache, shortlist)


def _notice_inexact(model: Model, image: Image) -> None:
    rounded = (key[1] for key, x in matrices_of(model) if x.ternary and image.matrices[key].rotated)
    for role in dict.fromkeys(map(plain_role, rounded)):
        notice(
            f"the ternary {role} matrices have scales that the engine cannot hold exactly; they "
            "are stored as trit planes"
        )


def _cached(model: Model, choices: str, make: Callable[[], Image]) -> Image:
    inputs = [fingerprint(model), choices, source_digest("compiler/pipeline.py")]
    if is_built(folder := build_folder("images", inputs)):
        return replace(load_image(folder / _CACHED_FILE), name=model.name, text=model.text)
    image = make()
    weights_alone = replace(image, text=TextFormat())
    with suppress(InputError, OSError):  # a full or read-only cache only costs time
        cached_build("images", inputs, lambda new: save_image(weights_alone, new / _CACHED_FILE))
    return image
